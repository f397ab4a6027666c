use resilient::resilient;

#[resilient(timeout = "1s", retries = 3)]
async fn order(id: u64) -> u64 {
    id
}

fn main() {
    drop(order(1));
}
