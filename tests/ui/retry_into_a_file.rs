use resilient::resilient;

#[resilient(retries = 3)]
pub async fn download(data: &mut tokio::fs::File) -> std::io::Result<()> {
    let _ = data;
    Ok(())
}

fn main() {}
