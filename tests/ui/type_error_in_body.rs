use resilient::resilient;

#[resilient(timeout = "1s", retries = 3)]
async fn order(id: u64) -> std::io::Result<u64> {
    let name: String = id;
    Ok(name.len() as u64)
}

fn main() {
    drop(order(1));
}
