//! Which calls a half-open breaker admits, and when their results open it again. Pure.
//!
//! The breaker's own refusals can keep a probe from ever succeeding: `try_join!` drops it when its sibling
//! is refused, and it fails when a task that it has spawned is. So probes go in rounds, and each that ends with no
//! word from the dependency makes room for two in the next, until the calls that belong together fit.

use std::collections::BTreeMap;

use crate::base::time::{MILLISECOND, Nanos, SECOND, Tick};
use crate::breaker::settings::Settings;
use crate::retry::decision::SOON;

/// A round of probes follows another only after this many refusals, or this long. So a busy service probes
/// often, and a quiet one still fails fast.
/// If nobody asks for that long, it closes. Otherwise it would refuse all but one of the next batch.
const REFUSALS_FOR_A_PROBE: u32 = 4;
pub(super) const LONGEST_PROBE_GAP: Nanos = 5 * SECOND;
/// A call that is waiting asks again and again, so this many of its asks count as one refusal.
const ASKS_PER_REFUSAL: u32 = 24;

/// The tasks that a probe is taken to spawn, at most.
const MOST_FOLLOWERS: u32 = 8;
/// So many of a loop's calls may join a stalled probe. One success is enough, and a hung peer gets them too.
const MOST_COMPANY: u32 = 2;

/// Whether a call has asked for this attempt before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Ask {
    #[default]
    First,
    Again {
        /// How long ago it came, if it has made no attempt yet.
        came_ms_ago: Option<u32>,
        /// A loop sends no new calls while it waits, so it can't show by their number that it is busy.
        is_in_a_loop: bool,
    },
}

impl Ask {
    fn is_in_a_loop(self) -> bool {
        matches!(self, Self::Again { is_in_a_loop: true, .. })
    }

    fn came_at(self, now: Tick) -> Option<Tick> {
        let Self::Again { came_ms_ago, .. } = self else { return None };
        Some(Tick(now.0.saturating_sub(Nanos::from(came_ms_ago?) * MILLISECOND)))
    }
}

/// What a probe, or a call nested in one, has shown of the dependency.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Well,
    Unwell,
    /// It was dropped after a long wait. The dependency may be hung, or only slower than it used to be.
    Silence,
    Nothing,
}

/// One spell of being half-open.
#[derive(Debug, Default)]
struct Spell {
    /// The start of each by its number, so the oldest is first. A round is over when all have ended, or run for a cooldown.
    running: BTreeMap<u32, Tick>,
    round_began: Tick,
    /// The rounds whose probes were still running when the next began.
    lapsed_rounds: u32,
    followers: u32,
    admitted: u32,
    succeeded: u32,
    /// How many more than `probes` this round admits, and the next.
    extra: u32,
    next_extra: u32,
    /// Of this round's room, what probes that have ended without a success have used.
    used: u32,
    has_lacked_room: bool,
    silences: u64,
    unexplained_errors: u64,
}

impl Spell {
    fn may_have_spawned(&self, came: Tick, usual_time: Nanos) -> bool {
        !self.running.is_empty()
            && (self.round_began..=self.round_began.after(usual_time)).contains(&came)
    }
}

/// All that has happened since the breaker last closed.
#[derive(Debug, Default)]
pub(super) struct Probes {
    /// Boxed, since most breakers never open.
    spell: Option<Box<Spell>>,
    failed_spells: u32,
    /// What the next spell starts with.
    extra: u32,
    /// When the last probe began, and the calls that have asked to be the next.
    last_probe: Option<(Tick, u32)>,
    last_asked: Tick,
    /// A probe has run far longer than a healthy call does.
    pub(super) has_stalled: bool,
}

impl Probes {
    pub(super) fn cooldown(&self, settings: &Settings) -> Nanos {
        settings.cooldown_after(self.failed_spells)
    }

    pub(super) fn end_spell(&mut self) {
        self.spell = None;
    }

    pub(super) fn have_passed(&self, settings: &Settings) -> bool {
        self.spell.as_ref().is_some_and(|spell| spell.succeeded >= settings.probes)
    }

    /// Whether a new call may be from a task that a probe has spawned. If many come, they are a crowd's.
    pub(super) fn take_follower(&mut self, usual_time: Nanos, now: Tick) -> bool {
        self.spell.as_mut().filter(|it| it.may_have_spawned(now, usual_time)).is_some_and(|spell| {
            spell.followers = spell.followers.saturating_add(1);
            spell.followers <= MOST_FOLLOWERS
        })
    }

    /// When a call last asked to be a probe, unless one is running.
    pub(super) fn idle_since(&self) -> Option<Tick> {
        self.spell.iter().all(|spell| spell.running.is_empty()).then_some(self.last_asked)
    }

