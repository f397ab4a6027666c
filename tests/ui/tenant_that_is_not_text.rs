use resilient::resilient;

#[resilient(timeout = "1s", tenant = (id, id))]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
