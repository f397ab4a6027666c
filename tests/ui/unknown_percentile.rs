use resilient::resilient;

#[resilient(hedge = "p80", breaker = "orders")]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
