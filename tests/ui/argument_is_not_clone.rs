use resilient::resilient;

struct Request(u64);

#[resilient(retries = 3)]
async fn order(request: Request) -> std::io::Result<u64> {
    Ok(request.0)
}

fn main() {
    drop(order(Request(1)));
}
