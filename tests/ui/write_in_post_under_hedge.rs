use std::io;

use resilient::resilient;

struct Client;

impl Client {
    fn post(&self, _: &str) -> Self {
        Self
    }

    async fn send(self) -> io::Result<()> {
        Ok(())
    }
}

#[resilient(hedge = "50ms")]
async fn place_order(client: &Client) -> io::Result<()> {
    client.post("http://bank.internal/charges").send().await
}

fn main() {
    drop(place_order(&Client));
}
