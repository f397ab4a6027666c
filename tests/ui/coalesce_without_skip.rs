use resilient::resilient;

#[resilient(coalesce(pool))]
async fn product(pool: &u64) -> std::io::Result<u64> {
    Ok(*pool)
}

fn main() {
    drop(product(&1));
}
