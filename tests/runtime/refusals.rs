//! What the log says of refusals.

use crate::prelude::*;

fn fields(logs: &Logs) -> Vec<String> {
    let lines = logs.with("WARN resilient: refused calls breaker=\"db\" ");
    Vec::from_iter(lines.iter().map(|line| line.split_once("\"db\" ").unwrap().1.to_owned()))
}

#[tokio::test(start_paused = true)]
async fn one_line_in_thirty_seconds_counts_those_of_every_key_and_none_is_left_out() {
    let (logs, breaker) = (Logs::capture(), owned(BreakerConfig::new()));
    breaker.set_mode(Mode::ForcedOpen);
    for second in 0..40 {
        breaker.for_key(second).try_acquire().unwrap_err();
        sleep(secs(1)).await;
    }
    breaker.set_mode(Mode::Automatic);
    for _ in 0..90 {
        feed(&breaker, "S");
        sleep(secs(1)).await;
    }
    assert_eq!(fields(&logs), [1, 30, 9].map(|n| format!("refused={n} limit=\"forced-open\"")));
}

#[tokio::test(start_paused = true)]
async fn it_names_the_limit() {
    let new = BreakerConfig::new;
    for (config, earlier, limit) in [
        (new().consecutive_failures(1), "F", "open"),
        (new().max_concurrent(1), "", "max_concurrent"),
        (new().max_rate(1, secs(9)), "", "max_rate"),
        (new().max_cost(1, secs(9)), "", "quota"),
    ] {
        let (logs, breaker) = (Logs::capture(), owned(config));
        feed(&breaker, earlier);
        let _permits = [breaker.try_acquire(), breaker.try_acquire()];
        assert_eq!(fields(&logs), [format!("refused=1 limit=\"{limit}\"")]);
    }
}
