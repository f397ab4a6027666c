use resilient::resilient;

#[resilient(breaker = "orders", priority = "low")]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
