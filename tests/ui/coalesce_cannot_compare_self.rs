use resilient::resilient;

struct Shop(u64);

impl Shop {
    #[resilient(coalesce)]
    async fn product(&self, id: u64) -> std::io::Result<u64> {
        Ok(self.0 + id)
    }
}

fn main() {
    drop(Shop(1).product(1));
}
