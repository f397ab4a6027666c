use resilient::resilient;

#[resilient(timeout = "1s")]
#[fallback(|_| 0_u64)]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
