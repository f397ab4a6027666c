//! Fallbacks beside writes.

use resilient::{Policy, report, write};

use crate::prelude::*;

const REFUSED: Fault = Fault::Judged(Verdict::failure().retry().not_applied());

/// `None` never answers.
type Reply = Option<Result<&'static str, Fault>>;

async fn first_bank(reply: Reply) -> Result<&'static str, Fault> {
    let Some(reply) = reply else { return std::future::pending().await };
    reply
}

async fn other_bank(_: Reply) -> Result<&'static str, Fault> {
    Ok("other bank")
}

#[resilient(timeout = "1s", retries = 3, idempotent = false)]
#[fallback(other_bank)]
async fn pay(reply: Reply) -> Result<&'static str, Fault> {
    first_bank(reply).await
}

#[tokio::test(start_paused = true)]
async fn a_writes_fallback_runs_only_if_nothing_was_applied() {
    #[resilient(timeout = "1s", idempotent = idempotent)]
    #[fallback(Ok("value"))]
    async fn chosen(idempotent: bool) -> Result<&'static str, Fault> {
        first_bank(None).await
    }

    assert_eq!(stopped(pay(None).await), Some(ErrorKind::Timeout));
    assert_eq!(pay(Some(Err(DOWN))).await, Err(DOWN));
    assert_eq!(pay(Some(Err(REFUSED))).await, Ok("other bank"));
    assert_eq!(stopped(chosen(false).await), Some(ErrorKind::Timeout));
    assert_eq!(chosen(true).await, Ok("value"));
}

#[tokio::test(start_paused = true)]
async fn a_writes_fallback_is_a_write_for_its_callers() {
    let (attempts, caller) = (Attempts::default(), Policy::new().retries(3).retry_nested(true));
    let check_out = || async {
        pay(Some(Err(REFUSED))).await?;
        attempts.fail(DOWN).await
    };
    let (_, report) = report(caller.call(check_out)).await;
    assert_eq!((attempts.count(), report.may_have_written()), (1, true));
}

#[tokio::test(start_paused = true)]
async fn after_a_write_a_fallback_that_could_repeat_it_is_passed_over() {
    macro_rules! answer {
        ($reply:expr, [$($keys:tt)*], $($fallback:tt)*) => {{
            #[resilient(timeout = "1s", $($keys)*)]
            #[fallback($($fallback)*)]
            async fn pay(reply: Reply) -> Result<&'static str, Fault> {
                write(first_bank(reply)).await
            }
            pay($reply).await.ok()
        }};
    }

    recognize_faults();
    let logs = Logs::capture();
    assert_eq!(answer!(None, [], other_bank), None);
    assert_eq!(logs.with("not falling back, since a write").len(), 1);
    assert_eq!(answer!(Some(Err(DOWN)), [], other_bank(None)), None);
    assert_eq!(answer!(None, [], |_| other_bank(None)), None);
    assert_eq!(answer!(None, [], Ok(other_bank(None).await.unwrap())), None);

    assert_eq!(answer!(Some(Err(REFUSED)), [], other_bank), Some("other bank"));
    assert_eq!(answer!(None, [idempotent = true], other_bank), Some("other bank"));
    assert_eq!(answer!(None, [], other_bank, on = timeout), Some("other bank"));
    assert_eq!(answer!(None, [], Ok("pending")), Some("pending"));
    assert_eq!(answer!(None, [], Result::<_, Fault>::Ok("pending")), Some("pending"));
    assert_eq!(
        answer!(None, [], |cause| {
            drop(cause);
            Ok("pending")
        }),
        Some("pending")
    );
}

#[tokio::test(start_paused = true)]
async fn a_function_that_cannot_return_a_timeout_still_falls_back_on_one() {
    #[resilient(timeout = "1s")]
    #[fallback(async { Ok("fallback") })]
    async fn pay(reply: Reply) -> Result<&'static str, ()> {
        write(first_bank(reply)).await.map_err(drop)
    }

    assert_eq!([pay(None).await, pay(Some(Err(DOWN))).await], [Ok("fallback"), Err(())]);
}

#[tokio::test(start_paused = true)]
async fn each_way_out_of_the_compile_error_says_how_often_the_write_is_made() {
    async fn execute(rows: &Attempts, _: &str) -> Result<(), Fault> {
        rows.hang().await
    }
    macro_rules! rows {
        ([$($keys:tt)*], $($around:ident)?) => {{
            #[resilient(timeout = "1s", $($keys)*)]
            async fn add_order(rows: &Attempts) -> Result<(), Fault> {
                $($around)?(execute(rows, "INSERT INTO orders VALUES (7)")).await
            }
            let rows = Attempts::default();
            add_order(&rows).await.unwrap_err();
            rows.count()
        }};
    }

    assert_eq!(rows!([retries = 3], write), 1);
    assert_eq!(rows!([retries = 3, idempotent = false],), 1);
    assert_eq!(rows!([retries = 3, idempotent = true],), 4);
    assert_eq!(rows!([],), 1);
}
