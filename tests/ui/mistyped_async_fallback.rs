use resilient::resilient;

async fn cached(id: u64) -> Option<u64> {
    Some(id)
}

#[resilient(timeout = "1s")]
#[fallback(cached)]
async fn order(id: u64) -> std::io::Result<u64> {
    Ok(id)
}

fn main() {
    drop(order(1));
}
