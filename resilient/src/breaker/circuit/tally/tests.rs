//! A tally that refuses a success only sends it to the lock, so no public behaviour shows these rules.

use super::*;

const GENERATION: u64 = 3;
const UNTIL: Tick = Tick(100);

/// A stripe is made at its first use, and takes part from the next opening.
fn in_use() -> Tally {
    let tally = Tally::new(Spread::Single);
    tally.begin(Lane::Uncounted);
    tally
}

fn opened() -> Tally {
    let tally = in_use();
    tally.open(GENERATION, UNTIL);
    tally
}

fn add(tally: &Tally, generation: u64, now: u64, micros: u64) -> bool {
    tally.begin(Lane::Uncounted);
    tally.add(tally.end(Lane::Uncounted), generation, Tick(now), micros)
}

fn close(tally: &Tally) -> (u64, u64, u64) {
    let Batch { count, micros, latest } = tally.close();
    (count, micros, latest.0)
}

#[test]
fn it_counts_only_in_the_generation_and_the_step_that_it_was_opened_for() {
    let tally = opened();
    assert!(add(&tally, GENERATION, 5, 70) && add(&tally, GENERATION, 99, 4));
    assert!(!add(&tally, GENERATION, 100, 1) && !add(&tally, GENERATION - 1, 5, 1));
    assert_eq!(close(&tally), (2, 74, 99));
    assert!(!add(&tally, GENERATION, 5, 1));

    tally.open(GENERATION, UNTIL);
    assert_eq!(close(&tally), (0, 0, 0));
}

#[test]
fn no_field_of_a_word_overflows_into_the_next() {
    let tally = opened();
    assert_eq!((0..20_000).filter(|_| add(&tally, GENERATION, 1, 0)).count(), 16_383);
    assert_eq!(close(&tally), (16_383, 0, 1));

    tally.open(GENERATION, UNTIL);
    assert!(add(&tally, GENERATION, 1, (1 << 30) - 2) && add(&tally, GENERATION, 1, 1));
    assert!(!add(&tally, GENERATION, 1, 1));
    assert_eq!(close(&tally), (2, (1 << 30) - 1, 1));
}

#[test]
fn each_opening_has_a_new_ticket_and_none_is_zero() {
    let tally = in_use();
    tally.ticket.store((1 << 20) - 3, Relaxed);
    let tickets = [(); 4].map(|()| {
        tally.open(GENERATION, UNTIL);
        let word = tally.stripes.iter().next().unwrap().word.load(Relaxed);
        tally.close();
        word >> TICKET_SHIFT
    });
    assert_eq!(tickets, [(1 << 20) - 2, (1 << 20) - 1, 1, 2]);
}
