use resilient::resilient;

struct Declined;

#[resilient(timeout = "1s", idempotent = false, fallback = Ok(()))]
async fn pay() -> Result<(), Declined> {
    Err(Declined)
}

fn main() {
    drop(pay());
}
