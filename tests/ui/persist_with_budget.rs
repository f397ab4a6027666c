use resilient::resilient;

#[resilient(persist = true, budget = "orders")]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
