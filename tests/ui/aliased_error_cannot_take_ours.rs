use resilient::resilient;

struct AppError;
type AppResult<T> = Result<T, AppError>;

#[resilient(timeout = "1s")]
async fn order(id: u64) -> AppResult<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
