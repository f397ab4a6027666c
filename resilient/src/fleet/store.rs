//! What is asked of Redis, and what its answers mean.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use once_cell::sync::Lazy;
use redis::{Client, FromRedisValue, Script, ToRedisArgs};
use tokio::time::Instant;

use super::connection::Connector;
use super::error::FleetError;
use super::format::{self, LONGEST_NAME, Override, ROUND_MS, Report, Sum};
use super::snapshot::FleetSnapshot;
use crate::breaker::state::Mode;

const MOST_OVERRIDES: usize = 1_000;
/// A key under which nothing is ever stored.
const ABSENT: &str = "absent";

static SCRIPT: Lazy<Script> = Lazy::new(|| Script::new(include_str!("store.lua")));

/// Bytes, since anything may have been written under our keys.
type Hash = HashMap<Vec<u8>, Vec<u8>>;

/// The answer to a member's report.
pub(super) struct Answer {
    pub(super) now_ms: u64,
    pub(super) attendance: Attendance,
    /// In the last round.
    pub(super) present: u32,
    sums: Hash,
    pub(super) overrides: Vec<(String, Mode, Duration)>,
    /// Why Redis did not take the report. Only the overrides hold then.
    pub(super) refusal: Option<FleetError>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Attendance {
    /// It has reported in this round before, and this report was not counted.
    Early,
    /// It is not among the last round's members.
    Absent,
    Present,
}

impl Answer {
    /// In the last round.
    pub(super) fn sum<T: FromStr>(&self, sum: Sum, breaker: &str) -> Option<T> {
        String::from_utf8_lossy(self.sums.get(sum.field(breaker).as_bytes())?).parse().ok()
    }
}

/// What a call takes of the whole fleet's quota, in seconds.
#[derive(Clone, Copy)]
pub(super) struct PassWish {
    pub(super) time: f64,
    /// How long before it is due a pass may be given, as in a burst.
    pub(super) lead: f64,
    /// The most that any call takes.
    pub(super) longest: f64,
}

struct Reply<T> {
    now_ms: u64,
    refusal: Option<FleetError>,
    result: T,
}

pub(super) struct Store {
    connector: Connector,
    prefix: String,
    /// The server's time at one moment of ours.
    clock: (u64, Instant),
}

impl Store {
    pub(super) fn new(client: Client, fleet: &str) -> Self {
        let guess = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        Self {
            connector: Connector::new(client),
            prefix: format::prefix(fleet),
            clock: (guess, Instant::now()),
        }
    }

    pub(super) async fn report(
        &mut self,
        member: &str,
        report: &Report,
        sums: &[(String, String)],
    ) -> Result<Answer, FleetError> {
        let report =
            serde_json::to_string(report).map_err(|error| FleetError(error.to_string()))?;
        let Reply { now_ms, refusal, result: (is_first, was_present, present, sums, modes) } =
            self.run("report", ABSENT, (member, report, sums)).await?;
        let attendance = match (is_first, was_present) {
            (false, _) => Attendance::Early,
            (true, false) => Attendance::Absent,
            (true, true) => Attendance::Present,
        };
        Ok(Answer {
            now_ms,
            attendance,
            present,
            sums,
            overrides: overrides(modes, now_ms),
            refusal,
        })
    }

    /// Gives the fleet as it was just before, or why members can't report.
    pub(super) async fn set_mode(
        &mut self,
        breaker: &str,
        mode: Mode,
        lasting: Duration,
    ) -> Result<Result<FleetSnapshot, FleetError>, FleetError> {
        let arguments = (breaker, mode.to_string(), lasting.as_millis() as u64);
        let Reply { now_ms, refusal, result: (is_set, result) } =
            self.run("set_mode", ABSENT, arguments).await?;
        if is_set {
            Ok(snapshot(Reply { now_ms, refusal, result }))
        } else {
            Err(FleetError("the fleet has modes in force for 1,000 breakers: lift one".into()))
        }
    }

    pub(super) async fn snapshot(&mut self) -> Result<FleetSnapshot, FleetError> {
        snapshot(self.run("reports", ABSENT, Vec::<String>::new()).await?)
    }

    /// Whether the fleet lets one call go now.
    pub(super) async fn take_pass(
        &mut self,
        breaker: &str,
        wish: PassWish,
    ) -> Result<bool, FleetError> {
        let reply = self
            .run(
                "pass",
                &format!("pass:{breaker}"),
                &[wish.time, wish.lead, wish.longest].map(|it| it * 1e3)[..],
            )
            .await?;
        reply.refusal.map_or(Ok(reply.result), Err)
    }

    async fn run<T: FromRedisValue>(
        &mut self,
        action: &str,
        own_key: &str,
        arguments: impl ToRedisArgs,
    ) -> Result<Reply<T>, FleetError> {
        let mut connection = self.connector.take().await?;
        // A wrong guess at the round changes nothing, and tells the time.
        for _ in 0..3 {
            let guess =
                self.clock.0.saturating_add(self.clock.1.elapsed().as_millis() as u64) / ROUND_MS;
            let (first, mut script) = (guess.saturating_sub(2), SCRIPT.prepare_invoke());
            let rounds = (first..first + 4)
                .flat_map(|it| ["members", "sums"].map(|part| format!("round:{it}:{part}")));
            for key in ["modes".into(), own_key.into()].into_iter().chain(rounds) {
                script.key(format!("{}{key}", self.prefix));
            }
            script.arg(action).arg(first).arg(&arguments);
            let (now_ms, code, result): (u64, Option<String>, Option<T>) =
                script.invoke_async(&mut connection).await.map_err(FleetError::from_redis)?;
            self.clock = (now_ms, Instant::now());
            let Some(result) = result else { continue };
            if code.as_deref().is_none_or(|code| code == "OOM") {
                self.connector.keep(connection);
            }
            return Ok(Reply {
                now_ms,
                refusal: code.as_deref().map(FleetError::from_code),
                result,
            });
        }
        Err(FleetError("Redis is too slow to answer within a round".into()))
    }
}

fn snapshot(reply: Reply<(Hash, Hash, Hash)>) -> Result<FleetSnapshot, FleetError> {
    let Reply { now_ms, refusal, result: (last, current, modes) } = reply;
    // Of a member that is there twice, the later report is the newer.
    let reports = readable(last).chain(readable(current)).collect();
    refusal.map_or(Ok(FleetSnapshot::new(reports, overrides(modes, now_ms))), Err)
}

fn overrides(modes: Hash, now_ms: u64) -> Vec<(String, Mode, Duration)> {
    let named = readable::<Override>(modes).filter(|(name, _)| name.len() <= LONGEST_NAME);
    let read =
        named.filter_map(|(name, entry)| entry.at(now_ms).map(|(mode, left)| (name, mode, left)));
    read.take(MOST_OVERRIDES).collect()
}

fn readable<T: serde::de::DeserializeOwned>(hash: Hash) -> impl Iterator<Item = (String, T)> {
    hash.into_iter().filter_map(|(name, value)| {
        String::from_utf8(name).ok().zip(serde_json::from_slice(&value).ok())
    })
}
