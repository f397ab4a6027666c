//! The loop that the macro writes, for callers that have a closure.

use std::pin::pin;

use super::admit::Admitted;
use super::settle::Step;
use super::{Call, Output};
use crate::outcome::verdict::Verdict;
use crate::retry::hedge::Hedge;

impl Call<'_> {
    /// `body` runs inside each attempt, where it sees the deadline.
    pub(crate) async fn drive<T, E, F: Future<Output = Result<T, E>>>(
        &mut self,
        hedge: Option<Hedge>,
        mut body: impl FnMut() -> F,
        classify: impl Fn(&Result<T, E>) -> Verdict,
    ) -> Output<T, E> {
        loop {
            let mut attempt = self.attempt();
            if self.admit(&mut attempt).await == Admitted::No {
                return None;
            }
            let step = if let Some(hedge) = hedge {
                Box::pin(self.hedged(attempt, hedge, &mut body, &classify)).await
            } else {
                let output = attempt.run(pin!(Some(async { body().await }))).await;
                self.settle(&mut attempt, output, &classify)
            };
            if let Step::Done(output) = step {
                return output;
            }
        }
    }
}
