use resilient::resilient;

#[deny(unused_variables, unused_mut)]
#[resilient(retries = 3)]
async fn order(mut id: u64, unused: u8) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1, 2));
}
