use resilient::resilient;

#[resilient(retries = 3, reuse(data))]
pub async fn download(data: &[u8]) -> std::io::Result<()> {
    let _ = data;
    Ok(())
}

fn main() {}
