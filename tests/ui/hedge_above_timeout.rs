use resilient::resilient;

#[resilient(timeout = "1s", hedge = "2s")]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
