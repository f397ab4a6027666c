use resilient::resilient;

#[derive(PartialEq, Eq, Hash)]
struct Id(u64);

#[resilient(coalesce)]
async fn product(id: Id) -> std::io::Result<u64> {
    Ok(id.0)
}

fn main() {
    drop(product(Id(1)));
}
