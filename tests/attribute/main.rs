//! The attribute on every kind of function.

mod classifying;
mod coalescing;
mod fallbacks;
mod lints;
mod signatures;
mod size;
mod traits;
mod twins;
mod work;
mod writes;

mod prelude {
    pub use std::io;

    pub use resilient::testing::isolate;
    pub use resilient::{BreakerConfig, Classify, ErrorKind, Mode, Verdict, resilient};
    pub use resilient_workspace::*;
    pub use tokio::task::yield_now;

    /// Fails every other time that it is called, starting with the first.
    pub async fn flaky() -> io::Result<()> {
        thread_local!(static FAILED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
        yield_now().await;
        if FAILED.replace(!FAILED.get()) { Ok(()) } else { Err(io::Error::other("flaky")) }
    }
}

#[test]
fn every_mistake_has_its_own_compile_error() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}

#[test]
fn one_mistake_is_one_error() {
    for file in std::fs::read_dir("tests/ui").unwrap().map(|entry| entry.unwrap().path()) {
        let expected = match file.file_name().unwrap().to_str().unwrap() {
            "each_kind_that_is_used_up.stderr" => 12,
            "several_mistakes.stderr" => 3,
            "own_warnings_still_show.stderr" => 2,
            name if name.ends_with(".stderr") => 1,
            _ => continue,
        };
        let text = std::fs::read_to_string(&file).unwrap();
        let reported =
            text.lines().filter(|line| line.starts_with("error") || line.starts_with("warning"));
        assert_eq!(reported.count(), expected, "{file:?}");
    }
}
