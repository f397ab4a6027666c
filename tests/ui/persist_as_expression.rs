use resilient::resilient;

#[resilient(persist = id > 0)]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
