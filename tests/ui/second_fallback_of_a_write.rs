use resilient::resilient;

#[resilient(timeout = "1s", idempotent = false)]
#[fallback(Ok(1), on = not_applied)]
#[fallback(Ok(2))]
async fn pay() -> std::io::Result<u8> {
    Ok(0)
}

fn main() {
    drop(pay());
}
