//! Polling and dropping a future in tokio's context.

use crate::hosted::{self, Hosted};
use gmp_core::intercept::in_test::on_tokios_clock;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{block_in_place, unconstrained};

pin_project_lite::pin_project! {
    /// A future that is polled and dropped in the context of a hosted runtime. Its first poll starts that.
    #[derive(Debug)]
    pub struct Inside<F> {
        #[pin]
        future: Option<F>,
        hosted: Option<Arc<Hosted>>,
    }

    impl<F> PinnedDrop for Inside<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            let _inside = this.hosted.as_deref().and_then(Hosted::enter_if_started);
            this.future.set(None);
        }
    }
}

impl<F> Inside<F> {
    /// With no runtime, it is just `future`.
    pub fn new(hosted: Option<Arc<Hosted>>, future: F) -> Self {
        Self { future: Some(future), hosted }
    }
}

impl<F: Future> Future for Inside<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let future = this.future.as_pin_mut().expect("only its drop takes the future");
        match this.hosted {
            Some(hosted) => on_tokios_clock(|| poll_inside(Some(hosted), future, cx)),
            None => future.poll(cx),
        }
    }
}

fn poll_inside<F: Future>(
    hosted: Option<&Arc<Hosted>>,
    future: Pin<&mut F>,
    cx: &mut Context<'_>,
) -> Poll<F::Output> {
    if hosted.is_some_and(|hosted| hosted.is_ending_with_caller()) {
        return Poll::Pending;
    }
    let _inside = hosted.and_then(Hosted::enter);
    future.poll(cx)
}

/// `gmp::block_on`, in the caller's tokio context or else in that of its runtime.
///
/// Where there is no runtime to be had, as in a forked child, the future gets no context.
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let hosted = if hosted::has_own_context() { None } else { Hosted::current().ok() };
    let _inside = hosted.as_ref().and_then(Hosted::enter);
    let wait = || {
        gmp_core::block_on(async {
            // Inside a poll of tokio's, its resources stop after 128 operations until that poll returns.
            let mut future = pin!(unconstrained(future.into_future()));
            poll_fn(|cx| poll_inside(hosted.as_ref(), future.as_mut(), cx)).await
        })
    };
    // A worker that waits hands its tasks and the reactor to another, since the future may depend on them.
    let can_hand_over = |handle: Handle| handle.runtime_flavor() == RuntimeFlavor::MultiThread;
    if hosted::is_tokio_thread() && Handle::try_current().is_ok_and(can_hand_over) {
        block_in_place(wait)
    } else {
        wait()
    }
}
