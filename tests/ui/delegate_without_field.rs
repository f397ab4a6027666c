#[derive(resilient::Classify)]
enum AppError {
    #[classify(delegate)]
    Unavailable,
}

fn main() {}
