use resilient::resilient;

#[resilient(coalesce(skip(id)))]
async fn product(id: &mut u64) -> std::io::Result<u64> {
    Ok(*id)
}

fn main() {
    drop(product(&mut 1));
}
