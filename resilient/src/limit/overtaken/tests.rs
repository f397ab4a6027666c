use super::super::fixtures::{at_ms, slots};
use super::*;
use crate::base::time::SECOND;

#[test]
fn an_attempt_is_overtaken_by_two_later_answers_that_are_long_apart() {
    let (mut it, [lost, old, first, hasty, second]) = (Overtaken::default(), slots());
    it.restart(at_ms(0));
    let mut answer = |begun: &[Slot], slot, ms| {
        begun.iter().for_each(|slot| it.begin(*slot));
        it.end(slot);
        it.note_answer(slot, SECOND, at_ms(ms));
        (it.count(), it.includes_uncounted)
    };
    assert_eq!(answer(&[lost, old, first], first, 1_000), (0, true));
    assert_eq!(answer(&[hasty], hasty, 1_999), (0, true));
    assert_eq!(answer(&[], old, 2_000), (0, true));
    assert_eq!(answer(&[second], second, 2_000), (1, true));
    it.end(lost);
    it.restart(at_ms(2_000));
    assert_eq!((it.count(), it.includes_uncounted), (0, false));
}
