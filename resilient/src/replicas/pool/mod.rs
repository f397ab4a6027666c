//! A set's members, and which of them are set aside. Pure: the time and the random numbers are arguments.
//!
//! A replica is in service, and in its tier's list, or set aside, and in the queue to be sampled. So a pick looks at
//! only a few replicas, however many there are.

mod choice;
mod last_resort;

use std::collections::VecDeque;

use fastrand::Rng;

pub(super) use self::choice::{Choice, Wish, mix};
use super::health::{Health, Kind, LEAST_LATENCY, News};
use super::rejections::Counts;
use super::sampling::{QUIET, Sampling, next_sample};
use crate::base::time::Tick;
use crate::context::picks::Reply;

#[derive(Debug)]
pub(super) struct Member {
    /// Members are in order of id.
    pub(super) id: u64,
    /// Of its name.
    hash: u64,
    /// Its name, as it may be shown.
    pub(super) label: String,
    pub(super) is_standby: bool,
    place: Place,
    pub(super) health: Health,
}

#[derive(Clone, Copy, Debug)]
enum Place {
    /// Its index in its tier's `serving`.
    Serving(usize),
    Aside {
        since: Tick,
        sample_at: Tick,
    },
}

#[derive(Debug, Default)]
struct Tier {
    serving: Vec<usize>,
    size: usize,
    /// Those that are set aside for failing, and not only for being slow.
    failing: usize,
    /// The latency of most answers. Zero until there has been one.
    usual: f64,
}

impl Tier {
    fn usual(&self) -> f64 {
        self.usual.max(LEAST_LATENCY)
    }
}

/// One pick of one member.
#[derive(Clone, Copy, Debug)]
pub(super) struct Use {
    pub(super) id: u64,
    /// Where the member was, unless they have changed since.
    pub(super) index: usize,
    kind: Kind,
    key: Option<u64>,
    started: Tick,
    is_sample: bool,
}

/// What a report has found.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Finding {
    pub(super) has_failed_the_call: bool,
    /// Whether the replica is now set aside, if that has changed.
    pub(super) is_aside: Option<bool>,
}

#[derive(Debug)]
pub(super) struct Pool {
    pub(super) members: Vec<Member>,
    /// The primaries, and the standbys.
    tiers: [Tier; 2],
    aside: VecDeque<usize>,
    picks: u64,
    last_pick: Tick,
    /// The last pick that was not for a stream.
    last_call: Option<Tick>,
    /// The calls that have no reply yet. A stream may be quiet for hours, so it is not counted.
    awaited: u32,
    sampling: Sampling,
    /// What each member's rejections are compared with.
    standard: Counts,
    /// The rejections in a row from the primaries in service, and from all the others since those began.
    runs: [u32; 2],
    rng: Rng,
}

