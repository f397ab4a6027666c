use resilient::resilient;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Filter<'a>(&'a str);

#[resilient(coalesce)]
async fn product(filter: Filter<'_>) -> std::io::Result<u64> {
    Ok(filter.0.len() as u64)
}

fn main() {
    drop(product(Filter("a")));
}
