#[derive(resilient::Classify)]
enum AppError {
    #[classify(delegate)]
    Parse(std::num::ParseIntError),
}

fn main() {}
