use resilient::resilient;

macro_rules! say {
    ($($all:tt)*) => { println!($($all)*) };
}

#[derive(Clone, Copy, Debug)]
pub struct Page(u32);

impl Page {
    #[resilient(retries = 1)]
    pub async fn next(mut self) -> std::io::Result<()> {
        self.0 += 1;
        say!("{self:?}");
        Ok(())
    }
}

fn main() {}
