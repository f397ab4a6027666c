use resilient::resilient;

#[resilient(retries = 3, backoff_factor = 0.5)]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
