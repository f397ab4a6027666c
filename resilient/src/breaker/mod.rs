//! The breaker: a circuit, limits and statistics, and the one way to get a permit from them.

pub(crate) mod acquire;
pub(crate) mod circuit;
pub(crate) mod feed;
mod keys;
pub(crate) mod layers;
#[cfg(feature = "fleet")]
pub(crate) mod membership;
mod mistakes;
pub(crate) mod permit;
pub(crate) mod settings;
pub(crate) mod state;
pub(crate) mod stats;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use once_cell::sync::OnceCell;

use self::circuit::machine::{Change, Machine};
use self::circuit::outage::Refused;
use self::circuit::{Circuit, Sink};
use self::keys::table::Keys;
use self::layers::{Environment, Layers, configure_limiter};
use self::settings::Settings;
use self::state::{Mode, State};
use self::stats::meter::Meter;
use crate::base::counters::Spread;
use crate::base::sync::RwLock;
use crate::base::time::{Nanos, Tick};
use crate::limit::Limiter;
use crate::limit::adaptive::{Shift, Sign};
use crate::outcome::error::{Name, Refusal};
use crate::retry::budget::{Budget, Tenure};

/// A handle to a circuit breaker. Clones are cheap, and share it.
///
/// Get a named one with [`breaker`](crate::breaker()), or own one with [`Breaker::new`].
#[derive(Clone)]
pub struct Breaker(Arc<Shared>);

struct Shared {
    /// Never zero.
    id: u64,
    name: Name,
    circuit: Circuit,
    limiter: Limiter,
    meter: Arc<Meter>,
    environment: Arc<Environment>,
    layers: RwLock<Layers>,
    /// The budget of its name, once a call with retries has used it.
    budget: OnceCell<Budget>,
    /// Taken before any circuit's lock, never after.
    keys: RwLock<Keys<Breaker>>,
    keyed: Option<Keyed>,
    /// Never true of a key, or of a breaker that its user owns.
    awaits_first_use: AtomicBool,
    /// When an injected fault last struck one of its attempts.
    #[cfg(feature = "fleet")]
    injected_at: RwLock<Option<Tick>>,
}

struct Keyed {
    key: Arc<str>,
    /// The statistics of the breaker that the key came from.
    named_meter: Arc<Meter>,
}

impl Breaker {
    fn build(
        name: Name,
        environment: Arc<Environment>,
        layers: Layers,
        settings: Arc<Settings>,
        keyed: Option<Keyed>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let (now, mode, limiter) = (Tick::now(), layers.modes.in_force(), Limiter::default());
        let spread = if keyed.is_some() { Spread::Single } else { Spread::PerThread };
        let fleet = layers.fleet(&environment, keyed.is_some());
        configure_limiter(&limiter, &settings, mode, fleet, now);
        Self(Arc::new(Shared {
            id: NEXT_ID.fetch_add(1, Relaxed),
            name,
            meter: Arc::new(Meter::new(settings.step(), spread, now)),
            circuit: Circuit::new(settings, mode, spread, now),
            limiter,
            environment,
            awaits_first_use: AtomicBool::new(layers.is_registered && keyed.is_none()),
            layers: RwLock::new(layers),
            budget: OnceCell::new(),
            keys: RwLock::new(Keys::default()),
            keyed,
            #[cfg(feature = "fleet")]
            injected_at: RwLock::default(),
        }))
    }

    /// Its name. A keyed breaker has the name of the one that it came from.
    #[inline]
    pub fn name(&self) -> &str {
        self.0.name.as_str()
    }

    /// Its state, which is `HalfOpen` once the cooldown is over. Looking uses no probe.
    pub fn state(&self) -> State {
        if self.0.circuit.is_closed() {
            return State::Closed;
        }
        self.look(Tick::now(), Machine::state)
    }

    /// Closes it and its keys, empties their windows and lifts their adaptive limits. One that is
    /// forced open stays open.
    pub fn reset(&self) {
        self.change_all(|breaker, machine, now| {
            machine.reset(now);
            breaker.0.limiter.reset()
        });
    }

    fn look<R>(&self, now: Tick, read: impl FnOnce(&Machine) -> R) -> R {
        self.0.circuit.with_machine(now, self, |machine| read(machine))
    }

