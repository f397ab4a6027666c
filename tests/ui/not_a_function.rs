struct Orders;

#[resilient::resilient(timeout = "1s")]
impl Orders {}

fn main() {}
