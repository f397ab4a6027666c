use super::*;

/// Each round is its latency and its load.
fn shows_a_new_pace(rounds: &[(f64, f64)]) -> bool {
    let next = |so_far, &(latency, load)| Some(Descent::after(so_far, latency, load, load));
    let (_, load) = rounds[rounds.len() - 1];
    rounds.iter().fold(None, next).unwrap().shows_a_new_pace(load)
}

#[test]
fn the_pace_is_new_if_half_the_load_is_no_quicker() {
    let second = [(5.0, 10.0), (5.0, 11.0), (2.0, 10.0)];
    assert_eq!(second.map(|round| shows_a_new_pace(&[(4.0, 20.0), round])), [true, false, false]);
}

#[test]
fn it_is_new_too_if_the_load_can_go_no_lower() {
    let rounds = [(3, 2.0), (4, 2.0), (4, 2.5)];
    assert_eq!(
        rounds.map(|(count, load)| shows_a_new_pace(&vec![(4.0, load); count])),
        [false, true, false]
    );
}
