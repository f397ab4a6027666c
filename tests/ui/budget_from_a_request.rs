use resilient::resilient;

#[resilient(retries = 3, budget = tenant)]
async fn order(tenant: &str) -> std::io::Result<usize> {
    Ok(tenant.len())
}

fn main() {
    drop(order("a"));
}
