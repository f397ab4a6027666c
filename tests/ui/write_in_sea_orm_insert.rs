use std::io;

use resilient::resilient;

struct Orders;

impl Orders {
    fn insert(_: u32) -> Self {
        Self
    }

    async fn exec(self) -> io::Result<()> {
        Ok(())
    }
}

#[resilient(timeout = "1s", retries = 3)]
async fn place_order() -> io::Result<()> {
    Orders::insert(7).exec().await
}

fn main() {
    drop(place_order());
}
