use resilient::resilient;

#[resilient(retrys = 3, backoff = "1s")]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
