//! The loop that the macro writes, for callers that have a closure.

use std::pin::pin;

use super::decide::Seen;
use super::extras::Extras;
use super::keep::Keep;
use super::settle::Step;
use super::{Call, Output};
use crate::outcome::verdict::Verdict;

impl Call<'_> {
    /// `body` runs inside each attempt, where it sees the deadline. `settle` is `Call::settle_as`,
    /// or something that ends in it or in `Call::settle_as_last`.
    pub(crate) async fn drive<T, E, F: Future<Output = Result<T, E>>>(
        &mut self,
        mut extras: Extras<'_>,
        mut kept: impl Keep<T, E>,
        mut body: impl FnMut() -> F,
        classify: impl Fn(&Result<T, E>) -> Verdict,
        describe: impl Fn(&Result<T, E>) -> Option<String>,
        settle: impl Fn(&mut Self, Output<T, E>, Seen) -> Step<T, E>,
    ) -> Output<T, E> {
        self.may_wait(&kept);
        while extras.next_attempt(self, &mut kept).await {
            let step = if let Some(hedge) = extras.hedge {
                Box::pin(self.race(hedge, &mut body, &classify, &describe, &settle, |cx| {
                    extras.is_too_late(cx)
                }))
                .await
            } else {
                let output = self.run(pin!(Some(async { body().await }))).await;
                let seen = self.see(&output, &classify, &describe);
                settle(self, output, seen)
            };
            if let Some(output) = extras.after(self, step, &mut kept, &classify) {
                return output;
            }
        }
        self.last_result_or_stop(kept.take())
    }
}
