use std::io;

use resilient::resilient;

struct Pool;

impl Pool {
    async fn execute(&self, _: &str) -> io::Result<()> {
        Ok(())
    }
}

#[resilient(persist = true)]
async fn place_order(pool: &Pool) -> io::Result<()> {
    pool.execute("WITH sold AS (SELECT 7) UPDATE stock SET count = count - 1").await
}

fn main() {
    drop(place_order(&Pool));
}
