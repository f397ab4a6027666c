use std::io;

use resilient::resilient;

fn insert_into(_: &str) -> io::Result<()> {
    Ok(())
}

#[resilient(timeout = "1s", retries = 3)]
async fn place_order() -> io::Result<()> {
    insert_into("orders")
}

fn main() {
    drop(place_order());
}
