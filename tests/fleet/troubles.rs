//! What can go wrong with a server that stays up.

use crate::prelude::*;

pub struct Trouble {
    pub harm: fn(&Redis),
    pub mend: fn(&Redis),
    /// How many a member logs.
    pub warnings: usize,
}

pub const TROUBLES: [Trouble; 5] = [
    Trouble {
        harm: |server| signal(server, "STOP"),
        mend: |server| signal(server, "CONT"),
        warnings: 1,
    },
    Trouble { harm: flush, mend: |_| {}, warnings: 0 },
    Trouble {
        harm: |server| command(server, &["REPLICAOF", "127.0.0.1", &server.port().to_string()]),
        mend: |server| command(server, &["REPLICAOF", "NO", "ONE"]),
        warnings: 1,
    },
    Trouble { harm: fill, mend: make_room, warnings: 1 },
    Trouble { harm: write_rubbish, mend: flush, warnings: 1 },
];

pub fn fill(server: &Redis) {
    command(server, &["CONFIG", "SET", "maxmemory", "1"])
}

pub fn make_room(server: &Redis) {
    command(server, &["CONFIG", "SET", "maxmemory", "0"])
}

fn flush(server: &Redis) {
    command(server, &["FLUSHALL"])
}

pub fn signal(server: &Redis, signal: &str) {
    let status = std::process::Command::new("sh")
        .arg("-c")
        .arg(format!("kill -{signal} {}", server.pid()))
        .status();
    assert!(status.unwrap().success());
}

fn write_rubbish(server: &Redis) {
    let round = command::<(u64, u64)>(server, &["TIME"]).0 * 2;
    let rounds = (round - 2..round + 20)
        .flat_map(|round| ["members", "sums"].map(|part| format!("round:{round}:{part}")));
    for key in rounds.chain(["modes".into()]) {
        for fleet in ["shop", "example"] {
            command::<()>(server, &["SET", &format!("resilient:1:{{{fleet}}}:{key}"), "rubbish"]);
        }
    }
}
