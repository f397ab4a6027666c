//! The loop that the macro writes, for callers that have a closure, with the keys that are not in a plan.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use super::judge::Seen;
use super::keep::Keep;
use super::until::Until;
use super::{Call, Output};
use crate::outcome::call::CallOutcome;
use crate::outcome::cause::Cause;
use crate::outcome::error::{Refusal, Stop};
use crate::outcome::verdict::Verdict;
use crate::retry::hedge::Hedge;

type OnRetry = dyn Fn(Cause<Verdict, Verdict>, Duration) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub(crate) on_retry: Option<Arc<OnRetry>>,
    pub(crate) retry_until: Option<Arc<dyn Fn() -> Signal + Send + Sync>>,
}

// They are only ever called, so a panic in one leaves nothing of ours half done.
impl UnwindSafe for Hooks {}
impl RefUnwindSafe for Hooks {}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").finish_non_exhaustive()
    }
}

/// The lock is never contended. It keeps a call's future `Sync`.
pub(crate) struct Signal(pub(crate) Mutex<Pin<Box<dyn Future<Output = ()> + Send>>>);

impl Future for Signal {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.get_mut().0.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().poll(cx)
    }
}

/// For one call.
pub(crate) struct Extras<'a> {
    pub(crate) hedge: Option<Hedge>,
    on_retry: Option<&'a OnRetry>,
    until: Option<Until<Signal>>,
    /// What `on_retry` will be shown, if the retry that is held goes ahead.
    held: Option<Box<Cause<Verdict, Verdict>>>,
}

impl<'a> Extras<'a> {
    pub(crate) fn new(hedge: Option<Hedge>, hooks: &'a Hooks) -> Self {
        let until = hooks.retry_until.as_ref().map(|make| Until::new(make()));
        Self { hedge, on_retry: hooks.on_retry.as_deref(), until, held: None }
    }

    pub(super) fn is_too_late(&mut self, cx: &mut Context<'_>) -> bool {
        self.until.as_mut().is_some_and(|until| Pin::new(until).has_come(cx))
    }

    pub(super) async fn next_attempt<T, E>(
        &mut self,
        call: &mut Call<'_>,
        kept: &mut impl Keep<T, E>,
    ) -> bool {
        let has_begun = match &mut self.until {
            None => call.next_attempt().await,
            Some(until) => call.next_attempt_until(Pin::new(until)).await,
        };
        if has_begun {
            kept.take();
            if let Some((on_retry, cause)) = self.on_retry.zip(self.held.take()) {
                on_retry(*cause, Duration::ZERO);
            }
        }
        has_begun
    }

    /// For the result of an attempt that another may follow.
    pub(super) fn before_retry<T, E>(
        &mut self,
        call: &Call<'_>,
        output: Output<T, E>,
        kept: &mut impl Keep<T, E>,
        classify: impl Fn(&Result<T, E>) -> Verdict,
    ) {
        if let Some(on_retry) = self.on_retry {
            let verdicts = output
                .as_ref()
                .map(|it| if it.is_ok() { Ok(classify(it)) } else { Err(classify(it)) });
            if call.is_held() {
                self.held = Some(Box::new(call.cause(verdicts)));
            } else {
                on_retry(call.cause(verdicts), call.coming_retry(&output).1);
            }
        }
        if call.is_held() || self.until.is_some() {
            kept.put(output);
        }
    }
}

impl Call<'_> {
    /// `body` runs inside each attempt, where it sees the deadline. `settle` is `Call::settle_as`,
    /// or something that ends in it or in `Call::settle_as_last`.
    pub(crate) async fn drive<T, E, F: Future<Output = Result<T, E>>, K: Keep<T, E>>(
        &mut self,
        mut extras: Extras<'_>,
        mut kept: K,
        mut body: impl FnMut() -> F,
        classify: impl Fn(&Result<T, E>) -> Verdict,
        describe: impl Fn(&Result<T, E>) -> Option<String>,
        settle: impl Fn(&mut Self, &mut Output<T, E>, Seen) -> bool,
    ) -> Output<T, E> {
        self.may_wait(K::CAN_KEEP);
        while extras.next_attempt(self, &mut kept).await {
            let (output, will_retry) = if let Some(hedge) = extras.hedge {
                Box::pin(self.race(hedge, &mut body, &classify, &describe, &settle, |cx| {
                    extras.is_too_late(cx)
                }))
                .await
            } else {
                let mut output = self.run(pin!(Some(async { body().await }))).await;
                let seen = self.see(&output, &classify, &describe);
                let will_retry = settle(self, &mut output, seen);
                (output, will_retry)
            };
            if !will_retry {
                return output;
            }
            extras.before_retry(self, output, &mut kept, &classify);
        }
        self.last_result_or_stop(kept.take())
    }

    /// Like `last_result`, for a caller that may have been unable to keep one when `retry_until` fired.
    fn last_result_or_stop<T, E>(&mut self, kept: Option<Output<T, E>>) -> Output<T, E> {
        if kept.is_none() && !matches!(self.outcome, CallOutcome::Stopped(_)) {
            self.outcome = CallOutcome::Stopped(Stop::Refused(Refusal::StoppedWaiting));
        }
        self.last_result(kept)
    }
}
