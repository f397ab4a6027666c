//! The connection to Redis, and the three things that are asked of it.

use std::collections::HashMap;
use std::time::Duration;

use once_cell::sync::Lazy;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, Script, ToRedisArgs};

use super::error::FleetError;
use super::format::{self, Override, Report, Sum};
use crate::breaker::state::Mode;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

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
    pub(super) overrides: Vec<(String, Override)>,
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
    pub(super) fn sum(&self, sum: Sum, breaker: &str) -> Option<u64> {
        String::from_utf8_lossy(self.sums.get(sum.field(breaker).as_bytes())?).parse().ok()
    }
}

pub(super) struct Store {
    client: Client,
    prefix: String,
    /// Dropped after any error: a server that has become a replica, or hangs, keeps it open.
    connection: Option<MultiplexedConnection>,
}

impl Store {
    pub(super) fn new(client: Client, fleet: &str) -> Self {
        Self { client, prefix: format::prefix(fleet), connection: None }
    }

    pub(super) async fn report(
        &mut self,
        member: &str,
        report: &Report,
        sums: &[(String, u64)],
    ) -> Result<Answer, FleetError> {
        let report =
            serde_json::to_string(report).map_err(|error| FleetError(error.to_string()))?;
        let (now_ms, is_first, was_present, present, sums, modes) =
            self.run("report", (member, report, sums)).await?;
        let attendance = match (is_first, was_present) {
            (false, _) => Attendance::Early,
            (true, false) => Attendance::Absent,
            (true, true) => Attendance::Present,
        };
        Ok(Answer { now_ms, attendance, present, sums, overrides: readable(modes).collect() })
    }

    pub(super) async fn set_mode(
        &mut self,
        breaker: &str,
        mode: Mode,
        lasting: Duration,
    ) -> Result<(), FleetError> {
        let is_set =
            self.run("set-mode", (breaker, mode.to_string(), lasting.as_millis() as u64)).await?;
        if is_set {
            Ok(())
        } else {
            Err(FleetError("the fleet already has modes for 1,000 breakers".into()))
        }
    }

    /// Of a member that is there twice, the later report is the newer.
    pub(super) async fn reports(&mut self) -> Result<Vec<(String, Report)>, FleetError> {
        let (last, current) = self.run("reports", Vec::<String>::new()).await?;
        Ok(readable(last).chain(readable(current)).collect())
    }

    async fn run<T: FromRedisValue>(
        &mut self,
        action: &str,
        arguments: impl ToRedisArgs,
    ) -> Result<T, FleetError> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let timeouts = AsyncConnectionConfig::new()
                    .set_connection_timeout(Some(CONNECT_TIMEOUT))
                    .set_response_timeout(Some(ANSWER_TIMEOUT));
                let connecting =
                    self.client.get_multiplexed_async_connection_with_config(&timeouts);
                connecting.await.map_err(FleetError::from_redis)?
            }
        };
        let mut script = SCRIPT.key(format!("{}modes", self.prefix));
        script.arg(action).arg(&self.prefix).arg(arguments);
        let answer = script.invoke_async(&mut connection).await.map_err(FleetError::from_redis)?;
        self.connection = Some(connection);
        Ok(answer)
    }
}

fn readable<T: serde::de::DeserializeOwned>(hash: Hash) -> impl Iterator<Item = (String, T)> {
    hash.into_iter().filter_map(|(name, value)| {
        String::from_utf8(name).ok().zip(serde_json::from_slice(&value).ok())
    })
}