    /// Holds the keys' lock throughout, so that a key born meanwhile does not miss the change.
    fn change_all(&self, change: impl Fn(&Self, &mut Machine, Tick) -> Option<Shift>) {
        let keys = self.0.keys.write();
        let now = Tick::now();
        let change = |breaker: Self| {
            let shift =
                breaker.0.circuit.change_quietly(now, |machine| change(&breaker, machine, now));
            (breaker, shift)
        };
        let changed: Vec<_> = keys.all().into_iter().chain([self.clone()]).map(change).collect();
        drop(keys);
        changed.iter().for_each(|(breaker, _)| breaker.0.limiter.wake_all());
        for (breaker, shift) in &changed {
            breaker.0.circuit.announce(breaker);
            breaker.log_shift(*shift);
        }
    }

    fn log_shift(&self, shift: Option<Shift>) {
        let Some(shift) = shift else { return };
        let (breaker, key, keyed) = (self.name(), self.logged_key(), self.0.keyed.is_some());
        match shift {
            Shift::Started { limit, sign } => {
                let seen = match sign {
                    Sign::Queue => "overloaded",
                    Sign::Timeouts => "timing out",
                    Sign::Silence => "no answers",
                };
                tracing::warn!(target: "resilient", breaker, key, limit, keyed, "{seen}: limiting attempts");
            }
            Shift::Lifted => {
                tracing::info!(target: "resilient", breaker, key, keyed, "limit lifted")
            }
        }
    }
}

/// What the executor uses.
impl Breaker {
    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    #[inline]
    pub(crate) fn shared_name(&self) -> Name {
        self.0.name.clone()
    }

    /// A key comes from an argument, which may be a secret.
    pub(crate) fn logged_key(&self) -> Option<&str> {
        self.0.keyed.as_ref().filter(|_| self.0.environment.logs_details()).map(|keyed| &*keyed.key)
    }

    pub(crate) fn is_in(&self, environment: &Arc<Environment>) -> bool {
        Arc::ptr_eq(&self.0.environment, environment)
    }

    /// The budget of its name.
    #[inline]
    pub(crate) fn budget(&self) -> &Budget {
        self.0.budget.get_or_init(|| {
            let budget = self.0.environment.budgets.get(self.name(), Tenure::WhileInUse);
            budget.note_use();
            budget
        })
    }

    pub(crate) fn note_short_of_cpu(&self, now: Tick) {
        self.log_shift(self.0.limiter.note_short_of_cpu(|| self.0.circuit.tally.uncounted(), now));
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.0.circuit.settings().0
    }

    /// What `max_rate` and `max_cost` allow this process.
    pub(crate) fn quotas_per_second(&self) -> [Option<f64>; 2] {
        self.0.limiter.quotas_per_second()
    }

    pub(crate) fn has_quota(&self) -> bool {
        self.0.limiter.has_quota()
    }

    /// Why an attempt would be refused, if the breaker is open. Looking uses no probe.
    pub(crate) fn refusal(&self, now: Tick) -> Option<Refusal> {
        if self.0.circuit.is_closed() { None } else { self.look(now, |it| it.refusal(now)) }
    }

    /// Whether it lets only probes through, if anything.
    pub(crate) fn is_tripped(&self, now: Tick) -> bool {
        !self.0.circuit.is_closed()
            && self.look(now, |it| it.state() != State::Closed && it.mode() != Mode::Observe)
    }

    /// Gives how long an attempt now takes to fail, if the call is to wait for the outage's end.
    pub(crate) fn meet(&self, call: Refused, now: Tick) -> Option<Nanos> {
        self.0.circuit.meet(call, now)
    }

    pub(crate) fn has_a_loop(&self, now: Tick) -> bool {
        self.look(now, |machine| machine.has_a_loop(now))
    }

    pub(crate) fn note_end_of_call(&self) {
        self.0.circuit.note_end_of_call(Tick::now());
    }
}

impl Sink for Breaker {
    fn announce(&self, change: Change) {
        let key = self.0.keyed.as_ref().map(|keyed| keyed.key.clone());
        if change.to == State::Open {
            self.0.limiter.wake_all();
        }
        self.0.environment.feed.publish(self.0.name.clone(), key, self.logged_key(), change);
    }
}

impl fmt::Debug for Breaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Breaker").field("name", &self.name()).finish_non_exhaustive()
    }
}
