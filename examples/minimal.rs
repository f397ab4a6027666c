//! `cargo run --example minimal`

use std::io;

use resilient::resilient;

#[resilient(timeout = "1s", retries = 3, breaker = "orders")]
async fn order(attempts: &mut u32) -> io::Result<&'static str> {
    *attempts += 1;
    println!("attempt {attempts}");
    if *attempts < 3 { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok("two teas") }
}

#[tokio::main]
async fn main() -> io::Result<()> {
    println!("{}", order(&mut 0).await?);
    Ok(())
}
