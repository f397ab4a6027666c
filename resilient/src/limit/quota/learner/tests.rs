use super::*;
use crate::limit::fixtures::{assert_near, at_ms};
use crate::limit::slots::Slots;

/// A learner, and a clock in milliseconds.
#[derive(Default)]
struct Client {
    learner: Learner,
    slots: Slots,
    now_ms: u64,
}

impl Client {
    /// It has sent 50 attempts a second, of cost 2, for 4 s, and the last was throttled.
    fn throttled() -> Self {
        let mut client = Self::default();
        (0..200).for_each(|_| client.succeed(20, false));
        assert_eq!(client.throttle(0), 0);
        client
    }

    fn send(&mut self, after_ms: u64, has_waited: bool) -> Slot {
        self.now_ms += after_ms;
        let slot = self.slots.take();
        self.learner.take(slot, 2, at_ms(self.now_ms - u64::from(has_waited)), at_ms(self.now_ms));
        slot
    }

    fn succeed(&mut self, after_ms: u64, has_waited: bool) {
        let slot = self.send(after_ms, has_waited);
        self.learner.note_success(slot, 2, has_waited, at_ms(self.now_ms));
    }

    /// Gives the pause.
    fn throttle(&mut self, after_ms: u64) -> u64 {
        let slot = self.send(after_ms, false);
        self.learner.note_throttle(slot, 2.0, at_ms(self.now_ms)) / MILLISECOND
    }

    fn rate(&self) -> Option<f64> {
        self.learner.pacer(at_ms(self.now_ms)).map(Pacer::per_second)
    }

    fn share_of(&self, before: f64) -> f64 {
        self.rate().unwrap() / before
    }
}

#[test]
fn the_first_rate_is_a_little_under_what_was_sent_lately() {
    assert_near(Client::throttled().rate().unwrap(), 0.85 * 202.0 / 1.98);
    let mut after_a_burst = Client::default();
    (0..900).for_each(|_| after_a_burst.succeed(1, false));
    (0..40).for_each(|_| after_a_burst.succeed(500, false));
    after_a_burst.throttle(500);
    assert!((3.4..4.0).contains(&after_a_burst.rate().unwrap()));
}

#[test]
fn it_is_never_under_one_usual_attempt_in_a_minute() {
    let mut client = Client::default();
    client.send(0, false);
    let slot = client.send(100_000, false);
    client.learner.note_throttle(slot, 30.0, at_ms(client.now_ms));
    assert_near(client.rate().unwrap(), 0.85 * 0.5);
}

#[test]
fn it_climbs_along_a_cubic_only_while_it_holds_calls_back() {
    let mut client = Client::throttled();
    let ceiling = client.rate().unwrap() / CUT;
    (0..99).for_each(|_| client.succeed(20, false));
    assert_near(client.share_of(ceiling), CUT);
    for (seconds, share) in [(5.0, 0.980), (5.0, 1.0), (10.0, 1.176)] {
        let mut left: f64 = seconds;
        while left > 0.0 {
            left -= 2.0 / client.rate().unwrap();
            client.succeed(20, true);
        }
        assert!((client.share_of(ceiling) - share).abs() < 0.002, "{}", client.share_of(ceiling));
    }
}

#[test]
fn a_slow_rate_that_was_throttled_twice_takes_fifty_successes_to_climb_back() {
    let mut client = Client::default();
    client.throttle(0);
    client.succeed(1_000, true);
    client.throttle(1_000);
    let ceiling = client.rate().unwrap() / CUT;
    (0..25).for_each(|_| client.succeed(1_000, true));
    assert_near(client.rate().unwrap(), ceiling * 0.980);
}

#[test]
fn only_a_throttle_after_a_success_cuts_it_again_and_the_others_pause_for_longer_and_longer() {
    let mut client = Client::default();
    let [early, late, last] = [(); 3].map(|()| client.send(0, false));
    let pauses = [early, last].map(|slot| client.learner.note_throttle(slot, 2.0, at_ms(0)));
    let first = client.rate().unwrap();
    [late, last].into_iter().for_each(|slot| client.learner.note_success(slot, 2, true, at_ms(0)));
    assert_eq!((pauses, [(); 4].map(|()| client.throttle(1))), ([0; 2], [125, 250, 500, 1_000]));
    let (running, newest) = (client.send(0, false), client.send(0, false));
    let pauses =
        [running, newest].map(|slot| client.learner.note_throttle(slot, 2.0, at_ms(client.now_ms)));
    assert_eq!((pauses, client.share_of(first)), ([2_000 * MILLISECOND, 0], 1.0));

    let mut client = Client::throttled();
    let first = client.rate().unwrap();
    client.succeed(20, false);
    assert_eq!(client.throttle(20), 0);
    assert_near(client.share_of(first), CUT);
    // A rate that is far above what is sent would take many cuts to matter.
    (0..40).for_each(|_| client.succeed(500, false));
    client.throttle(500);
    assert!((6.8..8.0).contains(&client.rate().unwrap()), "{:?}", client.rate());
}

#[test]
fn after_a_long_block_the_rate_is_the_mean_over_the_whole_window() {
    for (blocked_ms, expected) in [(3_996, 0.85 * 402.0 / 19.964), (30_000, 0.85 * 202.0 / 1.98)] {
        let mut client = Client::throttled();
        (0..4).for_each(|_| _ = client.throttle(blocked_ms));
        client.succeed(0, false);
        assert_near(client.rate().unwrap(), expected);
        assert_eq!(client.learner.learnt.unwrap().climb_seconds, LONG_CLIMB_SECONDS);
    }
}

#[test]
fn a_correction_is_paid_for_within_a_minute_and_a_rate_that_holds_nobody_back_is_forgotten() {
    let mut client = Client::throttled();
    let now = at_ms(client.now_ms);
    let mut turn_after = |change| {
        client.learner.correct(change, now);
        client.learner.pacer(now).unwrap().turn(0.0, now).since(now) / SECOND
    };
    assert_eq!([turn_after(900), turn_after(-450), turn_after(1 << 40)], [10, 5, 60]);

    client.succeed(100_000, true);
    client.succeed(119_999, false);
    assert!(client.rate().is_some());
    client.now_ms += 1;
    assert_eq!(client.rate(), None);
}
