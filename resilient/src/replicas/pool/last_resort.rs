//! What is left when the best replica has failed a call, rests, or has no room.

use super::{Choice, Member, Place, Pool, Use, Wish};
use crate::base::time::Tick;
use crate::context::picks::Outlook;

/// Of each tier, and of those that are set aside, no more than this many are looked at.
const WINDOW: usize = 32;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Untried,
    /// It has failed this call, which may have been chance.
    Tried,
    /// It is resting, though for longer than there is evidence for.
    MayBeRested,
    WorthTheWait,
    Failing,
    KeepsFailing,
    FailingAndTried,
    Paused,
}

impl Member {
    /// A call obeys a delay that was given to it, and otherwise only the pause.
    fn may_be_asked_at(&self, tried: &[u64]) -> Tick {
        let rest = &self.health.rest;
        rest.paused_until.max(if tried.contains(&self.id) { rest.told_until } else { Tick(0) })
    }

    fn standing(&self, wish: &Wish<'_>, now: Tick) -> Standing {
        let (is_tried, at) = (wish.tried.contains(&self.id), self.may_be_asked_at(wish.tried));
        match (self.health.is_failing(), is_tried) {
            (false, _) if now < at && at <= wish.waits_until => Standing::WorthTheWait,
            _ if now < at => Standing::Paused,
            (true, false)
                if self.health.rest.is_unproven() && !self.health.is_awaited(wish.kind) =>
            {
                Standing::MayBeRested
            }
            (true, false) => Standing::Failing,
            (true, true) => Standing::FailingAndTried,
            (false, _) if !self.health.is_awake(wish.kind, now) => Standing::MayBeRested,
            (false, false) => Standing::Untried,
            (false, true) if self.health.failures.max(self.health.rejections.in_a_row) < 2 => {
                Standing::Tried
            }
            (false, true) => Standing::KeepsFailing,
        }
    }
}

impl Pool {
    /// Every member of a small set. In a large one, `offset` says where to start.
    fn window(&self, offset: usize) -> impl Iterator<Item = (usize, &Member)> {
        let serving = self.tiers.iter().flat_map(move |tier| {
            let (before, from) =
                tier.serving.split_at(offset.checked_rem(tier.serving.len()).unwrap_or(0));
            from.iter().chain(before).take(WINDOW)
        });
        serving.chain(self.aside.iter().take(WINDOW)).map(|index| (*index, &self.members[*index]))
    }

    /// Of equals, it takes the one that can be asked first, or else the one that was asked longest ago.
    pub(super) fn last_resort(&mut self, wish: &Wish<'_>, now: Tick) -> Choice {
        let offset = self.rng.usize(..);
        let ranked = self.window(offset).map(|(index, member)| {
            let at = member.may_be_asked_at(wish.tried).max(now);
            let is_tried = wish.tried.contains(&member.id);
            (member.standing(wish, now), at, is_tried, member.health.last_pick, index)
        });
        match ranked.min() {
            None => Choice::Empty,
            Some((Standing::WorthTheWait, at, ..)) => Choice::WaitUntil(at),
            Some((.., index)) => {
                if let Place::Aside { .. } = self.members[index].place {
                    self.aside.iter().position(|it| *it == index).map(|at| self.aside.remove(at));
                    self.aside.push_back(index);
                }
                Choice::Member(index)
            }
        }
    }

    /// The members that a call may wait for, the best first: those that are well and awake, or else all that stand as
    /// well as any. The same `offset` gives the same ones.
    pub(in crate::replicas) fn alternatives(
        &self,
        wish: &Wish<'_>,
        offset: usize,
        now: Tick,
    ) -> Vec<usize> {
        let mut all = Vec::from_iter(self.window(offset).map(|(index, member)| {
            let is_aside = matches!(member.place, Place::Aside { .. });
            let score = self.score(member, wish.kind, now) as u64;
            (member.standing(wish, now), is_aside, member.is_standby, score, index)
        }));
        all.sort_unstable();
        let worst = all.first().map_or(Standing::Tried, |(best, ..)| Standing::Tried.max(*best));
        all.into_iter()
            .take_while(|(standing, ..)| *standing <= worst)
            .map(|(.., index)| index)
            .collect()
    }

    /// Whether its errors more likely say something of it than of the requests. An error may come long before any value
    /// does, so a run of them is suspect already if most of the others have none.
    pub(super) fn is_suspect(&self, index: usize) -> bool {
        let own = &self.members[index].health.rejections;
        let is_alone = || {
            let others =
                self.window(index).filter(|(at, it)| *at != index && !it.health.is_failing());
            let vote =
                |(_, it): (_, &Member)| if it.health.rejections.in_a_row == 0 { 1 } else { -1 };
            others.map(vote).reduce(|sum, vote| sum + vote).is_some_and(|sum: i32| sum >= 0)
        };
        own.are_suspect() || (self.standard.is_unlikely_run(own.in_a_row) && is_alone())
    }

    /// For a call that this pick has just failed.
    pub(in crate::replicas) fn outlook(&mut self, used: Use, tried: &[u64], now: Tick) -> Outlook {
        let offset = self.rng.usize(..);
        let all = || self.window(offset).map(|(_, member)| member);
        let well = || all().filter(|member| !member.health.is_failing());
        let is_fresh = |it: &Member| {
            !tried.contains(&it.id) && it.health.failures == 0 && it.health.is_awake(used.kind, now)
        };
        let ready_at = |it: &Member| {
            if it.health.is_awake(used.kind, now) && !tried.contains(&it.id) {
                now
            } else {
                it.health.rest.told_until
            }
        };
        let worth_a_try_at = all().map(|it| it.may_be_asked_at(tried)).min().unwrap_or(now);
        Outlook {
            has_another: well().any(is_fresh),
            is_suspect: self.find(used.id, used.index).is_some_and(|it| self.is_suspect(it)),
            ready_at: well().map(ready_at).min().unwrap_or(worth_a_try_at),
            worth_a_try_at,
        }
    }
}
