#[derive(resilient::Classify)]
enum AppError {
    #[classify(healthy, failure)]
    Unavailable,
}

fn main() {}
