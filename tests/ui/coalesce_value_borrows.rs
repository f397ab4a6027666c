use resilient::resilient;

#[resilient(coalesce)]
async fn product(name: &str) -> std::io::Result<&str> {
    Ok(name)
}

fn main() {
    drop(product("a"));
}
