use resilient::resilient;

const NAME: &str = "load_cart";

#[resilient(name = NAME, timeout = "1s")]
async fn load() -> std::io::Result<()> {
    Ok(())
}

fn main() {}
