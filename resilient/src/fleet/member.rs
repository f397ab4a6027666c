//! This process's side of each round: what it reports, and what it does with the answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::error::FleetError;
use super::format::{Report, Reported, Sum};
use super::opening::{Opening, Vote};
use super::share::{Census, Demands, demand, share};
use super::snapshot::FleetSnapshot;
use super::store::{Answer, Attendance};
use crate::base::spelling::nearest;
use crate::base::time::{Nanos, Tick, nanos};
use crate::breaker::Breaker;
use crate::breaker::membership::Arrivals;
use crate::breaker::state::{Holder, Mode};
use crate::registry::Registry;

/// One shared breaker.
struct Part {
    breaker: Breaker,
    opening: Opening,
    arrivals: Arrivals,
    /// Of the calls in the last round that had any.
    usual_cost: u64,
    /// In the report that is on its way, and in the last one that was counted.
    asking: Option<u64>,
    asked: Option<u64>,
}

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
        *registry.environment.members.write() = Some(expected);
        registry.all_breakers().iter().for_each(Breaker::refresh);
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
    pub(super) fn report(&mut self, now: Tick) -> (Report, Vec<(String, u64)>) {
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
                    unused: breaker.is_unknown(),
                },
            );
            if !reading.settings.shared {
                self.parts.remove(&name);
                continue;
            }
            let new = || Part {
                breaker,
                opening: Opening::default(),
                arrivals: reading.arrivals,
                usual_cost: 1,
                asking: None,
                asked: None,
            };
            let part = self.parts.entry(name.clone()).or_insert_with(new);
            let before = std::mem::replace(&mut part.arrivals, reading.arrivals);
            let calls = reading.arrivals.calls - before.calls;
            let cost = reading.arrivals.cost.wrapping_sub(before.cost);
            part.usual_cost = cost.checked_div(calls).unwrap_or(part.usual_cost);
            let of_rate = reading.settings.max_rate.map(|(turns, per)| {
                demand(calls, elapsed, reading.waiting, f64::from(turns) / per.as_secs_f64())
            });
            let of_cost = reading.settings.max_cost.map(|(whole, per)| {
                let waiting = reading.waiting.saturating_mul(part.usual_cost);
                demand(cost, elapsed, waiting, whole as f64 / per.as_secs_f64())
            });
            // One share serves both quotas, which is all that the format has room for.
            part.asking = of_rate.max(of_cost);
            let vote = part.opening.vote(&reading, now);
            let additions = [
                (Sum::Demand, part.asking),
                (Sum::Askers, part.asking.and(Some(1))),
                (Sum::Voters, (vote != Vote::Abstains).then_some(1)),
                (Sum::Open, (vote == Vote::Open).then_some(1)),
            ];
            sums.extend(
                additions.into_iter().filter_map(|(sum, value)| Some((sum.field(&name), value?))),
            );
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
            Attendance::Absent => self.go_alone(now),
            Attendance::Present => self.follow_last_round(answer, now),
        }
        self.parts.values_mut().for_each(|part| part.asked = part.asking);
    }

    fn follow_last_round(&mut self, answer: &Answer, now: Tick) {
        self.census.note(answer.present);
        let members = self.census.members();
        let (even, before) =
            (1.0 / f64::from(members), self.registry.environment.members.write().replace(members));
        for (name, part) in &mut self.parts {
            let sum = |sum| answer.sum(sum, name);
            let demands = || {
                Some(Demands {
                    own: part.asked?,
                    sum: sum(Sum::Demand)?,
                    askers: sum(Sum::Askers)?,
                })
            };
            part.breaker.set_share(
                demands().map_or(even, |demands| share(demands, answer.present, members)),
                now,
            );
            if before != Some(members) {
                part.breaker.set_keys_share(even, now);
            }
            let [open, voters] = [Sum::Open, Sum::Voters].map(|votes| sum(votes).unwrap_or(0));
            if open <= answer.present.into()
                && part.opening.adopts(&part.breaker.reading(now), open, voters, now)
            {
                part.breaker.adopt_opening(now);
            }
        }
    }

    pub(super) fn go_alone(&mut self, now: Tick) {
        for part in self.parts.values_mut() {
            part.asked = None;
            part.breaker.set_share(1.0 / f64::from(self.census.members()), now);
        }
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
        self.expire_overrides(Tick::NEVER);
    }
}
