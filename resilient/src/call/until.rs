//! `retry_until`: a future that ends a call's waits.

use std::pin::Pin;
use std::task::Context;

use pin_project_lite::pin_project;

pin_project! {
    #[doc(hidden)]
    pub struct Until<F> {
        // `None` once it has completed.
        #[pin]
        future: Option<F>,
    }
}

impl<F: Future> Until<F> {
    pub fn new(future: impl IntoFuture<IntoFuture = F>) -> Self {
        Self { future: Some(future.into_future()) }
    }

    /// As far as `has_come` has seen.
    pub fn has_fired(&self) -> bool {
        self.future.is_none()
    }

    pub fn has_come(self: Pin<&mut Self>, cx: &mut Context<'_>) -> bool {
        let mut future = self.project().future;
        if future.as_mut().as_pin_mut().is_some_and(|future| future.poll(cx).is_ready()) {
            future.set(None);
        }
        future.is_none()
    }
}
