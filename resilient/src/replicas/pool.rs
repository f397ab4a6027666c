//! Which replica gets the next attempt. Pure: the time and the random numbers are arguments.
//!
//! A replica is closed, and in its tier's list, or open, and in the queue to be sampled. So a pick looks at
//! only a few replicas, however many there are.

use std::collections::VecDeque;

use fastrand::Rng;

use super::health::Health;
use crate::base::time::{MILLISECOND, Nanos, SECOND, Tick};
use crate::outcome::attempt::AttemptOutcome;

/// Up to this many are all compared. Of more, two are, out of at most this many draws.
const SMALL: usize = 10;

/// A sample may be a lost attempt, so one pick in this many is one, which keeps them out of the p99.
const PICKS_FOR_A_SAMPLE: u32 = 200;
/// A failure of a closed replica counts as this many picks: the open ones may be no worse.
const PICKS_FOR_A_FAILURE: u32 = 40;
/// A quiet service samples after this long, and this many picks.
const QUIET: (Nanos, u32) = (10 * SECOND, 25);
/// One replica is sampled no more often than this.
const REST: Nanos = 500 * MILLISECOND;

/// A replica's latency is forgotten once it has been passed over for this many of its turns.
const TURNS_TO_FORGET: f64 = 30.0;
/// Below this, differences in latency are the timer's and the scheduler's.
const LEAST_LATENCY: f64 = MILLISECOND as f64;
/// With few attempts in flight, half as many again as the mean is chance. A key moves only past this many more.
const LOAD_SLACK: f64 = 3.0;

#[derive(Debug)]
pub(super) struct Member {
    /// Members are in order of id.
    pub(super) id: u64,
    /// Of its name.
    hash: u64,
    /// Its name, as it may be shown.
    pub(super) label: String,
    pub(super) is_standby: bool,
    /// Its index in its tier's `closed`, unless it is open.
    place: Option<usize>,
    pub(super) health: Health,
}

#[derive(Debug, Default)]
struct Tier {
    closed: Vec<usize>,
    size: usize,
    /// Those that are open for failing, and not only for being slow.
    failing: usize,
    /// The latency of most answers. Zero until there has been one.
    usual: f64,
}

impl Tier {
    fn usual(&self) -> f64 {
        self.usual.max(LEAST_LATENCY)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Wish<'a> {
    /// The hash of its key.
    pub(super) key: Option<u64>,
    /// `None` outside an attempt, where nothing will be learnt.
    pub(super) tried: Option<&'a [u64]>,
}

#[derive(Debug)]
pub(super) struct Pool {
    pub(super) members: Vec<Member>,
    /// The primaries, and the standbys.
    tiers: [Tier; 2],
    open: VecDeque<usize>,
    picks: u64,
    last_pick: Tick,
    /// Toward the next sample.
    credit: u32,
    last_sample: Tick,
    rng: Rng,
}

impl Pool {
    pub(super) fn new(rng: Rng, now: Tick) -> Self {
        let (members, tiers, open) = Default::default();
        Self { members, tiers, open, picks: 0, last_pick: now, credit: 0, last_sample: now, rng }
    }

    /// `stays` is for the members so far, and `new` has the id, the hash and the label of each that joins.
    pub(super) fn change(
        &mut self,
        stays: &[bool],
        new: Vec<(u64, u64, String)>,
        is_standby: bool,
        now: Tick,
    ) {
        let mut stays = stays.iter();
        self.members.retain(|_| stays.next() == Some(&true));
        let health = if self.picks > 0 { Health::warming(now) } else { Health::default() };
        let join = |(id, hash, label)| Member {
            id,
            hash,
            label,
            is_standby,
            place: Some(0),
            health: health.clone(),
        };
        self.members.extend(new.into_iter().map(join));
        self.tiers
            .iter_mut()
            .for_each(|tier| *tier = Tier { usual: tier.usual, ..Tier::default() });
        self.open.clear();
        for (index, member) in self.members.iter_mut().enumerate() {
            let tier = &mut self.tiers[usize::from(member.is_standby)];
            tier.size += 1;
            tier.failing += usize::from(member.health.is_failing());
            member.place = member.place.map(|_| tier.closed.len());
            match member.place {
                Some(_) => tier.closed.push(index),
                None => self.open.push_back(index),
            }
        }
        self.open.make_contiguous().sort_by_key(|index| self.members[*index].health.picked);
    }

