use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Instant;

use tempfile::TempDir;

use crate::postgres::Cluster;
use crate::{free_port, ms, secs};

/// A throwaway PgBouncer on loopback, in front of a cluster.
pub struct PgBouncer {
    process: Child,
    port: u16,
    folder: TempDir,
}

/// PgBouncer refuses to run as root.
const NOBODY: u32 = 65_534;

impl PgBouncer {
    /// `settings` are lines for the `[pgbouncer]` section.
    pub fn start(cluster: &Cluster, settings: &[&str]) -> Self {
        let (folder, port, url) = (TempDir::new().unwrap(), free_port(), cluster.url());
        let upstream = url.rsplit([':', '/']).nth(1).unwrap();
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={upstream} user=test\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\nignore_startup_parameters = extra_float_digits\n{}\n",
            settings.join("\n")
        );
        let path = folder.path();
        fs::write(path.join("ini"), config).unwrap();
        if path.metadata().unwrap().uid() == 0 {
            for owned in [path, &path.join("ini")] {
                std::os::unix::fs::chown(owned, Some(NOBODY), None).unwrap();
            }
        }
        let process = Command::new("pgbouncer")
            // Debian puts it where only root's PATH looks.
            .env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()))
            .uid(path.metadata().unwrap().uid())
            .current_dir(path)
            .arg("ini")
            .stderr(File::create(path.join("log")).unwrap())
            .spawn()
            .expect("install pgbouncer");
        let mut bouncer = Self { process, port, folder };
        bouncer.wait_until_up();
        bouncer
    }

    pub fn url(&self) -> String {
        format!("postgres://test@127.0.0.1:{}/postgres", self.port)
    }

    /// Reads the log, since a trial connection would count towards `max_client_conn`.
    fn wait_until_up(&mut self) {
        let start = Instant::now();
        loop {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
            if log.contains("process up") {
                return;
            }
            let is_running = self.process.try_wait().unwrap().is_none();
            assert!(is_running && start.elapsed() < secs(30), "pgbouncer did not start: {log}");
            std::thread::sleep(ms(10));
        }
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
