use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};
use std::time::Instant;

use tempfile::TempDir;

use crate::{free_port, ms, secs};

/// A throwaway Redis or Valkey server on loopback. It saves nothing unless it is told to.
pub struct Redis {
    process: Child,
    program: String,
    port: u16,
    folder: TempDir,
}

impl Redis {
    /// `program` is a name such as `redis-server`, or a path.
    pub fn start(program: &str) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let process = serve(program, folder.path(), port);
        let mut server = Self { process, program: program.into(), port, folder };
        server.wait_until_up();
        server
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// It changes with each restart.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Stops it with no goodbyes, as a crash would.
    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Kills it if it is running, and starts it on the same port.
    pub fn restart(&mut self) {
        self.kill();
        self.process = serve(&self.program, self.folder.path(), self.port);
        self.wait_until_up();
    }

    fn wait_until_up(&mut self) {
        let start = Instant::now();
        loop {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
            if log.contains("Ready to accept connections") {
                return;
            }
            let is_running = self.process.try_wait().unwrap().is_none();
            assert!(
                is_running && start.elapsed() < secs(30),
                "{} did not start: {log}",
                self.program
            );
            std::thread::sleep(ms(10));
        }
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

fn serve(program: &str, folder: &Path, port: u16) -> Child {
    Command::new(program)
        .args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", "", "--dir"])
        .arg(folder)
        .stdout(File::create(folder.join("log")).unwrap())
        .spawn()
        .unwrap_or_else(|error| panic!("{program}: {error}"))
}
