use super::*;

fn pace(low: f64) -> Pace {
    Pace { low, mean: low, calm_mean: low }
}

/// Each round is its latency, its load and its scale. Gives the new pace after the last.
fn new_pace(rounds: &[(f64, f64, f64)]) -> Option<f64> {
    let next = |so_far, &(low, load, scale)| Some(Descent::after(so_far, pace(low), load, scale));
    rounds.iter().fold(None, next)?.new_pace(rounds.last()?.1).map(|pace| pace.low)
}

#[test]
fn the_pace_is_new_if_half_the_load_is_no_quicker() {
    assert_eq!(new_pace(&[(4.0, 20.0, 0.9), (5.0, 10.0, 0.9)]), Some(4.5));
    assert_eq!(new_pace(&[(4.0, 20.0, 0.9), (5.0, 11.0, 0.9)]), None);
    assert_eq!(new_pace(&[(4.0, 20.0, 0.9), (2.0, 10.0, 0.9)]), None);
}

#[test]
fn it_is_new_too_if_the_load_can_go_no_lower_or_after_many_deep_cuts() {
    let level = [(4.0, 2.0, 0.9); 3];
    assert_eq!(
        [new_pace(&level[..2]), new_pace(&level), new_pace(&[(4.0, 2.5, 0.9); 3])],
        [None, Some(4.0), None]
    );
    assert_eq!([7, 8].map(|cuts| new_pace(&vec![(4.0, 9.0, 0.5); cuts])), [None, Some(4.0)]);
    let wandering = |count, load, scale| {
        new_pace(&Vec::from_iter(
            [1.0, 4.0].into_iter().cycle().take(count).map(|low| (low, load, scale)),
        ))
        .is_some()
    };
    assert_eq!(
        [wandering(2, 2.0, 0.5), wandering(3, 2.0, 0.5), wandering(3, 2.0, 0.6)],
        [false, true, false]
    );
    assert_eq!([wandering(7, 9.0, 0.5), wandering(8, 9.0, 0.5)], [false, true]);
}

#[test]
fn it_is_cured_by_clearly_quicker_answers() {
    let descent = Descent::after(None, pace(4.0), 9.0, 0.5);
    assert_eq!([3.3, 3.5].map(|low| descent.is_cured(pace(low))), [true, false]);
}
