use std::io;

use resilient::resilient;

struct Pool;

impl Pool {
    async fn execute(&self, _: &str) -> io::Result<()> {
        Ok(())
    }
}

#[resilient(timeout = "1s", retries = 3)]
async fn place_order(pool: &Pool) -> io::Result<()> {
    pool.execute("insert into orders (item) values (7)").await
}

fn main() {
    drop(place_order(&Pool));
}
