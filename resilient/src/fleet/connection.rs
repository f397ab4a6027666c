//! The connection to Redis, made when it is needed.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client};
use tokio::time::Instant;

use super::error::FleetError;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
/// Each panic is printed, so one is not repeated twice a second.
const REST_AFTER_PANIC: Duration = Duration::from_secs(10);

pub(super) struct Connector {
    client: Client,
    kept: Option<MultiplexedConnection>,
    last_panic: Option<(Instant, FleetError)>,
}

impl Connector {
    pub(super) fn new(client: Client) -> Self {
        Self { client, kept: None, last_panic: None }
    }

    /// Give it back to `keep` if it has worked. A server that hangs, or has become a replica, keeps its
    /// connections open, so one that has failed is dropped.
    pub(super) async fn take(&mut self) -> Result<MultiplexedConnection, FleetError> {
        if let Some(connection) = self.kept.take() {
            return Ok(connection);
        }
        if let Some((_, error)) =
            self.last_panic.as_ref().filter(|(at, _)| at.elapsed() < REST_AFTER_PANIC)
        {
            return Err(error.clone());
        }
        let client = self.client.clone();
        // In a task of its own, because rustls panics if it has no crypto provider.
        let connecting = tokio::spawn(async move {
            let timeouts = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(CONNECT_TIMEOUT))
                .set_response_timeout(Some(ANSWER_TIMEOUT));
            client.get_multiplexed_async_connection_with_config(&timeouts).await
        });
        let connected = connecting.await.map_err(|ended| {
            self.last_panic.insert((Instant::now(), FleetError::from_connecting(&ended))).1.clone()
        });
        connected?.map_err(FleetError::from_redis)
    }

    pub(super) fn keep(&mut self, connection: MultiplexedConnection) {
        self.kept = Some(connection);
    }
}
