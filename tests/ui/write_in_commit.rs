use std::io;

use resilient::resilient;

struct Transaction;

impl Transaction {
    async fn execute(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    async fn commit(&self) -> io::Result<()> {
        Ok(())
    }
}

#[resilient(timeout = "1s", retries = 3)]
async fn place_order(transaction: &Transaction) -> io::Result<()> {
    transaction.execute("INSERT INTO orders (item) VALUES (7)").await?;
    transaction.commit().await
}

fn main() {
    drop(place_order(&Transaction));
}
