use super::*;
use crate::limit::fixtures::assert_near;

#[test]
fn the_aim_is_small_for_a_doubtful_pace_and_leaves_room_under_the_time_limit() {
    for (mean, calm_mean, time_limit, aim) in [
        (0.1, 0.1, 10.0, 0.15),
        (0.6, 0.1, 10.0, 0.25),
        (0.001, 0.001, 10.0, 0.005),
        (1.0, 1.0, 3.0, 0.8),
        (1.8, 1.8, 2.0, 0.08),
    ] {
        assert_near(Pace { low: mean, mean, calm_mean }.aim(time_limit), aim);
    }
}

#[test]
fn each_figure_moves_toward_the_other_pace_by_the_weight() {
    let [from, to] =
        [1.0, 5.0].map(|by| Pace { low: 2.0 * by, mean: 3.0 * by, calm_mean: 4.0 * by });
    let Pace { low, mean, calm_mean } = from.toward(to, 0.25);
    assert_eq!([low, mean, calm_mean], [4.0, 6.0, 8.0]);
}
