use resilient::resilient;

#[resilient(coalesce)]
async fn product(price: f64) -> std::io::Result<u64> {
    Ok(price as u64)
}

fn main() {
    drop(product(1.0));
}
