//! Three answers to an open breaker: serve stale, degrade, or shed.
//!
//! `cargo run --example fallbacks`

use std::io;
use std::time::Duration;

use resilient::{StaleCache, report, resilient};

struct Shop {
    is_up: bool,
    prices: StaleCache<u64, u32>,
}

impl Shop {
    /// Serve stale: a price from a minute ago is better than no page.
    #[resilient(timeout = "1s", breaker = "shop")]
    #[fallback(stale = self.prices, key = item)]
    async fn price(&self, item: u64) -> io::Result<u32> {
        self.query(450).await
    }

    /// Degrade: the page works without suggestions.
    #[resilient(timeout = "1s", breaker = "shop")]
    #[fallback(Ok(Vec::new()))]
    async fn suggestions(&self) -> io::Result<Vec<&'static str>> {
        self.query(vec!["scones", "jam"]).await
    }

    /// Shed: a payment has no substitute, so refuse at once and say when to come back.
    #[resilient(timeout = "1s", breaker = "shop")]
    async fn pay(&self) -> io::Result<&'static str> {
        self.query("paid").await
    }

    async fn query<T>(&self, answer: T) -> io::Result<T> {
        tokio::time::sleep(Duration::from_millis(10)).await;
        if self.is_up { Ok(answer) } else { Err(io::ErrorKind::ConnectionRefused.into()) }
    }

    async fn show_page(&self) {
        println!("The breaker is {}.", resilient::breaker("shop").state());
        match report(self.price(7)).await {
            (Ok(price), report) => match report.stale_age() {
                Some(age) => println!("  price:       {price}, as of {age:.0?} ago"),
                None => println!("  price:       {price}"),
            },
            (Err(error), _) => println!("  price:       {error}"),
        }
        println!("  suggestions: {:?}", self.suggestions().await.unwrap_or_default());
        println!(
            "  payment:     {}",
            self.pay().await.map_or_else(|error| error.to_string(), String::from)
        );
    }
}

#[tokio::main]
async fn main() {
    let mut shop = Shop { is_up: true, prices: StaleCache::new(10_000, Duration::from_secs(600)) };
    shop.show_page().await;

    shop.is_up = false;
    for _ in 0..20 {
        let _ = shop.pay().await;
    }
    shop.show_page().await;
}
