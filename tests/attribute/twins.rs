//! Each function here is written once, and compiled both with the attribute and without.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use crate::prelude::*;

thread_local!(static DROPPED: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) });

/// Logs its drop. Its clones don't, so that the originals can be compared.
struct Noisy(&'static str);

impl Clone for Noisy {
    fn clone(&self) -> Self {
        Self("")
    }
}

impl Drop for Noisy {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            DROPPED.with_borrow_mut(|dropped| dropped.push(self.0));
        }
    }
}

macro_rules! twins {
    ($($module:ident: $(#[$attr:meta])*;)*) => {$(
        mod $module {
            use super::*;

            #[derive(Clone)]
            struct Pair(Noisy, #[expect(dead_code)] Noisy);

            #[derive(Clone)]
            struct Owner(Noisy, Cell<u8>);

            impl Owner {
                $(#[$attr])*
                async fn drops(self, a: Noisy, _: Noisy, Pair(_b, _): Pair, (c, _d): (Noisy, Noisy), _e: Noisy) -> io::Result<u8> {
                    let _local = Noisy("local");
                    yield_now().await;
                    let _ = (&a, &c, &self.0);
                    Ok(self.1.get())
                }

                // `Owner` is `Send` but not `Sync`, and the result is neither.
                $(#[$attr])*
                async fn only_reads(&mut self, cell: Cell<u8>) -> io::Result<Rc<u8>> {
                    yield_now().await;
                    Ok(Rc::new(self.1.get() + cell.get()))
                }
            }

            #[async_trait::async_trait]
            trait Boxed {
                async fn boxed(self, a: Noisy, b: Noisy, pair: (Noisy, Noisy), e: Noisy) -> io::Result<u8>;
            }

            #[async_trait::async_trait]
            impl Boxed for Owner {
                $(#[$attr])*
                async fn boxed(self, _a: Noisy, _: Noisy, (_c, _d): (Noisy, Noisy), _e: Noisy) -> io::Result<u8> {
                    let _local = Noisy("local");
                    yield_now().await;
                    Ok(self.1.get())
                }
            }

            pub async fn observe() -> (Vec<u8>, Vec<&'static str>) {
                let owner = || Owner(Noisy("self"), Cell::new(1));
                let pair = || (Noisy("c"), Noisy("d"));
                let drops = || owner().drops(Noisy("a"), Noisy("_"), Pair(Noisy("b"), Noisy("b._")), pair(), Noisy("e"));
                let mut values = vec![send(drops()).await.unwrap()];
                drop(started(drops()).await);
                drop(drops());
                values.push(*send(owner().only_reads(Cell::new(2))).await.unwrap());
                values.push(owner().boxed(Noisy("a"), Noisy("_"), pair(), Noisy("e")).await.unwrap());
                (values, DROPPED.take())
            }
        }
    )*};
}

twins! {
    plain: ;
    limited: #[resilient(timeout = "1s", breaker = "twins")];
    retried: #[resilient(timeout = "1s", retries = 3)];
    with_fallback: #[resilient(timeout = "1s")] #[fallback(|_| Err(io::Error::other("")), on = timeout)] #[fallback(async { todo!() })];
}

#[tokio::test(start_paused = true)]
async fn values_drop_order_and_send_match_the_plain_function() {
    let plain = plain::observe().await;
    assert_eq!((&plain.0[..], &plain.1[..3]), (&[1, 3, 1][..], &["local", "e", "d"][..]));
    assert_eq!(limited::observe().await, plain);
    assert_eq!(retried::observe().await, plain);
    assert_eq!(with_fallback::observe().await, plain);
}
