use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// A throwaway PostgreSQL cluster on loopback. Each test has its own, so that it can kill it.
pub struct Cluster {
    folder: TempDir,
    port: u16,
    programs: PathBuf,
}

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

impl Cluster {
    /// `POSTGRES_BIN` names the folder that has `initdb` and `pg_ctl`.
    pub fn start() -> Self {
        let programs = std::env::var_os("POSTGRES_BIN")
            .expect("set POSTGRES_BIN to the folder that has initdb");
        let cluster = Self {
            folder: TempDir::new().unwrap(),
            port: crate::free_port(),
            programs: programs.into(),
        };
        if cluster.path().metadata().unwrap().uid() == 0 {
            std::os::unix::fs::chown(cluster.path(), Some(NOBODY), None).unwrap();
        }
        cluster
            .run("initdb", &["--no-sync", "--auth=trust", "--username=test", "--no-locale"])
            .unwrap();
        cluster.restart();
        cluster
    }

    pub fn url(&self) -> String {
        format!("postgres://test@127.0.0.1:{}/postgres", self.port)
    }

    /// Stops it with no goodbyes, as a crash would.
    pub fn kill(&self) {
        self.run("pg_ctl", &["stop", "--mode=immediate"]).unwrap();
    }

    pub fn restart(&self) {
        let options = format!("-p {} -h 127.0.0.1 -k '' -F", self.port);
        self.run("pg_ctl", &["start", "--wait", "--log=log", "-o", &options]).unwrap();
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<(), String> {
        let mut command = Command::new(self.programs.join(program));
        command.uid(self.path().metadata().unwrap().uid()).current_dir(self.path());
        let output = command
            .args(["-D", "data"])
            .args(arguments)
            .output()
            .map_err(|error| format!("{program}: {error}"))?;
        if output.status.success() { Ok(()) } else { Err(format!("{program}: {output:?}")) }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.run("pg_ctl", &["stop", "--mode=immediate"]);
    }
}
