//! A response's body that holds its request's permit.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::call::permit::Permit;

pin_project! {
    /// A body that is still being served. Its permit is [answered](Permit::answered) at the first frame, and is
    /// given back at the last.
    #[derive(Debug)]
    pub struct OpenBody<B> {
        #[pin]
        body: B,
        permit: Option<Permit>,
    }
}

impl<B> OpenBody<B> {
    /// With no permit, it only passes the body on.
    pub fn new(body: B, permit: Option<Permit>) -> Self {
        Self { body, permit }
    }

    /// The body, and the permit if it has one.
    pub fn into_parts(self) -> (B, Option<Permit>) {
        (self.body, self.permit)
    }
}

impl<B: Body> Body for OpenBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let frame = ready!(this.body.poll_frame(cx));
        this.permit.iter_mut().for_each(Permit::answered);
        this.permit.take_if(|_| !matches!(frame, Some(Ok(_))));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
