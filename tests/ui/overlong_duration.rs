use resilient::resilient;

#[resilient(deadline = "25h")]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
