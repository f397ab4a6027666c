#[derive(resilient::Classify)]
enum AppError {
    #[classify(delegate)]
    Parse(u32),
}

fn main() {}
