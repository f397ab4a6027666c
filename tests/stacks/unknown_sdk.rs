//! The manual's steps for a crate that has no feature.

use crate::prelude::*;

mod sdk {
    use std::collections::VecDeque;
    use std::sync::Mutex;

    #[derive(Debug, thiserror::Error)]
    #[error("{status:?}")]
    pub struct Error {
        pub status: Option<u16>,
    }

    /// Each request takes the next status. After the last, none is answered.
    pub struct Client(pub Mutex<VecDeque<u16>>);

    impl Client {
        pub fn answering(statuses: impl Into<VecDeque<u16>>) -> Self {
            Self(Mutex::new(statuses.into()))
        }

        pub async fn ticket(&self, _: u64) -> Result<String, Error> {
            match self.0.lock().unwrap().pop_front() {
                Some(200) => Ok("text".into()),
                status => Err(Error { status }),
            }
        }

        pub async fn create(&self, _: String) -> Result<(), Error> {
            self.ticket(0).await.map(drop)
        }
    }
}

mod teaching {
    use super::*;

    manual!("Teach its errors");

    #[tokio::test(start_paused = true)]
    async fn a_404_is_one_healthy_attempt_and_a_503_is_retried() {
        let _isolated = isolate();
        teach();
        let client = sdk::Client::answering([404, 503, 200]);
        ticket(&client, 1).await.unwrap_err();
        ticket(&client, 1).await.unwrap();
        let total = resilient::breaker("tickets").stats().total();
        assert_eq!((total.succeeded(), total.failed()), (2, 1));
    }
}

mod writing {
    use super::*;

    #[resilient::resilient(timeout = "1s", retries = 3, breaker = "tickets")]
    async fn reopen(client: &sdk::Client, id: u64) -> anyhow::Result<()> {
        let text = client.ticket(id).await?;
        Ok(resilient::write(client.create(text)).await?)
    }

    #[tokio::test(start_paused = true)]
    async fn the_read_is_retried_and_the_write_is_not() {
        let _isolated = isolate();
        let client = sdk::Client::answering([503, 200, 503, 200, 200]);
        reopen(&client, 1).await.unwrap_err();
        assert_eq!(client.0.lock().unwrap().len(), 2);
    }
}
