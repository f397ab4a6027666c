use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use tempfile::TempDir;

use crate::{free_port, ms, secs};

/// A throwaway MySQL server on loopback. It takes seconds to make, so a test should do much with it.
pub struct MySql {
    process: Child,
    port: u16,
    folder: TempDir,
}

impl MySql {
    /// `MYSQL_BIN` names the folder that has `mysqld`.
    pub fn start() -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let status = mysqld(folder.path()).arg("--initialize-insecure").status().unwrap();
        assert!(status.success(), "mysqld did not initialize: {}", log(folder.path()));
        let mut server = Self { process: serve(folder.path(), port), port, folder };
        server.wait_until_up();
        server
    }

    /// `user` may end in `:password`. A new server has only `root`, who needs none.
    pub fn url(&self, user: &str, database: &str) -> String {
        format!("mysql://{user}@127.0.0.1:{}/{database}", self.port)
    }

    /// Stops it with no goodbyes, as a crash would.
    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    fn wait_until_up(&mut self) {
        let start = Instant::now();
        loop {
            let log = log(self.folder.path());
            if log.contains("ready for connections") {
                return;
            }
            let is_running = self.process.try_wait().unwrap().is_none();
            assert!(is_running && start.elapsed() < secs(120), "mysqld did not start: {log}");
            std::thread::sleep(ms(20));
        }
    }
}

impl Drop for MySql {
    fn drop(&mut self) {
        self.kill();
    }
}

fn mysqld(folder: &Path) -> Command {
    let programs =
        std::env::var_os("MYSQL_BIN").expect("set MYSQL_BIN to the folder that has mysqld");
    let mut command = Command::new(PathBuf::from(programs).join("mysqld"));
    command
        // `--user` lets root run it, and is only a warning for anyone else.
        .args(["--no-defaults", "--user=root", "--skip-log-bin", "--performance-schema=OFF"])
        .args(["--innodb-flush-method=nosync", "--innodb-doublewrite=OFF"])
        .arg(format!("--datadir={}/data", folder.display()))
        .arg(format!("--log-error={}/log.err", folder.display()))
        .stdout(Stdio::null());
    command
}

fn serve(folder: &Path, port: u16) -> Child {
    mysqld(folder)
        .args(["--bind-address=127.0.0.1", "--mysqlx=OFF", &format!("--port={port}")])
        .arg(format!("--socket={}/socket", folder.display()))
        .spawn()
        .unwrap()
}

fn log(folder: &Path) -> String {
    fs::read_to_string(folder.join("log.err")).unwrap_or_default()
}
