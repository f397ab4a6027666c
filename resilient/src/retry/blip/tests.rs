use super::*;

const NOW: Tick = Tick(100 * SECOND);

fn turns(blip: &mut Blip) -> usize {
    (0..9).take_while(|_| blip.take_turn(NOW).is_ok()).count()
}

#[test]
fn each_success_releases_two_of_those_that_are_still_waiting_and_otherwise_one_goes_now_and_then() {
    let mut blip = Blip::default();
    assert!(!blip.wants_successes());
    blip.join(NOW);
    (0..2).for_each(|_| blip.join(NOW.after(SECOND)));
    assert_eq!(blip.take_turn(NOW), Err(NOW.after(FIRST_GAP)));
    blip.note_success(NOW);
    assert_eq!(turns(&mut blip), 2);
    (0..2).for_each(|_| blip.leave());
    blip.note_success(NOW);
    assert_eq!((turns(&mut blip), blip.wants_successes()), (1, true));
    blip.leave();
    assert!(!blip.wants_successes());
}
