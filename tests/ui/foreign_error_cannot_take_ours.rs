use resilient::resilient;

#[resilient(timeout = "1s")]
async fn ping(url: &str) -> reqwest::Result<()> {
    reqwest::get(url).await.map(drop)
}

fn main() {
    drop(ping(""));
}
