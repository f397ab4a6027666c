#[derive(resilient::Classify)]
enum AppError {
    #[classify(retry)]
    Unavailable,
}

fn main() {}
