use std::io;

use resilient::resilient;

async fn cmd(_: &str) -> io::Result<()> {
    Ok(())
}

#[resilient(timeout = "1s", retries = 3)]
async fn place_order() -> io::Result<()> {
    cmd("LPUSH").await
}

fn main() {
    drop(place_order());
}
