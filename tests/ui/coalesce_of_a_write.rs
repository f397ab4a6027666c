use resilient::resilient;

#[resilient(coalesce, idempotent = false)]
async fn product(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(product(1));
}
