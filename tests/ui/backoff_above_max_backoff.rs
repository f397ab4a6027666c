use resilient::resilient;

#[resilient(retries = 3, backoff = "2s", max_backoff = "1s")]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