impl Pool {
    pub(super) fn new(rng: Rng, now: Tick) -> Self {
        let (members, tiers, aside, picks, last_call, awaited, standard, runs) = Default::default();
        let (last_pick, sampling) = (now, Sampling::new(now));
        Self {
            members,
            tiers,
            aside,
            picks,
            last_pick,
            last_call,
            awaited,
            sampling,
            standard,
            runs,
            rng,
        }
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
            place: Place::Serving(0),
            health: health.clone(),
        };
        self.members.extend(new.into_iter().map(join));
        self.tiers
            .iter_mut()
            .for_each(|tier| *tier = Tier { usual: tier.usual, ..Tier::default() });
        self.aside.clear();
        for (index, member) in self.members.iter_mut().enumerate() {
            let tier = &mut self.tiers[usize::from(member.is_standby)];
            tier.size += 1;
            tier.failing += usize::from(member.health.is_failing());
            match &mut member.place {
                Place::Serving(place) => {
                    *place = tier.serving.len();
                    tier.serving.push(index);
                }
                Place::Aside { .. } => self.aside.push_back(index),
            }
        }
        self.aside.make_contiguous().sort_by_key(|index| self.members[*index].health.picked);
    }

    /// With no traffic nothing is sampled, so after a while none is known to be bad.
    pub(super) fn available(&self, now: Tick) -> usize {
        let failing: usize = self.tiers.iter().map(|tier| tier.failing).sum();
        self.members.len() - if now.since(self.last_pick) < QUIET.0 { failing } else { 0 }
    }

    fn usual(&self, member: &Member) -> f64 {
        self.tiers[usize::from(member.is_standby)].usual()
    }

    pub(super) fn is_slow(&self, member: &Member) -> bool {
        let is_aside = matches!(member.place, Place::Aside { .. });
        !member.health.is_failing() && (is_aside || member.health.is_too_slow(self.usual(member)))
    }

    /// `hint` is where it was, unless the members have changed since.
    pub(super) fn find(&self, id: u64, hint: usize) -> Option<usize> {
        let is_there = self.members.get(hint).is_some_and(|member| member.id == id);
        if is_there { Some(hint) } else { self.members.binary_search_by_key(&id, |it| it.id).ok() }
    }

    /// A call has asked for a replica, whether or not it gets one.
    pub(super) fn note_demand(&mut self, now: Tick) {
        self.last_pick = now;
        if !self.aside.is_empty() {
            self.sampling.note_pick();
        }
    }

    /// The member may have left since it was chosen.
    pub(super) fn begin(
        &mut self,
        id: u64,
        index: usize,
        wish: &Wish<'_>,
        is_sample: bool,
        now: Tick,
    ) -> Use {
        self.picks += 1;
        if wish.kind == Kind::Call {
            self.awaited += 1;
            self.sampling.in_flight += u32::from(is_sample);
            if self.last_call.replace(now).is_none() {
                // What is known so far is of streams' first items.
                self.tiers.iter_mut().for_each(|tier| tier.usual = 0.0);
                self.members.iter_mut().for_each(|member| member.health.forget_latency());
            }
        }
        if let Some(index) = self.find(id, index) {
            self.members[index].health.begin(wish.kind, self.picks, now);
        }
        Use { id, index, kind: wish.kind, key: wish.key, started: now, is_sample }
    }

    fn stop_awaiting(&mut self, used: Use) -> Option<usize> {
        if used.kind == Kind::Call {
            self.awaited -= 1;
            self.sampling.in_flight -= u32::from(used.is_sample);
        }
        let index = self.find(used.id, used.index)?;
        self.members[index].health.stop_awaiting(used.kind);
        Some(index)
    }

    pub(super) fn release(&mut self, used: Use, has_replied: bool) {
        let index =
            if has_replied { self.find(used.id, used.index) } else { self.stop_awaiting(used) };
        index.into_iter().for_each(|index| self.members[index].health.release(used.kind));
    }

    /// The first reply to a pick. For a stream, that may be its first item.
    pub(super) fn report(&mut self, used: Use, reply: Reply, now: Tick) -> Finding {
        let (news, took) = (News::of(reply), now.since(used.started) as f64);
        let Some(index) = self.stop_awaiting(used) else {
            return Finding { has_failed_the_call: news != News::Value, is_aside: None };
        };
        // A stream's first item may take any time, which must not be compared with a call's.
        let is_among_calls = self.last_call.is_some_and(|at| used.started.since(at) < QUIET.0);
        let ran = (used.kind == Kind::Call || !is_among_calls).then_some(took);
        let Member { health, is_standby, place, .. } = &mut self.members[index];
        let tier = &mut self.tiers[usize::from(*is_standby)];
        let answered_in = ran.filter(|_| news == News::Value);
        if let Some(ran) = answered_in.filter(|_| tier.usual == 0.0 || tier.serving.is_empty()) {
            tier.usual = ran.max(1.0);
        }
        let (usual, was_failing) = (tier.usual(), health.is_failing());
        let is_overdue = health.is_overdue(took, usual);
        health.learn(news, used.kind, used.started, ran, usual, now);
        if let (Some(ran), Place::Serving(_)) = (answered_in, *place) {
            // Slow replicas must not set the standard that they are judged by, unless all are slow.
            tier.usual += if health.is_slow(usual) {
                usual / 256.0
            } else {
                (ran.min(3.0 * usual) - tier.usual) / 32.0
            };
        }
        if matches!(news, News::Value | News::Rejection { .. }) {
            let is_error = news != News::Value;
            health.rejections.note(is_error, used.key, &mut self.standard, now);
            let is_reserve = *is_standby || matches!(place, Place::Aside { .. });
            let run = usize::from(is_reserve);
            if is_error {
                self.runs[run] = self.runs[run].saturating_add(1);
            } else {
                self.runs[run..].fill(0);
            }
        }
        let has_failed_the_call = match news {
            News::Value => reply.verdict.asks_for_retry(),
            News::Rejection { is_healthy: true } => {
                reply.verdict.asks_for_retry() || self.is_suspect(index)
            }
            News::Nothing => is_overdue,
            _ => true,
        };
        let is_sign_of_life = match news {
            News::Value => ran.is_none_or(|ran| Health::is_quick_enough(ran, usual)),
            News::Rejection { is_healthy } => is_healthy && was_failing,
            _ => false,
        };
        let back_at = is_sign_of_life.then(|| answered_in.unwrap_or(usual));
        Finding {
            has_failed_the_call,
            is_aside: self.review(index, used, reply, was_failing, back_at, now),
        }
    }

    /// The end of a stream that has given items.
    pub(super) fn report_end(&mut self, used: Use, reply: Reply, now: Tick) -> Finding {
        let news = News::of(reply);
        let has_failed_the_call = news.is_failure() || news == News::Throttle;
        let Some(index) = self.find(used.id, used.index) else {
            return Finding { has_failed_the_call, is_aside: None };
        };
        let (usual, health) = (self.usual(&self.members[index]), &mut self.members[index].health);
        let was_failing = health.is_failing();
        if news == News::Value {
            health.breaks.note_good_end();
        } else if news.is_failure() {
            health.breaks.note_break(used.started, now);
            // Its other streams may break at the same moment, and that is one failure.
            if health.failures == 0 {
                health.learn(News::Failure, used.kind, used.started, None, usual, now);
            }
        }
        let back_at = (news == News::Value && was_failing).then_some(usual);
        let used = Use { started: now, ..used };
        Finding {
            has_failed_the_call,
            is_aside: self.review(index, used, reply, was_failing, back_at, now),
        }
    }

    /// Sets a replica aside, or brings it back with the latency `back_at`. Gives whether it is now aside, if that has changed.
    fn review(
        &mut self,
        index: usize,
        used: Use,
        reply: Reply,
        was_failing: bool,
        back_at: Option<f64>,
        now: Tick,
    ) -> Option<bool> {
        let Member { health, is_standby, place, .. } = &mut self.members[index];
        let (tier, news) = (&mut self.tiers[usize::from(*is_standby)], News::of(reply));
        tier.failing = tier.failing + usize::from(health.is_failing()) - usize::from(was_failing);
        // A healthy answer's delay is about the request, as when a job is polled.
        if news == News::Throttle || (news.is_failure() && reply.verdict.delay().is_some()) {
            health.rest.begin(reply.verdict.delay_nanos(), now);
        }
        match (*place, back_at) {
            (Place::Aside { .. }, Some(latency)) if !health.is_failing() => {
                health.come_back(latency, now);
                *place = Place::Serving(tier.serving.len());
                tier.serving.push(index);
                // It was sampled lately, so it is near the back.
                self.aside.iter().rposition(|it| *it == index).map(|at| self.aside.remove(at));
                self.sampling.note_good_news();
                Some(false)
            }
            (Place::Aside { since, .. }, _) => {
                let is_mending = news == News::Value && health.rejections.are_a_habit();
                if is_mending {
                    self.sampling.note_good_news();
                }
                let sample_at =
                    if is_mending { now } else { next_sample(since, now.since(used.started), now) };
                *place = Place::Aside { since, sample_at };
                None
            }
            (Place::Serving(at), _) => {
                if news.is_failure() {
                    self.sampling.note_failure();
                }
                // A slow replica is better than none, so at most half are set aside for that.
                let is_slow =
                    health.is_too_slow(tier.usual()) && 2 * (tier.serving.len() - 1) >= tier.size;
                if !health.is_failing() && !is_slow {
                    return None;
                }
                *place = Place::Aside { since: now, sample_at: next_sample(now, 0, now) };
                tier.serving.swap_remove(at);
                if let Some(moved) = tier.serving.get(at) {
                    self.members[*moved].place = Place::Serving(at);
                }
                self.aside.push_back(index);
                Some(true)
            }
        }
    }
}
