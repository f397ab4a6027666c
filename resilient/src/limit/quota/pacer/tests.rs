use super::*;
use crate::limit::fixtures::at_ms;

#[test]
fn what_is_taken_is_paid_for_at_the_rate_of_the_moment() {
    let mut pacer = Pacer::new(100.0, at_ms(0));
    pacer.take(300, at_ms(0));
    assert_eq!([0.0, 50.0].map(|ahead| pacer.turn(ahead, at_ms(0))), [at_ms(3_000), at_ms(3_500)]);
    pacer.refund(100);
    pacer.change(25.0, at_ms(1_000));
    assert_eq!((pacer.turn(0.0, at_ms(0)), pacer.per_second()), (at_ms(5_000), 25.0));
    pacer.forgive_after(at_ms(2_000));
    assert_eq!(pacer.turn(0.0, at_ms(0)), at_ms(2_000));
}
