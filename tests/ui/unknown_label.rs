#[derive(resilient::Classify)]
enum AppError {
    #[classify(failur, retry)]
    Unavailable,
}

fn main() {}
