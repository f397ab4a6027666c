use resilient::resilient;

pub struct Product(pub u64);

#[resilient(coalesce)]
async fn product(id: u64) -> std::io::Result<Product> {
    Ok(Product(id))
}

fn main() {
    drop(product(1));
}
