//! A throwaway S3 server on loopback.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};

use resilient_workspace::free_port;
use tempfile::TempDir;

use crate::prelude::*;

pub const BUCKET: &str = "shop";
pub const KEY: &str = "test";

pub struct Seaweed {
    process: Child,
    pub url: String,
    folder: TempDir,
}

impl Seaweed {
    /// `SEAWEEDFS_BIN` names the folder that has `weed`.
    pub fn start() -> Self {
        let programs = std::env::var_os("SEAWEEDFS_BIN")
            .expect("set SEAWEEDFS_BIN to the folder that has weed");
        let mut ports = BTreeSet::new();
        while ports.len() < 8 {
            ports.insert(free_port());
        }
        let names = ["s3", "master", "volume", "filer"]
            .into_iter()
            .flat_map(|part| [(part, ""), (part, ".grpc")]);
        let folder = TempDir::new().unwrap();
        let process = Command::new(Path::new(&programs).join("weed"))
            .args([
                "server",
                "-s3",
                "-dir=.",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                "-s3.port.iceberg=0",
            ])
            .args([
                "-master.telemetry=false",
                "-master.volumeSizeLimitMB=8",
                "-volume.minFreeSpace=0",
            ])
            .args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"])
            .args(
                names.zip(&ports).map(|((part, kind), port)| format!("-{part}.port{kind}={port}")),
            )
            .envs([("AWS_ACCESS_KEY_ID", KEY), ("AWS_SECRET_ACCESS_KEY", KEY)])
            .current_dir(folder.path())
            .stdout(File::create(folder.path().join("output")).unwrap())
            .stderr(File::create(folder.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        Self { process, url: format!("http://127.0.0.1:{}", ports.first().unwrap()), folder }
    }

    /// Waits until it can store an object.
    pub async fn make_bucket(&self, client: &aws_sdk_s3::Client) {
        for _ in 0..600 {
            _ = client.create_bucket().bucket(BUCKET).send().await;
            if client
                .put_object()
                .bucket(BUCKET)
                .key("there")
                .body(vec![1].into())
                .send()
                .await
                .is_ok()
            {
                return;
            }
            sleep(ms(100)).await;
        }
        panic!(
            "weed did not start: {}",
            fs::read_to_string(self.folder.path().join("log")).unwrap()
        );
    }

    /// Stops it with no goodbyes, as a crash would.
    pub fn kill(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

impl Drop for Seaweed {
    fn drop(&mut self) {
        self.kill();
    }
}
