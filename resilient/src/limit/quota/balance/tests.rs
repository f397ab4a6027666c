use super::*;
use crate::limit::fixtures::{at_ms, slots};

fn reply(
    so_far: Option<Balance>,
    slot: Slot,
    left: u64,
    resets_ms: u64,
    now_ms: u64,
) -> Option<Balance> {
    Balance::after_reply(
        so_far,
        slot,
        Remaining { left, resets: at_ms(resets_ms) },
        0,
        at_ms(now_ms),
    )
}

#[test]
fn a_reply_lowers_a_balance_and_raises_it_only_after_its_reset() {
    let [first, second] = slots();
    let known = reply(None, first, 40, 8_000, 0);
    for (left, resets_ms, now_ms, then) in [
        (30, 9_000, 0, (30, 9_000)),
        (40, 9_000, 0, (40, 9_000)),
        (50, 9_000, 7_999, (40, 8_000)),
        (50, 9_000, 8_000, (50, 9_000)),
        (0, 1_000, 1_000, (40, 8_000)),
    ] {
        let it = reply(known, second, left, resets_ms, now_ms).unwrap();
        assert_eq!((it.left, it.resets), (then.0, at_ms(then.1)), "{left} at {now_ms}");
    }
    assert!(reply(None, first, 0, 1_000, 1_000).is_none());
    assert_eq!([7_999, 8_000].map(|ms| known.unwrap().is_at_rest(at_ms(ms))), [false, true]);
}

#[test]
fn after_a_reset_a_quarter_may_go_once_until_a_reply_to_one_of_those_says_more() {
    let [old, older_still_running, new, newer] = slots();
    let known = reply(reply(None, old, 8, 8_000, 0), old, 40, 12_000, 0).unwrap();
    assert_eq!(known.take(old, 3, at_ms(7_999)).unwrap().left, 5);
    let guess = known.take(new, 1, at_ms(8_000)).unwrap();
    assert_eq!(
        [9, 10].map(|cost| guess.room_at(cost, at_ms(8_000))),
        [at_ms(8_000), at_ms(11_000)]
    );
    let left_after = |slot| reply(Some(guess), slot, 30, 20_000, 8_000).unwrap().left;
    assert_eq!([older_still_running, new, newer].map(left_after), [9, 30, 30]);
    assert!(guess.take(newer, 1, at_ms(11_000)).is_none());
}

#[test]
fn only_an_attempt_that_the_reply_did_not_count_corrects_it() {
    let [before, replied, after] = slots();
    let corrected = |slot| {
        let mut balance = reply(None, replied, 40, 8_000, 0).unwrap();
        balance.correct(slot, 15);
        balance.left
    };
    assert_eq!([before, replied, after].map(corrected), [40, 40, 25]);
}
