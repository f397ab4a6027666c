//! What a breaker counts, for itself and for its keys.

use std::time::Duration;

use super::latency::Latency;
use super::meter::{Event, Meter};
use super::{Counts, Stats};
use crate::base::time::{Nanos, Tick};
use crate::breaker::Breaker;
use crate::breaker::state::State;
use crate::limit::Load;

impl Breaker {
    /// What it has seen.
    pub fn stats(&self) -> Stats {
        let now = Tick::now();
        let (state, mode, last_change, mut results) = self.look(now, |machine| {
            (machine.state(), machine.mode(), machine.last_change, machine.results())
        });
        let Load { mut in_flight, mut waiting, limit, cost_left, learnt_rate } = self.load(now);
        let (mut keys, mut open_keys, mut limited_keys) = (0, 0, 0);
        let all_keys = self.0.keys.read().all();
        for key in all_keys {
            let (state, key_results) =
                key.look(now, |machine| (machine.state(), machine.results()));
            results += key_results;
            let load = key.load(now);
            in_flight += load.in_flight;
            waiting += load.waiting;
            limited_keys += u64::from(load.limit.is_some());
            keys += 1;
            open_keys += u64::from(state != State::Closed);
        }
        let reading = self.0.meter.read(now);
        Stats {
            state,
            mode,
            last_transition: last_change
                .map(|change| (change.reason, Duration::from_nanos(now.since(change.at)))),
            window: Counts::of(reading.window).judged(results),
            total: Counts::of(reading.total),
            in_flight,
            waiting,
            limit,
            limited_keys,
            cost_left,
            learnt_rate,
            latency: reading.latency,
            keys,
            open_keys,
        }
    }

    fn load(&self, now: Tick) -> Load {
        let load = self.0.limiter.load(now);
        Load { in_flight: load.in_flight + self.0.circuit.tally.uncounted().running, ..load }
    }

    /// Its own statistics, and for a key also those of the breaker that it came from.
    #[inline]
    pub(in crate::breaker) fn each_meter(&self, act: impl Fn(&Meter)) {
        act(&self.0.meter);
        if let Some(keyed) = &self.0.keyed {
            act(&keyed.named_meter);
        }
    }

    #[inline(always)] // See `RawPermit::tally`.
    pub(in crate::breaker) fn count_success(&self, ran: Nanos) {
        let named = self.0.keyed.as_ref().map_or(&self.0.meter, |keyed| {
            self.0.meter.increment(Event::Succeeded);
            &keyed.named_meter
        });
        named.count_success(ran);
    }

    #[inline]
    pub(crate) fn count(&self, event: Event, now: Tick) {
        self.each_meter(|meter| meter.count(event, now));
    }

    pub(crate) fn may_log_fallback(&self, now: Tick) -> bool {
        self.named_meter().fallback_logs.allows(now)
    }

    /// The latencies of the named breaker, which its keys share.
    /// For each of a few bounds, how many healthy attempts have taken less, since the start. Unlike percentiles, these
    /// can be summed across processes.
    ///
    /// There are two bounds for each doubling, from half a millisecond to a minute. The last is `Duration::MAX`.
    pub fn latency_histogram(&self) -> Vec<(Duration, u64)> {
        let (bounded, all) = self.latency().map(Latency::histogram).unwrap_or_default();
        let bounded =
            bounded.into_iter().map(|(micros, under)| (Duration::from_micros(micros), under));
        bounded.chain([(Duration::MAX, all)]).collect()
    }

    pub(crate) fn latency(&self) -> Option<&Latency> {
        self.named_meter().latency.as_ref()
    }

    #[inline]
    pub(super) fn named_meter(&self) -> &Meter {
        self.0.keyed.as_ref().map_or(&self.0.meter, |keyed| &keyed.named_meter)
    }
}
