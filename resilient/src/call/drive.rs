//! The loop that the macro writes, for callers that have a closure.

use std::pin::pin;

use super::decide::Seen;
use super::keep::Keep;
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
        mut kept: impl Keep<T, E>,
        mut body: impl FnMut() -> F,
        classify: impl Fn(&Result<T, E>) -> Verdict,
        settle: impl Fn(&mut Self, Output<T, E>, Seen) -> Step<T, E>,
    ) -> Output<T, E> {
        self.may_wait(&kept);
        while self.next_attempt().await {
            drop(kept.take());
            let step = if let Some(hedge) = hedge {
                Box::pin(self.race(hedge, &mut body, &classify, &settle, |_| false)).await
            } else {
                let output = self.run(pin!(Some(async { body().await }))).await;
                let seen = Seen::of(&output, &classify);
                settle(self, output, seen)
            };
            match step {
                Step::Done(output) => return output,
                Step::Retry(output) if self.is_held() => kept.put(output),
                Step::Retry(_) => {}
            }
        }
        self.last_result(kept.take())
    }
}
