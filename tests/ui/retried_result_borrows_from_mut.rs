use resilient::resilient;

#[resilient(retries = 3)]
async fn order(ids: &mut Vec<u64>) -> std::io::Result<&u64> {
    Ok(&ids[0])
}

fn main() {
    drop(order(&mut vec![1]));
}
