use resilient::resilient;

#[resilient(timeout = "1s", max_retry_after = "1m")]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
