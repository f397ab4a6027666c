use resilient::resilient;

#[resilient(timeout = "1s")]
#[fallback(Ok(0))]
#[fallback(Ok(1), on = timeout)]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