    /// With no traffic nothing is sampled, so after a while none is known to be bad.
    pub(super) fn available(&self, now: Tick) -> usize {
        let failing: usize = self.tiers.iter().map(|tier| tier.failing).sum();
        self.members.len() - if now.since(self.last_pick) < QUIET.0 { failing } else { 0 }
    }

    pub(super) fn is_slow(&self, member: &Member) -> bool {
        let usual = self.tiers[usize::from(member.is_standby)].usual();
        !member.health.is_failing() && (member.place.is_none() || member.health.is_too_slow(usual))
    }

    /// `hint` is where it was, unless the members have changed since.
    pub(super) fn find(&self, id: u64, hint: usize) -> Option<usize> {
        let is_there = self.members.get(hint).is_some_and(|member| member.id == id);
        if is_there { Some(hint) } else { self.members.binary_search_by_key(&id, |it| it.id).ok() }
    }

    /// Gives `None` only if there are no members.
    pub(super) fn pick(&mut self, wish: Wish<'_>, now: Tick) -> Option<usize> {
        (self.picks, self.last_pick) = (self.picks + 1, now);
        let tried = wish.tried.unwrap_or_default();
        let index = (wish.tried.is_some_and(<[u64]>::is_empty).then(|| self.sample(now)).flatten())
            .or_else(|| self.choose(wish.key, tried, now))
            .or_else(|| self.choose(wish.key, &[], now))?;
        self.members[index].health.begin(self.picks, now);
        Some(index)
    }

    fn sample(&mut self, now: Tick) -> Option<usize> {
        let index = *self.open.front()?;
        self.credit = self.credit.saturating_add(1);
        let is_due = self.credit >= PICKS_FOR_A_SAMPLE
            || (now.since(self.last_sample) >= QUIET.0 && self.credit >= QUIET.1);
        (is_due && now.since(self.members[index].health.picked) >= REST).then(|| {
            (self.credit, self.last_sample) = (0, now);
            self.open.rotate_left(1);
            index
        })
    }

    fn choose(&mut self, key: Option<u64>, tried: &[u64], now: Tick) -> Option<usize> {
        // Standbys take the share of the primaries that are failing. For a key, that is decided by the key.
        let [primaries, standbys] = &self.tiers;
        let draw = |rng: &mut Rng| key.map_or_else(|| rng.f64(), |key| fraction(mix(key)));
        let spills = standbys.size > 0
            && draw(&mut self.rng) * primaries.size as f64
                >= (primaries.size - primaries.failing) as f64;
        let closed = [spills, !spills].into_iter().find_map(|is_standby| match key {
            Some(key) => self.owner(is_standby.into(), key, tried, now),
            None => self.best(is_standby.into(), tried, now),
        });
        // Of the open ones, the least bad is the one that has gone longest without a failure.
        closed.or_else(|| {
            let at =
                self.open.iter().position(|index| !tried.contains(&self.members[*index].id))?;
            let index = self.open.remove(at)?;
            self.open.push_back(index);
            Some(index)
        })
    }

    fn best(&mut self, tier: usize, tried: &[u64], now: Tick) -> Option<usize> {
        let Self { members, tiers, picks, rng, .. } = self;
        let (closed, usual) = (&tiers[tier].closed, tiers[tier].usual());
        let (is_small, fading) =
            (closed.len() <= SMALL, 1.0 / (TURNS_TO_FORGET * closed.len() as f64));
        let (mut best, mut compared, jitter) = (None, 0, rng.u64(..));
        for draw in 0..closed.len().min(SMALL) {
            let index = closed[if is_small { draw } else { rng.usize(..closed.len()) }];
            let Member { id, health, .. } = &members[index];
            if tried.contains(id) {
                continue;
            }
            let warmth = health.warmth(now);
            let is_doubtful =
                health.is_suspect(usual, now) || (warmth < 1.0 && rng.f64() >= warmth);
            // The jitter keeps many clients from all choosing the same one.
            let score = health.score(usual, *picks, fading, now)
                * f64::from(200 + (jitter >> (6 * draw)) as u32 % 64);
            if best.is_none_or(|(so_far, _)| (is_doubtful, score) < so_far) {
                best = Some(((is_doubtful, score), index));
            }
            compared += usize::from(!is_doubtful);
            if !is_small && compared == 2 {
                break;
            }
        }
        best.map(|(_, index)| index)
            .or_else(|| closed.iter().copied().find(|it| !tried.contains(&members[*it].id)))
    }

