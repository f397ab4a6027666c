use resilient::resilient;

#[resilient(timeout = "1s", retry_until = std::future::pending::<()>())]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
