//! Which replica gets the next attempt, while one that is well and untried is awake.

use super::{Member, Place, Pool};
use crate::base::time::Tick;
use crate::replicas::health::Kind;
use crate::replicas::sampling::next_sample;

/// Up to this many are all compared. Of more, two are, out of at most this many draws.
const SMALL: usize = 10;

/// A replica's latency is forgotten once it has been passed over for this many of its turns.
const TURNS_TO_FORGET: f64 = 30.0;
/// With few attempts in flight, half as many again as the mean is chance. A key moves only past this many more.
const LOAD_SLACK: f64 = 3.0;

#[derive(Clone, Copy, Debug)]
pub(in crate::replicas) struct Wish<'a> {
    /// The hash of its key.
    pub(in crate::replicas) key: Option<u64>,
    pub(in crate::replicas) kind: Kind,
    pub(in crate::replicas) tried: &'a [u64],
    /// Whether it can be retried. `None` if it must not be a sample.
    pub(in crate::replicas) as_sample: Option<bool>,
    /// It would rather wait until then than ask a replica that is resting.
    pub(in crate::replicas) waits_until: Tick,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::replicas) enum Choice {
    Member(usize),
    Sample(usize),
    WaitUntil(Tick),
    Empty,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Turn {
    Now,
    ByScore,
    Last,
}

impl Member {
    fn is_on_offer(&self, wish: &Wish<'_>, now: Tick) -> bool {
        self.health.is_awake(wish.kind, now) && !wish.tried.contains(&self.id)
    }
}

impl Pool {
    pub(in crate::replicas) fn choose(&mut self, wish: &Wish<'_>, now: Tick) -> Choice {
        if let Some(index) =
            wish.as_sample.and_then(|can_retry| self.sample(wish.kind, can_retry, now))
        {
            return Choice::Sample(index);
        }
        // While those in service give nothing but errors, the others get half of the picks, to show whether they do better.
        let compares =
            self.runs.map(|run| self.standard.is_odd_run(run)) == [true, false] && self.rng.bool();
        if let Some(index) = compares.then(|| self.slow_one(wish, now)).flatten() {
            return Choice::Member(index);
        }
        let spills = compares || self.spills(wish.key);
        let serving = [spills, !spills].into_iter().find_map(|is_standby| match wish.key {
            Some(key) => self.owner(is_standby.into(), key, wish, now),
            None => self.best(is_standby.into(), wish, now),
        });
        serving.map_or_else(|| self.last_resort(wish, now), Choice::Member)
    }

    fn sample(&mut self, kind: Kind, can_retry: bool, now: Tick) -> Option<usize> {
        let index =
            *self.aside.front().filter(|_| self.sampling.is_due(can_retry, self.awaited, now))?;
        self.aside.rotate_left(1);
        let Member { health, place: Place::Aside { since, sample_at }, .. } =
            &mut self.members[index]
        else {
            return None;
        };
        (now >= *sample_at && !health.is_awaited(kind) && !health.rest.is_on(now)).then(|| {
            *sample_at = next_sample(*since, 0, now);
            self.sampling.note_sample(can_retry, now);
            index
        })
    }

    fn slow_one(&self, wish: &Wish<'_>, now: Tick) -> Option<usize> {
        self.aside.iter().copied().take(SMALL).find(|index| {
            let member = &self.members[*index];
            !member.health.is_failing() && member.is_on_offer(wish, now)
        })
    }

    /// Standbys take the share of the primaries that are failing. For a key, that is decided by the key.
    fn spills(&mut self, key: Option<u64>) -> bool {
        let [primaries, standbys] = &self.tiers;
        standbys.size > 0
            && key.map_or_else(|| self.rng.f64(), |key| fraction(mix(key))) * primaries.size as f64
                >= (primaries.size - primaries.failing) as f64
    }

    pub(super) fn score(&self, member: &Member, kind: Kind, now: Tick) -> f64 {
        let tier = &self.tiers[usize::from(member.is_standby)];
        let fading = 1.0 / (TURNS_TO_FORGET * tier.serving.len().max(1) as f64);
        member.health.score(kind, tier.usual(), self.picks, fading, now)
    }

    fn best(&mut self, tier: usize, wish: &Wish<'_>, now: Tick) -> Option<usize> {
        let (size, usual) = (self.tiers[tier].serving.len(), self.tiers[tier].usual());
        let (mut best, mut compared, jitter) = (None, 0, self.rng.u64(..));
        for draw in 0..size.min(SMALL) {
            let index =
                self.tiers[tier].serving[if size <= SMALL { draw } else { self.rng.usize(..size) }];
            let member @ Member { health, .. } = &self.members[index];
            if !member.is_on_offer(wish, now) {
                continue;
            }
            let warmth = health.warmth(now);
            let has_waited_a_round = self.picks - health.last_pick + 1 >= size as u64;
            let turn = match health.rejections.in_a_row {
                _ if health.is_suspect(wish.kind, usual, now) => Turn::Last,
                // A quick error frees it at once, so by load it would draw the traffic. It gets an even share, and no
                // less, until the comparison with the others has an answer.
                1.. if !has_waited_a_round => Turn::Last,
                2.. => Turn::Now,
                _ if warmth < 1.0 && self.rng.f64() >= warmth => Turn::Last,
                _ => Turn::ByScore,
            };
            // The jitter keeps many clients from all choosing the same one.
            let score = self.score(member, wish.kind, now)
                * f64::from(200 + (jitter >> (6 * draw)) as u32 % 64);
            if best.is_none_or(|(so_far, _)| (turn, score) < so_far) {
                best = Some(((turn, score), index));
            }
            compared += usize::from(turn != Turn::Last);
            if size > SMALL && compared == 2 {
                break;
            }
        }
        best.map(|(_, index)| index)
    }

    /// Rendezvous hashing: each key ranks the replicas, so only those of a replica that goes have to move.
    fn owner(&self, tier: usize, key: u64, wish: &Wish<'_>, now: Tick) -> Option<usize> {
        let serving = &self.tiers[tier].serving;
        let load = |index: &usize| f64::from(self.members[*index].health.load(wish.kind));
        let most = 1.5 * serving.iter().map(load).sum::<f64>() / serving.len() as f64 + LOAD_SLACK;
        let on_offer =
            serving.iter().copied().filter(|it| self.members[*it].is_on_offer(wish, now));
        on_offer.max_by_key(|index| {
            let Member { hash, health, .. } = &self.members[*index];
            let rank = mix(key ^ hash);
            (load(index) < most, fraction(mix(rank)) < health.warmth(now), rank)
        })
    }
}

/// Spreads every bit over all the others, with splitmix64's constants.
pub(in crate::replicas) fn mix(mut bits: u64) -> u64 {
    for (shift, factor) in [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb)] {
        bits = (bits ^ bits >> shift).wrapping_mul(factor);
    }
    bits ^ bits >> 31
}

/// From 0 up to 1.
fn fraction(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1u64 << 53) as f64
}
