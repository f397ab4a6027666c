use super::super::fixtures::{at_ms, slots};
use super::*;

fn waiter(queue: &mut Queue, tenant: &str, arrival: u64) -> Position {
    let position = Position { rank: 3, tenant: Tenant::of(tenant), arrival, lender: None };
    queue.greet(position.tenant);
    queue.wait(position, at_ms(0), None);
    position
}

#[test]
fn a_tenant_goes_back_as_it_is_charged_and_forward_as_its_charge_is_corrected() {
    let (mut queue, [large, small]) = (Queue::default(), slots());
    let (a, b) = (waiter(&mut queue, "a", 1), waiter(&mut queue, "b", 2));
    assert!(queue.is_first(a) && queue.contains(b) && !queue.is_one_lane(a));
    queue.charge(large, a.tenant, 100);
    queue.charge(small, b.tenant, 10);
    assert!(queue.is_first(b));
    queue.settle(large, -95, true);
    assert!(queue.is_first(a));
    queue.remove(b);
    assert!(queue.is_one_lane(a));
}

#[test]
fn a_newcomer_does_not_cost_its_lane_the_turn_that_it_has_been_waiting_for() {
    let (mut queue, [first, second]) = (Queue::default(), slots());
    let (_, early) = (waiter(&mut queue, "late", 9), waiter(&mut queue, "early", 5));
    [first, second].into_iter().for_each(|slot| queue.charge(slot, Tenant::of("other"), 10));
    waiter(&mut queue, "early", 10);
    assert!(queue.is_first(early));
}

#[test]
fn a_tenant_is_light_only_while_another_has_far_more_calls_waiting_or_running() {
    let (mut queue, [slot]) = (Queue::default(), slots());
    let [heavy, light] = ["heavy", "light"].map(Tenant::of);
    let waiting = [1, 2, 3].map(|arrival| waiter(&mut queue, "heavy", arrival));
    [4, 5].into_iter().for_each(|arrival| _ = waiter(&mut queue, "light", arrival));
    assert!(!queue.greet(light));
    queue.charge(slot, heavy, 1);
    assert!(queue.greet(light));
    queue.settle(slot, 0, true);
    assert!(!queue.greet(light));
    queue.remove(waiting[0]);
    assert!(!queue.greet(heavy) && !queue.greet(light));
    queue.remove(waiting[1]);
    assert!(queue.greet(heavy));
}

#[test]
fn each_lender_has_a_first_of_its_own() {
    let mut queue = Queue::default();
    let nested = Position { lender: Some(7), ..Position::default() };
    queue.wait(nested, at_ms(0), None);
    assert_eq!([6, 7].map(|lender| queue.first(Some(lender)).is_some()), [false, true]);
}

#[test]
fn a_sleeper_is_passed_over_after_a_second_and_the_next_after_a_fiftieth() {
    let mut queue = Queue::default();
    waiter(&mut queue, "a", 1);
    let second = Position { rank: 4, ..Position::default() };
    queue.wait(second, Tick::NEVER, None);
    assert_eq!(queue.next_look(true, at_ms(0)), at_ms(16_000));
    assert_eq!(queue.next_look(true, at_ms(1)), at_ms(1_000).after(1));
    assert_eq!(
        [1_000, 1_001].map(|ms| queue.pass_over_sleeper(at_ms(ms)).is_some()),
        [false, true]
    );
    queue.call_after_sleeper(at_ms(2_000));
    assert_eq!(
        [2_020, 2_021].map(|ms| queue.pass_over_sleeper(at_ms(ms)).is_some()),
        [false, true]
    );
}
