use super::super::fixtures::{at_ms, slots};
use super::*;

fn place(tenant: &str, arrival: u64) -> Position {
    Position {
        class: Class::New,
        tenant: Tenant::of(tenant),
        group: arrival,
        arrival,
        ..Position::LOWEST
    }
}

fn waiter(queue: &mut Queue, tenant: &str, arrival: u64) -> Position {
    let position = place(tenant, arrival);
    queue.greet(position.tenant);
    queue.wait(position, at_ms(0), None);
    position
}

#[test]
fn a_tenant_goes_back_as_it_is_charged_and_forward_as_its_charge_is_corrected() {
    let (mut queue, [large, small]) = (Queue::default(), slots());
    let (a, b) = (waiter(&mut queue, "a", 1), waiter(&mut queue, "b", 2));
    assert!(queue.is_first(a) && queue.contains(b));
    let [nested_in_a, nested_in_b] =
        [a, b].map(|it| Position { class: Class::Admitted, group: 0, ..it });
    queue.charge(small, nested_in_b, 10);
    queue.charge(large, nested_in_a, 100);
    assert!(queue.is_first(b));
    queue.settle(large, -105, true);
    assert!(queue.is_first(a));
}

#[test]
fn a_newcomer_does_not_cost_its_lane_the_turn_that_it_has_been_waiting_for() {
    let (mut queue, [first, second]) = (Queue::default(), slots());
    let (_, early) = (waiter(&mut queue, "late", 9), waiter(&mut queue, "early", 5));
    [first, second].into_iter().for_each(|slot| queue.charge(slot, place("other", 0), 10));
    waiter(&mut queue, "early", 10);
    assert!(queue.is_first(early));
}

#[test]
fn a_tenant_is_light_only_while_another_has_far_more_calls_waiting_or_running() {
    let (mut queue, [slot]) = (Queue::default(), slots());
    let [heavy, light] = ["heavy", "light"].map(Tenant::of);
    let waiting = [1, 2, 3].map(|arrival| waiter(&mut queue, "heavy", arrival));
    [4, 5].into_iter().for_each(|arrival| _ = waiter(&mut queue, "light", arrival));
    assert!(!queue.greet(light).is_light);
    queue.charge(slot, place("heavy", 0), 1);
    assert!(queue.greet(light).is_light);
    queue.settle(slot, 0, true);
    assert!(!queue.greet(light).is_light);
    queue.remove(waiting[0]);
    assert!(!queue.greet(heavy).is_light && !queue.greet(light).is_light);
    queue.remove(waiting[1]);
    assert!(queue.greet(heavy).is_light);
}

#[test]
fn each_lender_has_a_first_of_its_own() {
    let mut queue = Queue::default();
    let nested = Position { lender: Some(7), ..Position::LOWEST };
    queue.wait(nested, at_ms(0), None);
    assert_eq!([6, 7].map(|lender| queue.first(Some(lender)).is_some()), [false, true]);
}

#[test]
fn a_sleeper_is_passed_over_after_a_second_and_the_next_after_a_fiftieth() {
    let mut queue = Queue::default();
    waiter(&mut queue, "a", 1);
    let second = Position { class: Class::Late, ..Position::LOWEST };
    queue.wait(second, Tick::NEVER, None);
    assert_eq!(
        [SECOND, 99 * SECOND].map(|waited| queue.next_look(waited, at_ms(0))),
        [16_000, 99_000].map(at_ms)
    );
    assert_eq!(queue.next_look(SECOND, at_ms(1)), at_ms(1_000).after(1));
    let left_at = |ms| (queue.pass_over_sleepers(None, at_ms(ms)), queue.len()).1;
    assert_eq!([1_000, 1_001, 1_021, 1_022].map(left_at), [2, 1, 1, 0]);
}

#[test]
fn late_calls_go_after_new_ones_and_the_newest_of_them_first() {
    let mut queue = Queue::default();
    let [old, newer, new] = [1, 2, 3].map(|arrival| waiter(&mut queue, "a", arrival));
    let [_, newer] = [old, newer].map(|position| queue.reclass(position, Class::Late));
    assert!(queue.is_first(new));
    queue.remove(new);
    assert!(queue.is_first(newer));
}
