#[derive(resilient::Classify)]
enum AppError {
    #[classify(healthy)]
    NotFound,
    Unavailable,
}

fn main() {}
