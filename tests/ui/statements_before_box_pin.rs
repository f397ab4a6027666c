use resilient::resilient;

use std::pin::Pin;

#[resilient(timeout = "1s")]
fn order(id: u64) -> Pin<Box<dyn Future<Output = std::io::Result<u64>>>> {
    println!("once");
    Box::pin(async move { Ok(id) })
}

fn main() {
    drop(order(1));
}
