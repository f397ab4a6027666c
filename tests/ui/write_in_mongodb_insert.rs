use std::io;

use resilient::resilient;

struct Collection;

impl Collection {
    async fn insert_one(&self, _: u32) -> io::Result<()> {
        Ok(())
    }
}

#[resilient(timeout = "1s", retries = 3)]
async fn place_order(orders: &Collection) -> io::Result<()> {
    orders.insert_one(7).await
}

fn main() {
    drop(place_order(&Collection));
}
