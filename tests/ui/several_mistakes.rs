use resilient::resilient;

#[resilient(timeout = "5", retrys = 3, breaker = "")]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
