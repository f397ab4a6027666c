use super::*;
use crate::base::time::MILLISECOND;
use crate::limit::fixtures::{at_ms, slots};

/// Of a limit of 100.
fn reply(
    balance: &mut Balance,
    slot: Slot,
    refill: Refill,
    left: u64,
    [sent_ms, now_ms, resets_ms]: [u64; 3],
) {
    let said =
        Remaining { left, limit: Some(100), lasts: (resets_ms - now_ms) * MILLISECOND, refill };
    let reply =
        Reply { said, slot, sent: at_ms(sent_ms), cost: 1, draw: Draw::default(), taken_since: 0 };
    balance.note_reply(reply, at_ms(now_ms));
}

#[test]
fn a_reply_raises_a_balance_only_if_its_request_was_sent_after_the_last_one_came() {
    let [first, second] = slots();
    for (left, sent_ms, then) in [(30, 0, 30), (50, 0, 40), (50, 10, 50)] {
        let mut balance = Balance::default();
        reply(&mut balance, first, Refill::AtReset, 40, [0, 10, 8_000]);
        reply(&mut balance, second, Refill::AtReset, left, [sent_ms, 20, 8_000]);
        let room = [then, then + 1].map(|cost| balance.room_at(cost, at_ms(20)));
        assert_eq!(room, [at_ms(20), at_ms(8_000)], "{left}, sent at {sent_ms}");
    }
}

#[test]
fn a_bucket_refills_in_step_with_time_until_a_throttle_disproves_that() {
    let ([first, second], mut balance) = (slots(), Balance::default());
    reply(&mut balance, first, Refill::Evenly, 0, [0, 0, 10_000]);
    assert_eq!(balance.room_at(20, at_ms(0)).since(at_ms(0)).div_ceil(MILLISECOND), 2_000);
    let draw = balance.take(second, 20, at_ms(2_001));
    balance.note_throttle(draw, 0, at_ms(2_001));
    assert_eq!(balance.room_at(20, at_ms(2_001)), at_ms(10_000));
    assert_eq!([9_999, 10_000].map(|ms| balance.is_at_rest(at_ms(ms))), [false, true]);
}

#[test]
fn only_an_attempt_that_the_reply_did_not_count_corrects_it() {
    let [before, replied, after] = slots();
    let has_room_for_26 = |slot| {
        let mut balance = Balance::default();
        reply(&mut balance, replied, Refill::AtReset, 40, [0, 0, 8_000]);
        balance.correct(slot, Draw::default(), 15, at_ms(0));
        balance.room_at(26, at_ms(0)) == at_ms(0)
    };
    assert_eq!([before, replied, after].map(has_room_for_26), [true, true, false]);
}
