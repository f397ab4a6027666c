use resilient::resilient;

#[resilient(coalesce(skip(pol)))]
async fn product(pool: &u64) -> std::io::Result<u64> {
    Ok(*pool)
}

fn main() {
    drop(product(&1));
}
