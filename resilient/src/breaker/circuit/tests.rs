//! What skips the lock. The locked path gives the same answers, so no public behaviour shows this.

use std::time::Duration;

use super::*;
use crate::base::time::{MILLISECOND, SECOND};
use crate::breaker::settings::BreakerConfig;

struct Unheard;

impl Sink for Unheard {
    fn announce(&self, _: Change) {}
}

fn circuit(config: BreakerConfig) -> Circuit {
    let settings = config.consecutive_failures(1).shown.settings().into();
    Circuit::new(settings, Mode::Automatic, Spread::Single, Tick(0))
}

fn fail(circuit: &Circuit) {
    let pass = circuit.admit(Tick(0), Asker::default(), &Unheard).unwrap();
    let failure =
        Finished { started: Tick(0), ended: Tick(0), limit: None, end: AttemptOutcome::Failed };
    circuit.tally.begin(Lane::Uncounted);
    circuit.record(circuit.tally.end(Lane::Uncounted), pass, failure, &Unheard);
}

#[test]
fn a_gate_survives_packing() {
    for gate in [Gate::Closed { generation: 7 }, Gate::Open { until: Tick(7) }, Gate::AskTheMachine]
    {
        assert_eq!(Gate::unpack(gate.pack()), gate);
    }
}

#[test]
fn a_closed_breaker_needs_no_lock_until_its_window_turns() {
    let circuit = circuit(BreakerConfig::classic());
    let pass = Pass { generation: 0, role: Role::Call };
    assert_eq!(circuit.admit_without_lock(Tick(3 * SECOND - 1)), Some(Ok(pass)));
    assert_eq!(circuit.admit_without_lock(Tick(3 * SECOND)), None);
    assert_eq!(circuit.pass_in_hindsight(), pass);

    fail(&circuit);
    assert!(matches!(circuit.admit_without_lock(Tick(0)), Some(Err(_))));
    assert_eq!(circuit.pass_in_hindsight().role, Role::Bystander);
}

#[test]
fn an_open_breaker_refuses_without_the_machine() {
    let circuit = circuit(BreakerConfig::classic());
    fail(&circuit);
    assert_eq!(circuit.gate(), Gate::Open { until: Tick(5 * SECOND) });

    // Asking the machine would turn its window.
    let refusal = circuit.admit(Tick(4 * SECOND), Asker::default(), &Unheard);
    assert_eq!(refusal, Err(Refusal::Open { cooldown_left: SECOND }));
    assert_eq!(circuit.turns_at.load(Relaxed), 3 * SECOND);
}

#[test]
fn a_success_is_tallied_unless_it_is_slow() {
    assert_eq!(circuit(BreakerConfig::classic()).slow_threshold(), None);
    let circuit = circuit(BreakerConfig::classic().slow_calls(Duration::from_millis(9), 1.0));
    // This thread's stripe takes part from the next time that the lock is taken.
    circuit.tally.begin(Lane::Uncounted);
    circuit.change_quietly(Tick(0), |_| ());
    let is_tallied = |ran| {
        circuit.tally.begin(Lane::Uncounted);
        circuit.try_tally(circuit.tally.end(Lane::Uncounted), 0, ran, Tick(ran))
    };
    assert!(is_tallied(8 * MILLISECOND) && !is_tallied(9 * MILLISECOND));
    assert_eq!(circuit.tally.close().micros, 8_000);
}

#[test]
fn the_machine_is_quiet_only_while_its_share_of_failures_is_too_low_to_open_it() {
    let settings = BreakerConfig::classic().min_calls(99).shown.settings().into();
    let mut machine = Machine::new(settings, Mode::Automatic, Tick(0));
    let quiet_after = [
        AttemptOutcome::Succeeded,
        AttemptOutcome::Succeeded,
        AttemptOutcome::Failed,
        AttemptOutcome::Failed,
    ]
    .map(|end| {
        let pass = machine.admit(Tick(0), Asker::default()).unwrap();
        machine.record(pass, Finished { started: Tick(0), ended: Tick(0), limit: None, end });
        machine.quiet_until()
    });
    let turn = Some(Tick(3 * SECOND));
    assert_eq!(quiet_after, [turn, turn, turn, None]);
}

#[test]
#[cfg(feature = "fleet")]
fn the_fleet_s_opening_is_published_and_does_not_prolong_a_cooldown() {
    let circuit = circuit(BreakerConfig::classic());
    for now in [Tick(0), Tick(SECOND)] {
        circuit.change_quietly(now, |machine| machine.adopt_opening(now));
        assert_eq!(circuit.gate(), Gate::Open { until: Tick(5 * SECOND) });
    }
}
