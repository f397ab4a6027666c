use resilient::resilient;

#[resilient(timeout = "1s")]
async fn order(id: u64) {
    println!("{id}");
}

fn main() {
    drop(order(1));
}
