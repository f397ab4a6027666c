//! This process's side of each round: what it reports, and what it does with the answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::error::FleetError;
use super::format::{Report, Reported};
use super::part::Part;
use super::share::Census;
use super::snapshot::FleetSnapshot;
use super::store::{Answer, Attendance, PassWish};
use crate::base::spelling::nearest;
use crate::base::time::{Nanos, Tick, nanos};
use crate::breaker::Breaker;
use crate::breaker::membership::Sharing;
use crate::breaker::state::{Holder, Mode};
use crate::registry::Registry;

/// Dropping it lifts the fleet's overrides. Shared rates stay at an even share.
pub(super) struct Member {
    registry: Arc<Registry>,
    census: Census,
    parts: BTreeMap<String, Part>,
    /// When each ends.
    overrides: BTreeMap<String, Tick>,
    reported_at: Tick,
}

impl Member {
    pub(super) fn new(registry: Arc<Registry>, expected: u32) -> Self {
        set_fleet(&registry, Sharing { members: expected, gets_passes: true });
        let (parts, overrides) = Default::default();
        Self {
            registry,
            census: Census::expecting(expected),
            parts,
            overrides,
            reported_at: Tick::now(),
        }
    }

    /// Every breaker's state, and what to add to the round's sums.
    pub(super) fn report(&mut self, now: Tick) -> (Report, Vec<(String, String)>) {
        let elapsed = now.since(std::mem::replace(&mut self.reported_at, now));
        let (mut report, mut sums) = (Report::default(), Vec::new());
        for breaker in self.registry.all_breakers() {
            let (name, reading) = (breaker.name().to_owned(), breaker.reading(now));
            let (state, mode) = (reading.state.to_string(), reading.mode.to_string());
            report.breakers.insert(
                name.clone(),
                Reported {
                    state,
                    mode,
                    calls: reading.calls,
                    failed: reading.failed,
                    unused: !reading.has_been_used,
                },
            );
            if !reading.settings.shared {
                self.parts.remove(&name);
                continue;
            }
            let new = || Part::new(breaker, &reading, self.census.members());
            let additions =
                self.parts.entry(name.clone()).or_insert_with(new).report(&reading, elapsed, now);
            sums.extend(additions.into_iter().map(|(sum, value)| (sum.field(&name), value)));
        }
        (report, sums)
    }

    pub(super) fn follow(&mut self, answer: &Answer, now: Tick) {
        for (name, mode, left) in &answer.overrides {
            self.set_mode(name, *mode, nanos(*left), now);
        }
        match answer.attendance {
            _ if answer.refusal.is_some() => return self.go_alone(now),
            Attendance::Early => return,
            Attendance::Absent => {
                self.parts.values_mut().for_each(|part| part.take_even_part(true, now))
            }
            Attendance::Present => {
                self.census.note(answer.present);
                let fleet = Sharing { members: self.census.members(), gets_passes: true };
                *self.registry.environment.fleet.write() = Some(fleet);
                self.parts.values_mut().for_each(|part| part.follow_last_round(answer, now));
            }
        }
        self.parts.values_mut().for_each(Part::note_counted);
    }

    pub(super) fn go_alone(&mut self, now: Tick) {
        self.parts.values_mut().for_each(|part| part.take_even_part(false, now));
    }

    pub(super) fn may_want_passes(&self) -> bool {
        self.parts.values().any(|part| part.passes_from().is_some())
    }

    pub(super) fn pass_wishes(&self, now: Tick) -> Vec<(String, PassWish)> {
        self.parts
            .iter()
            .filter_map(|(name, part)| part.pass_wish(now).map(|wish| (name.clone(), wish)))
            .collect()
    }

    pub(super) fn hear_of_pass(&mut self, name: &str, wish: PassWish, is_given: bool, now: Tick) {
        self.parts
            .get_mut(name)
            .into_iter()
            .for_each(|part| part.hear_of_pass(wish, is_given, now));
    }

    pub(super) fn set_mode(&mut self, name: &str, mode: Mode, lasting: Nanos, now: Tick) {
        if mode != Mode::Automatic && lasting > 0 {
            self.overrides.insert(name.into(), now.after(lasting));
            hold(&self.registry, name, mode);
        } else if self.overrides.remove(name).is_some() {
            hold(&self.registry, name, Mode::Automatic);
        }
    }

    /// Says so if a mode has been set on a name that no member uses.
    pub(super) fn check_spelling(
        &self,
        name: &str,
        fleet: &FleetSnapshot,
    ) -> Result<(), FleetError> {
        let (used, here) = (fleet.used_names(), &self.registry.environment.known);
        if used.contains(name) || here.contains(name) {
            return Ok(());
        }
        if fleet.members().count() <= 1 {
            tracing::warn!(target: "resilient", name, "a mode is set, but the fleet has no other member: is the fleet's name right?");
        }
        let similar =
            nearest(name, used.into_iter()).map(str::to_owned).or_else(|| here.likely_meant(name));
        tracing::warn!(target: "resilient", name, similar, "no member has used this breaker yet, so its mode stops no call: is it misspelt?");
        similar.map_or(Ok(()), |similar| {
            Err(FleetError(format!("the mode is stored, but no member has used a breaker named {name:?}: did you mean {similar:?}?")))
        })
    }

    pub(super) fn expire_overrides(&mut self, now: Tick) {
        self.overrides.retain(|name, ends| {
            if *ends <= now {
                hold(&self.registry, name, Mode::Automatic);
            }
            *ends > now
        });
    }
}

fn set_fleet(registry: &Registry, fleet: Sharing) {
    *registry.environment.fleet.write() = Some(fleet);
    registry.all_breakers().iter().for_each(Breaker::refresh);
}

fn hold(registry: &Arc<Registry>, name: &str, mode: Mode) {
    let breaker = registry.breaker(name);
    if breaker.modes()[Holder::Fleet] != mode {
        breaker.hold_mode(Holder::Fleet, mode);
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        tracing::info!(target: "resilient", "left the fleet: its overrides are lifted here");
        self.go_alone(Tick::now());
        set_fleet(&self.registry, Sharing { members: self.census.members(), gets_passes: false });
        self.expire_overrides(Tick::NEVER);
    }
}
