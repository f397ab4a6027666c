use resilient::resilient;

#[tokio::main]
#[resilient(timeout = "1s")]
async fn main() -> std::io::Result<()> {
    Ok(())
}
