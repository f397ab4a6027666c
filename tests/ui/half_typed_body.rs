use resilient::resilient;

#[resilient(timeout = "1s", retries = 3)]
async fn order(id: u64) -> std::io::Result<u64> {
    let next = id.;
    Ok(next)
}

fn main() {
    drop(order(1));
}
