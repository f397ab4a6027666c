use resilient::resilient;

#[resilient(hedge = "50ms")]
async fn order(id: &mut u64) -> std::io::Result<u64> {
    Ok(*id)
}

fn main() {
    drop(order(&mut 1));
}
