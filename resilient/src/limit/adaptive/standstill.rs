//! Tells a hung dependency from a limit that has deadlocked. Pure.
//!
//! An attempt may wait for a task that it has spawned, whose call is in the queue. Once all the slots are held
//! by such attempts nothing is answered, just as if the dependency had hung. Only trying tells them apart: a door
//! opens for a moment, so that a new call and the one that it spawns both get by. If they are answered while
//! those in the slots are not, the limit itself is what everyone is waiting for.
//!
//! `long` is far longer than an attempt should take.
//!
//! The worlds that need its rules, by the name of a scenario or the seed of a random overload:
//!
//! - In a long silence the doors grow rare, and the trickle slows down. Otherwise more is added to a backlog, which
//!   costs seed 6245 six points.
//! - Three overtakes show a deadlock, unless they are far apart. Otherwise attempts that wait for their spawned tasks
//!   hold every slot. No world is long enough to show chance overtakes adding up.

use crate::base::time::{Nanos, Tick};

/// The doors take turns. Each is open for this part of `long`, and for at most this many calls. The widest
/// covers a call that spawns only at the end of its own work.
const DOORS: [(Nanos, u64); 4] = [(256, 4), (64, 8), (16, 32), (4, 128)];
/// In `long`s. A shorter silence is common where many clients each have a slot or two.
const FIRST_PAUSE: u64 = 4;
/// The same, for calls with no time limit, whose slots nothing else will free.
const FIRST_PAUSE_UNTIMED: u64 = 2;
/// In `long`s, before the doors start over. A hung dependency is then sent 0.25% of the traffic.
const LATER_PAUSE: u64 = 32;
/// In `long`s.
pub(super) const SLOWEST_TRICKLE: u64 = 4;

/// An answer has overtaken the slots only if they have been silent for this many times its latency.
const FAR_QUICKER: u64 = 4;
/// Attempts that were lost are overtaken too, but only twice: by then `Overtaken` has written them off.
const OVERTAKES: u32 = 3;
/// In `long`s. Overtakes that are further apart are chance.
const FORGOTTEN_AFTER: u64 = 8;

/// Whether an attempt ended because a call in a task that it had spawned was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Starved {
    No,
    /// Its error has no verdict, as a refusal has none once it is a `String`.
    Perhaps,
    Yes,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Standstill {
    silent_since: Tick,
    next_door: usize,
    opened: Tick,
    closes: Tick,
    calls_left: u64,
    overtakes: u32,
    last_overtake: Tick,
}

impl Standstill {
    /// Silence means something only while calls are being held.
    pub(super) fn since(now: Tick) -> Self {
        Self { silent_since: now, ..Self::default() }
    }

    fn has_opened(&self) -> bool {
        self.opened > self.silent_since
    }

    /// Whether a call that has just come, and finds every slot taken, goes all the same.
    pub(super) fn lets_by(&mut self, long: Nanos, is_timed: bool, now: Tick) -> bool {
        let pause = match self.next_door {
            0 if self.has_opened() => LATER_PAUSE,
            0 if self.overtakes == 0 && is_timed => FIRST_PAUSE,
            0 if self.overtakes == 0 => FIRST_PAUSE_UNTIMED,
            _ => 1,
        };
        if now.since(self.silent_since.max(self.opened)) >= long.saturating_mul(pause) {
            let (part, calls) = DOORS[self.next_door];
            (self.opened, self.closes, self.calls_left) = (now, now.after(long / part), calls);
            self.next_door = (self.next_door + 1) % DOORS.len();
        }
        let is_open = now <= self.closes && self.calls_left > 0;
        self.calls_left -= u64::from(is_open);
        is_open
    }

    /// The limit's trickle slows down in a long silence, which makes up for what the doors let by. After an overtake it
    /// does not wait for a slow spell's pace, since workers that are all waiting bring no new calls to the doors.
    pub(super) fn trickle_gap(&self, long: Nanos, at_the_pace: Nanos) -> Nanos {
        match self.overtakes {
            0 if self.has_opened() => at_the_pace.saturating_mul(SLOWEST_TRICKLE),
            0 => at_the_pace,
            _ => long,
        }
    }

    pub(super) fn is_shown_by(&self, starved: Starved, long: Nanos, now: Tick) -> bool {
        starved == Starved::Yes
            || (starved == Starved::Perhaps && now.since(self.silent_since) >= long)
    }

    /// Takes an answer, and whether every slot is still taken. Returns whether the limit has deadlocked.
    pub(super) fn note_answer(
        &mut self,
        ran: Nanos,
        is_full: bool,
        long: Nanos,
        now: Tick,
    ) -> bool {
        let silence = now.since(std::mem::replace(&mut self.silent_since, now));
        if now.since(self.last_overtake) >= long.saturating_mul(FORGOTTEN_AFTER) {
            self.overtakes = 0;
        }
        if is_full && silence >= long.max(ran.saturating_mul(FAR_QUICKER)) {
            (self.overtakes, self.last_overtake) = (self.overtakes + 1, now);
        } else if self.overtakes == 0 {
            self.next_door = 0;
        }
        self.overtakes >= OVERTAKES
    }
}