    /// Gives the new probe's number. A healthy call is over within `usual_time`.
    pub(super) fn admit(
        &mut self,
        settings: &Settings,
        ask: Ask,
        usual_time: Nanos,
        now: Tick,
    ) -> Option<u32> {
        let (cooldown, next_extra) = (self.cooldown(settings), self.extra);
        let company = if ask.is_in_a_loop() {
            MOST_COMPANY.into()
        } else {
            u64::from(MOST_FOLLOWERS) * self.tolerance()
        };
        let spell =
            self.spell.get_or_insert_with(|| Spell { next_extra, ..Spell::default() }.into());
        self.last_asked = now;
        let is_due = self.last_probe.as_mut().is_none_or(|(at, refused)| {
            *refused = refused.saturating_add(if ask == Ask::First { ASKS_PER_REFUSAL } else { 1 });
            ask.is_in_a_loop()
                || *refused > REFUSALS_FOR_A_PROBE * ASKS_PER_REFUSAL
                || now.since(*at) >= LONGEST_PROBE_GAP
        });
        // Under a long timeout no probe fails for a while, and the rounds must grow rarer all the same.
        let lapsed_rounds = if settings.follows_traffic() { spell.lapsed_rounds } else { 0 };
        let lapse = settings.cooldown_after(self.failed_spells.saturating_add(lapsed_rounds));
        let has_lapsed = |(_, started): (&u32, &Tick)| now.since(*started) >= lapse;
        if spell.running.last_key_value().is_none_or(has_lapsed) {
            if !is_due && settings.follows_traffic() {
                return None;
            }
            spell.lapsed_rounds =
                spell.lapsed_rounds.saturating_add((!spell.running.is_empty()).into());
            (spell.extra, spell.used) = (spell.next_extra, 0);
            (spell.round_began, spell.followers) = (now, 0);
        }
        while spell.running.first_key_value().is_some_and(has_lapsed) {
            spell.running.pop_first();
            self.has_stalled = true;
        }
        let taken = (spell.running.len() as u32 + spell.succeeded).saturating_add(spell.used);
        let room = settings.probes.saturating_add(spell.extra);
        // A probe may be waiting for a task that it has spawned, whose call is waiting for the probe. So the calls
        // that came just after it go too, once a probe has stalled or if that would cost a long cooldown.
        let joins_the_probe = (self.has_stalled || cooldown > SOON)
            && ask.came_at(now).is_some_and(|came| spell.may_have_spawned(came, usual_time))
            && u64::from(taken.saturating_sub(room)) < company;
        if taken >= room && !joins_the_probe {
            spell.has_lacked_room = true;
            return None;
        }
        spell.admitted = spell.admitted.wrapping_add(1);
        spell.running.insert(spell.admitted, now);
        self.last_probe = Some((now, 0));
        Some(spell.admitted)
    }

    /// For a probe that never began. It has no number if it is of an earlier spell.
    pub(super) fn release(&mut self, number: Option<u32>) {
        self.last_probe = None;
        number.and_then(|number| self.spell.as_mut()?.running.remove(&number));
    }

    /// How many unclear results this spell puts up with: 1, 2, 1, 4, 1, 2, 1, 8 and so on.
    ///
    /// A fixed number would either flood a dead peer, or never be enough for some caller. This one reaches any size
    /// in the end, while its mean grows only with the logarithm of the spells, as in Luby's schedule for restarts.
    fn tolerance(&self) -> u64 {
        1 << self.failed_spells.saturating_add(1).trailing_zeros()
    }

    /// An error with no verdict shows nothing until there are more than `usual`, which a well dependency gives too.
    pub(super) fn judge_unexplained(&mut self, usual: u64) -> Finding {
        let most = usual.max(self.tolerance() / 2);
        let spell = self.spell.get_or_insert_default();
        spell.unexplained_errors += 1;
        if spell.unexplained_errors > most { Finding::Unwell } else { Finding::Nothing }
    }

    /// Returns whether the spell has failed. A call that is nested in a probe has no number.
    pub(super) fn record(
        &mut self,
        number: Option<u32>,
        finding: Finding,
        settings: &Settings,
    ) -> bool {
        let most_silences = self.tolerance() * u64::from(settings.probes);
        let spell = self.spell.get_or_insert_default();
        let was_running = number.and_then(|number| spell.running.remove(&number)).is_some();
        if number.is_some() && finding != Finding::Well {
            spell.used += u32::from(was_running);
            spell.next_extra = spell.next_extra.saturating_add(1);
        }
        match finding {
            Finding::Well => {
                (spell.succeeded, spell.silences, self.last_probe) = (spell.succeeded + 1, 0, None)
            }
            Finding::Nothing if number.is_some() => self.last_probe = None,
            Finding::Silence => spell.silences += 1,
            Finding::Nothing | Finding::Unwell => {}
        }
        finding == Finding::Unwell || spell.silences > most_silences
    }

    /// A failure restores the number of probes, unless it `may_be_a_refusal` of ours that has lost its type on the
    /// way, as in a `String`.
    pub(super) fn fail_spell(&mut self, may_be_a_refusal: bool, settings: &Settings) {
        let Spell { extra, has_lacked_room, .. } = **self.spell.get_or_insert_default();
        let doubled = extra.saturating_mul(2).saturating_add(settings.probes);
        self.extra = if may_be_a_refusal && has_lacked_room { doubled } else { 0 };
        self.failed_spells = self.failed_spells.saturating_add(1);
    }
}
