use resilient::resilient;

struct AppError;

#[resilient(timeout = "1s")]
async fn order(id: u64) -> Result<u64, AppError> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
