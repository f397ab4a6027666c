use resilient::resilient;

fn cached(id: u64) -> u64 {
    id
}

#[resilient(timeout = "1s")]
#[fallback(cached)]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
