//! A fleet on a real server. `.ci/run` installs one, builds the example, and runs the ignored tests.

#![cfg(unix)]

mod alone;
mod crowd;
mod processes;
mod shares;
mod stored;
mod switch;
mod troubles;

mod prelude {
    pub use std::time::{Duration, Instant};

    pub use resilient::fleet::Fleet;
    pub use resilient::testing::isolate;
    pub use resilient::{BreakerConfig, Mode, Policy, State};
    pub use resilient_workspace::*;
    pub use tokio::time::sleep;

    pub async fn within(limit: Duration, what: &str, mut is_so: impl FnMut() -> bool) {
        let start = Instant::now();
        while !is_so() {
            assert!(start.elapsed() < limit, "not within {limit:?}: {what}");
            sleep(ms(10)).await;
        }
    }

    pub fn command<T: redis::FromRedisValue>(server: &Redis, words: &[&str]) -> T {
        let mut connection = redis::Client::open(server.url()).unwrap();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
    }

    /// A figure from `INFO`, such as `total_commands_processed:`.
    pub fn figure(server: &Redis, label: &str) -> f64 {
        let info: String = command(server, &["INFO", "all"]);
        info.split_once(label).unwrap().1.split([',', '\r']).next().unwrap().parse().unwrap()
    }

    pub fn servers() -> [String; 2] {
        ["redis-server".into(), std::env::var("VALKEY_SERVER").expect("use .ci/run")]
    }
}
