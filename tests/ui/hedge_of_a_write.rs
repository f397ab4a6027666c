use resilient::resilient;

#[resilient(hedge = "50ms", idempotent = false)]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
