use resilient::resilient;

#[resilient(retries = 3, reuse(date))]
pub async fn download(data: &mut Vec<u8>) -> std::io::Result<()> {
    let _ = data;
    Ok(())
}

fn main() {}
