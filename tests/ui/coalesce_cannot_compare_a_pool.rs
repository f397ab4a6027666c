use resilient::resilient;

#[derive(Clone)]
struct Pool(u64);

#[resilient(coalesce)]
async fn product(pool: &Pool, id: u64) -> std::io::Result<u64> {
    Ok(pool.0 + id)
}

fn main() {
    drop(product(&Pool(1), 1));
}
