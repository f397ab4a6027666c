use resilient::resilient;

#[resilient(timeout = "1s", reuse(data))]
pub async fn download(data: &mut Vec<u8>) -> std::io::Result<()> {
    let _ = data;
    Ok(())
}

fn main() {}
