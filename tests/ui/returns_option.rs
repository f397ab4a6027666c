use resilient::resilient;

#[resilient(timeout = "1s")]
async fn order(id: u64) -> Option<u64> {
    Some(id)
}

fn main() {
    drop(order(1));
}
