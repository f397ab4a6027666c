//! A call under `coalesce`: it waits for an equal call's run, or makes the run that others wait for.
//!
//! ```text
//! let output = if share.wait(&mut call, has_come).await { share.take() } else {
//!     let output = share.run(pin!(async { ATTEMPTS })).await;
//!     share.end(&call, &output);
//!     output
//! };
//! ```

mod running;
mod waiting;

use std::any::{Any, TypeId};
use std::future::poll_fn;
use std::hash::Hash;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use self::running::Running;
use self::waiting::Waiting;
use super::{Call, Output};
use crate::breaker::Breaker;
use crate::coalesce::ending::{Ending, Stored};
use crate::coalesce::key::{Key, Origin};
use crate::coalesce::standing::Standing;

/// How a value of one type gets from a runner to its waiters.
#[doc(hidden)]
pub struct Copier<V> {
    store: fn(&V) -> Stored,
    load: fn(&Stored) -> Option<V>,
}

impl<V: Clone + Send + Sync + 'static> Copier<V> {
    pub(crate) fn new() -> Self {
        Self { store: |it| Box::new(it.clone()), load: |it| it.downcast_ref().cloned() }
    }
}

#[doc(hidden)]
pub struct Share<T, E> {
    key: Key,
    role: Role,
    values: Copier<T>,
    /// `None` if they can't be cloned.
    errors: Option<Copier<E>>,
}

enum Role {
    /// It goes on as if there were no `coalesce`.
    Alone,
    Runner(Running),
    /// It has waited, and takes this ending.
    Served(Arc<Ending>),
    OutOfTime,
}

impl<T, E> Share<T, E> {
    /// `code` is a closure in the function. Its type differs with each choice of that function's type parameters.
    pub fn new(
        call: &Call<'_>,
        code: impl Any,
        arguments: impl Hash + Eq + Send + Sync + 'static,
        values: Copier<T>,
        errors: Option<Copier<E>>,
    ) -> Self {
        let key = Key::of((call.origin(code.type_id()), arguments));
        Self { key, role: Role::Alone, values, errors }
    }

    /// Gives `false` if the call is to make attempts itself. `has_come` says whether `retry_until` has fired.
    pub async fn wait(
        &mut self,
        call: &mut Call<'_>,
        mut has_come: impl FnMut(&mut Context<'_>) -> bool,
    ) -> bool {
        // Only an expression gets this past the compiler.
        if call.setup.plan.is_one_write() {
            return false;
        }
        let (mut waiting, mut sleep) = (Waiting::new(&self.key, call), pin!(None));
        self.role = poll_fn(|cx| match waiting.poll(call, sleep.as_mut(), cx) {
            Poll::Pending if has_come(cx) => Poll::Ready(Role::Alone),
            polled => polled,
        })
        .await;
        matches!(self.role, Role::Served(_) | Role::OutOfTime)
    }

    /// The result of a call that has waited to its end.
    pub fn take(self) -> Output<T, E> {
        let Role::Served(ending) = &self.role else { return None };
        let Ending::Finished(run) = &**ending else { return None };
        match run.result.as_ref()? {
            Ok(value) => (self.values.load)(value).map(Ok),
            Err(error) => (self.errors?.load)(error).map(Err),
        }
    }

    pub fn run<F: Future>(&mut self, mut attempts: Pin<&mut F>) -> impl Future<Output = F::Output> {
        poll_fn(move |cx| match &mut self.role {
            Role::Runner(running) => running.poll(attempts.as_mut(), cx),
            _ => attempts.as_mut().poll(cx),
        })
    }

    /// Gives the waiters what `run` came to. To drop it instead makes one of them take over.
    pub fn end(self, call: &Call<'_>, output: &Output<T, E>) {
        let Role::Runner(running) = self.role else { return };
        running.end(call, &|| match output.as_ref()? {
            Ok(value) => Some(Ok((self.values.store)(value))),
            Err(error) => Some(Err((self.errors.as_ref()?.store)(error))),
        });
    }
}

impl Call<'_> {
    fn origin(&self, code: TypeId) -> Origin {
        Origin {
            code,
            record: self.setup.function.address(),
            breaker: self.breaker.map(Breaker::id),
        }
    }

    fn standing(&self, too_old: u64) -> Standing {
        let (caller, timeout) = (self.attempt.context.caller(), self.setup.plan.timeout);
        Standing { caller, timeout, deadline: self.deadline, too_old }
    }
}
