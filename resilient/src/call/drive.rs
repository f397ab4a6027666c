//! The loop that the macro writes, for callers that have a closure.

use std::pin::pin;

use super::decide::Seen;
use super::settle::Step;
use super::{Call, Output};
use crate::outcome::verdict::Verdict;
use crate::retry::hedge::Hedge;

impl Call<'_> {
    /// `body` runs inside each attempt, where it sees the deadline. `settle` is `Call::settle_as`,
    /// or something that ends in it or in `Call::settle_as_last`.
    pub(crate) async fn drive<T, E, F: Future<Output = Result<T, E>>>(
        &mut self,
        hedge: Option<Hedge>,
        mut body: impl FnMut() -> F,
        classify: impl Fn(&Result<T, E>) -> Verdict,
        settle: impl Fn(&mut Self, Output<T, E>, Seen) -> Step<T, E>,
    ) -> Output<T, E> {
        while self.next_attempt().await {
            let step = if let Some(hedge) = hedge {
                Box::pin(self.race(hedge, &mut body, &classify, &settle)).await
            } else {
                let output = self.run(pin!(Some(async { body().await }))).await;
                let seen = Seen::of(&output, &classify);
                settle(self, output, seen)
            };
            if let Step::Done(output) = step {
                return output;
            }
        }
        None
    }
}
