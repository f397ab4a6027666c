//! loom runs the real synchronization code through its interleavings. `.ci/run` has the command.

use loom::sync::{Arc, Mutex};

use crate::base::counters::Spread;
use crate::base::races::{both, explore};
use crate::base::time::{SECOND, Tick};
use crate::breaker::circuit::machine::{Asker, Change, Finished, Pass};
use crate::breaker::circuit::tally::Lane;
use crate::breaker::circuit::{Circuit, Sink};
use crate::breaker::settings::BreakerConfig;
use crate::breaker::state::{Mode, State};
use crate::outcome::attempt::AttemptOutcome;
use crate::outcome::error::Refusal;
use crate::retry::account::{Claim, Claimant};
use crate::retry::ledger::Ledger;
use crate::retry::settings::BudgetConfig;

fn at(seconds: u64) -> Tick {
    Tick(seconds * SECOND)
}

struct Watched {
    circuit: Circuit,
    announced: Mutex<Vec<(State, State)>>,
}

impl Sink for Watched {
    fn announce(&self, change: Change) {
        self.announced.lock().unwrap().push((change.from, change.to));
    }
}

impl Watched {
    fn new(config: BreakerConfig) -> Arc<Self> {
        let circuit =
            Circuit::new(config.shown.settings().into(), Mode::Automatic, Spread::PerThread, at(0));
        Arc::new(Self { circuit, announced: Mutex::default() })
    }

    fn admit(&self, second: u64) -> Result<Pass, Refusal> {
        self.circuit
            .admit(at(second), Asker::default(), self)
            .inspect(|_| self.circuit.tally.begin(Lane::Uncounted))
    }

    fn record(&self, pass: Pass, second: u64, end: AttemptOutcome) {
        let attempt = Finished { started: at(second), ended: at(second), limit: None, end };
        self.circuit.record(self.circuit.tally.end(Lane::Uncounted), pass, attempt, self);
    }

    fn call(&self, second: u64, end: AttemptOutcome) -> bool {
        self.admit(second).map(|pass| self.record(pass, second, end)).is_ok()
    }

    fn calls_in_window(&self, second: u64) -> u64 {
        self.circuit.with_machine(at(second), self, |machine| machine.results().calls)
    }

    fn announced(&self) -> Vec<(State, State)> {
        self.announced.lock().unwrap().clone()
    }
}

#[test]
fn there_are_never_more_probes_than_allowed() {
    explore(|| {
        let breaker = Watched::new(BreakerConfig::classic().min_calls(1).probes(1));
        breaker.call(0, AttemptOutcome::Failed);
        let admitted = both(&breaker, |breaker, _| breaker.admit(5).is_ok());
        assert!(admitted[0] != admitted[1]);
        assert_eq!(
            breaker.announced(),
            [(State::Closed, State::Open), (State::Open, State::HalfOpen)]
        );
    });
}

#[test]
fn a_crossing_is_one_transition() {
    explore(|| {
        let breaker = Watched::new(BreakerConfig::classic().min_calls(1));
        both(&breaker, |breaker, _| breaker.call(0, AttemptOutcome::Failed));
        assert_eq!(breaker.announced(), [(State::Closed, State::Open)]);
    });
}

#[test]
fn a_success_that_races_a_failure_is_still_judged() {
    explore(|| {
        let breaker = Watched::new(BreakerConfig::classic().min_calls(2));
        both(&breaker, |breaker, thread| {
            breaker.call(0, [AttemptOutcome::Succeeded, AttemptOutcome::Failed][thread as usize])
        });
        assert_eq!(breaker.announced(), [(State::Closed, State::Open)]);
    });
}

#[test]
fn transitions_are_announced_in_order() {
    explore(|| {
        let breaker = Watched::new(BreakerConfig::classic().min_calls(1));
        both(&breaker, |breaker, thread| {
            if thread == 0 {
                breaker.call(0, AttemptOutcome::Failed);
            } else {
                breaker.circuit.with_machine(at(0), breaker, |machine| machine.reset(at(0)));
            }
        });
        let last = breaker.announced().into_iter().fold(State::Closed, |state, (from, to)| {
            assert_eq!(from, state);
            to
        });
        assert_eq!(breaker.circuit.is_closed(), last == State::Closed);
    });
}

#[test]
fn a_success_from_before_a_reset_stays_out_of_the_new_window() {
    explore(|| {
        let breaker = Watched::new(BreakerConfig::classic());
        let (pass, theirs) = (breaker.admit(0).unwrap(), breaker.clone());
        let other = loom::thread::spawn(move || theirs.record(pass, 0, AttemptOutcome::Succeeded));
        breaker.circuit.change_quietly(at(0), |machine| machine.reset(at(0)));
        other.join().unwrap();
        assert_eq!(breaker.calls_in_window(0), 0);
    });
}

#[test]
fn no_count_is_lost_when_the_window_turns() {
    explore(|| {
        let breaker = Watched::new(BreakerConfig::classic());
        both(&breaker, |breaker, thread| {
            [2 + thread, 3].map(|second| breaker.call(second, AttemptOutcome::Succeeded))
        });
        assert_eq!(breaker.calls_in_window(3), 4);
    });
}

#[test]
fn the_budget_is_not_overdrawn_and_loses_no_deposit() {
    explore(|| {
        let budget = Arc::new(Ledger::new(at(0)));
        budget.configure(BudgetConfig::new().reserve(0).ratio(0.5));
        let granted = both(&budget, |budget, thread| {
            budget.count_first_attempt(at(thread));
            let claimant =
                Claimant { claim: Claim::Whole, tenant: Default::default(), has_waited: false };
            budget.withdraw(claimant, at(thread)).is_some()
        });
        assert!(granted[0] != granted[1]);
        assert_eq!(budget.stats(at(1)).first_attempts(), 2);
    });
}