    /// Rendezvous hashing: each key ranks the replicas, so only those of a replica that goes have to move.
    fn owner(&self, tier: usize, key: u64, tried: &[u64], now: Tick) -> Option<usize> {
        let closed = &self.tiers[tier].closed;
        let load: f64 = closed.iter().map(|it| f64::from(self.members[*it].health.in_flight)).sum();
        let most = 1.5 * load / closed.len() as f64 + LOAD_SLACK;
        let untried = closed.iter().copied().filter(|it| !tried.contains(&self.members[*it].id));
        untried.max_by_key(|index| {
            let Member { hash, health, .. } = &self.members[*index];
            let rank = mix(key ^ hash);
            (f64::from(health.in_flight) < most, fraction(mix(rank)) < health.warmth(now), rank)
        })
    }

    pub(super) fn release(&mut self, index: usize) {
        self.members[index].health.in_flight -= 1;
    }

    /// Gives whether the replica is now open, if that has changed.
    pub(super) fn report(
        &mut self,
        index: usize,
        outcome: AttemptOutcome,
        started: Tick,
        now: Tick,
    ) -> Option<bool> {
        let member = &mut self.members[index];
        let (tier, ran) =
            (&mut self.tiers[usize::from(member.is_standby)], now.since(started) as f64);
        let has_answered = outcome == AttemptOutcome::Succeeded;
        if has_answered && (tier.usual == 0.0 || tier.closed.is_empty()) {
            tier.usual = ran.max(1.0);
        }
        let usual = tier.usual();
        tier.failing -= usize::from(member.health.is_failing());
        member.health.learn(outcome, started, usual, now);
        tier.failing += usize::from(member.health.is_failing());
        let Some(place) = member.place else {
            if !has_answered || !Health::is_quick_enough(ran, usual) {
                return None;
            }
            member.health.come_back(ran, now);
            member.place = Some(tier.closed.len());
            tier.closed.push(index);
            // It was sampled lately, so it is near the back.
            self.open.iter().rposition(|it| *it == index).map(|at| self.open.remove(at));
            // Others may be back too.
            self.credit = PICKS_FOR_A_SAMPLE;
            return Some(false);
        };
        if has_answered {
            // Slow replicas must not set the standard that they are judged by, unless all are slow.
            tier.usual += if member.health.is_slow(usual) {
                usual / 256.0
            } else {
                (ran.min(3.0 * usual) - tier.usual) / 32.0
            };
        } else if outcome.has_failed() {
            self.credit = self.credit.saturating_add(PICKS_FOR_A_FAILURE);
        }
        // A slow replica is better than none, so at most half are open for that.
        let is_slow = member.health.is_too_slow(usual) && 2 * (tier.closed.len() - 1) >= tier.size;
        if !member.health.is_failing() && !is_slow {
            return None;
        }
        member.place = None;
        tier.closed.swap_remove(place);
        if let Some(moved) = tier.closed.get(place) {
            self.members[*moved].place = Some(place);
        }
        self.open.push_back(index);
        Some(true)
    }
}

/// Spreads every bit over all the others, with splitmix64's constants.
pub(super) fn mix(mut bits: u64) -> u64 {
    for (shift, factor) in [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb)] {
        bits = (bits ^ bits >> shift).wrapping_mul(factor);
    }
    bits ^ bits >> 31
}

/// From 0 up to 1.
fn fraction(bits: u64) -> f64 {
    (bits >> 11) as f64 / (1u64 << 53) as f64
}
