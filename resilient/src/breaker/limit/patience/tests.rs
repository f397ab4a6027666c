use super::super::fixtures::at_ms;
use super::*;
use crate::base::time::MILLISECOND;

fn recent(latencies: &[Nanos]) -> Recent {
    let mut recent = Recent::default();
    latencies.iter().for_each(|ran| recent.add(*ran, at_ms(0)));
    recent
}

#[test]
fn an_attempt_needs_more_time_the_more_that_latency_varies_but_seldom_over_half() {
    assert_eq!(recent(&[800]).needed_of(SECOND), 1_200);
    let uneven = recent(&[800, 1_440, 1_520]);
    assert_eq!((uneven.mean, uneven.deviation), (960, 150));
    assert_eq!([SECOND, 3_000, 1_000].map(|time| uneven.needed_of(time)), [2_040, 1_500, 1_200]);
}

#[test]
fn latency_is_forgotten_after_a_minute_or_four_times_itself() {
    for (latency, kept_ms) in [(SECOND, 60_000), (20 * SECOND, 80_000)] {
        let mut recent = recent(&[latency]);
        let means = [kept_ms, kept_ms + 1].map(|ms| {
            recent.forget_if_old(at_ms(ms));
            recent.mean
        });
        assert_eq!(means, [latency, 0]);
    }
}

/// Calls arrive evenly through these seconds, at a limit that serves 50 a second.
fn arrive(futility: &mut Futility, calls_a_second: u64, seconds: std::ops::Range<u64>) {
    for call in seconds.start * calls_a_second..seconds.end * calls_a_second {
        futility.note_arrival(10, 200 * MILLISECOND, SECOND, at_ms(call * 1_000 / calls_a_second));
    }
}

#[test]
fn an_overload_lasts_once_calls_have_outrun_the_limit_for_three_periods() {
    for (calls_a_second, seconds, is_lasting) in [(50, 3, true), (50, 2, false), (40, 9, false)] {
        let mut futility = Futility::default();
        arrive(&mut futility, calls_a_second, 0..seconds);
        assert_eq!(futility.is_lasting(), is_lasting, "{calls_a_second} {seconds}");
    }
}

#[test]
fn waiting_is_futile_once_a_tenth_is_in_vain_under_an_overrun_and_until_that_has_long_ended() {
    let after = |calls_a_second, in_vain_one_in| {
        let mut futility = Futility::default();
        arrive(&mut futility, calls_a_second, 0..1);
        for wait in 0..200 {
            if wait % in_vain_one_in == 0 {
                futility.note_in_vain(Priority::Normal)
            } else {
                futility.note_answered()
            }
        }
        futility
    };
    let holds = |it: &Futility| {
        [Priority::Low, Priority::Normal, Priority::High].map(|each| it.holds_for(each))
    };
    assert_eq!([after(100, 12), after(10, 1)].map(|it| holds(&it)), [[false; 3]; 2]);
    let mut futility = after(100, 8);
    arrive(&mut futility, 10, 1..4);
    assert_eq!(holds(&futility), [true, true, false]);
    arrive(&mut futility, 10, 4..5);
    assert_eq!(holds(&futility), [false; 3]);
}

#[test]
fn arrivals_are_counted_over_half_a_second_or_four_of_the_latencies_that_the_limit_aims_for() {
    for (latency_ms, target_ms, lasting_at) in
        [(10, 10, 1_500), (900, 200, 2_400), (300, 900, 3_600)]
    {
        let mut futility = Futility::default();
        let is_lasting = |ms: &u64| {
            futility.note_arrival(1, latency_ms * MILLISECOND, target_ms * MILLISECOND, at_ms(*ms));
            futility.is_lasting()
        };
        assert_eq!((0..9_999).find(is_lasting), Some(lasting_at));
    }
}
