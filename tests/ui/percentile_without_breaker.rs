use resilient::resilient;

#[resilient(hedge = "p95")]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
