use std::io;

use resilient::resilient;

struct Redis;

impl Redis {
    async fn incr(&self, _: &str, _: u32) -> io::Result<()> {
        Ok(())
    }
}

#[resilient(timeout = "1s", retries = 3)]
async fn place_order(redis: &Redis) -> io::Result<()> {
    redis.incr("orders", 1).await
}

fn main() {
    drop(place_order(&Redis));
}
