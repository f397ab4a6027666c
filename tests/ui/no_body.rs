trait Orders {
    #[resilient::resilient(timeout = "1s")]
    async fn order(&self) -> std::io::Result<u64>;
}

fn main() {}
