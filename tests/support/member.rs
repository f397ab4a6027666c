use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

/// One process of the `fleet` example, and the last line that it has printed.
pub struct Member {
    process: Child,
    line: Arc<Mutex<String>>,
}

impl Member {
    pub fn start(program: &Path, url: &str, expected: u32, calls_a_second: u32) -> Self {
        let mut process = Command::new(program)
            .args([url, &expected.to_string(), &calls_a_second.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("{program:?}: {error}"));
        let (output, line) =
            (process.stdout.take().unwrap(), Arc::new(Mutex::new("0 starting".into())));
        let latest = line.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                *latest.lock().unwrap() = line;
            }
        });
        Self { process, line }
    }

    /// `down` breaks its route to orders, `idle` stops it calling them, and `up` undoes either.
    pub fn tell(&mut self, word: &str) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{word}").unwrap();
    }

    /// The calls that it has made under the shared rate.
    pub fn sent(&self) -> u64 {
        self.line.lock().unwrap().split_once(' ').unwrap().0.parse().unwrap()
    }

    /// The state of its breaker for orders, and why.
    pub fn orders(&self) -> String {
        self.line.lock().unwrap().split_once(' ').unwrap().1.into()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
