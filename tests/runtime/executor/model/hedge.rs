//! Two attempts at once, in a layer that has nothing nested in it.

use resilient::Classify;

use super::{Answer, Dropped, Effect, Returned, World, delay_of};
use crate::prelude::*;

/// With nothing nested, an attempt's whole future is known when it starts.
struct Runner {
    started: u64,
    ends: u64,
    /// `None` if its time runs out.
    result: Option<Result<(), Fault>>,
}

impl Runner {
    fn verdict(&self) -> Option<Verdict> {
        Some(self.result.as_ref()?.as_ref().map_or_else(Fault::classify, |()| Verdict::healthy()))
    }
}

impl World<'_> {
    /// Gives the start and the result of the attempt that decides, and records the other.
    pub(super) fn race(
        &mut self,
        depth: usize,
        delay: u64,
        deadline: u64,
        dropped_at: u64,
    ) -> (u64, Result<Returned, Dropped>) {
        let mut decider = self.start(depth, deadline);
        let due = self.now + delay;
        if due < decider.ends.min(deadline) && due <= dropped_at && self.pay_for_hedge(depth) {
            (self.now, self.hedges) = (due, self.hedges + 1);
            let mut other = self.start(depth, deadline);
            if other.ends < decider.ends {
                std::mem::swap(&mut decider, &mut other);
            }
            if decider.ends > dropped_at {
                self.record_cut(depth, dropped_at - other.started);
            } else if !decider.verdict().is_some_and(|verdict| verdict.is_healthy()) {
                self.record_failed(depth, &decider, deadline);
                decider = other;
            }
        }
        self.now = decider.ends.min(dropped_at);
        let result = decider.result.filter(|_| decider.ends <= dropped_at).ok_or(Dropped);
        (
            decider.started,
            result.map(|result| Returned {
                result,
                gave_up: false,
                ran_short: false,
                out_of_time: false,
            }),
        )
    }

    fn start(&mut self, depth: usize, deadline: u64) -> Runner {
        let layer = &self.script.layers[depth];
        let body = layer.body(self.layers[depth].attempts);
        self.layers[depth].attempts += 1;
        self.starts.push((depth, self.now));
        let Answer::Own(result) = body.answer else { panic!("only the innermost layer hedges") };
        let (ends, until) = (self.now + body.before + body.after, layer.until(self.now, deadline));
        if ends > until && layer.timeout.or(layer.deadline).is_some() {
            return Runner { started: self.now, ends: until, result: None };
        }
        Runner { started: self.now, ends, result: Some(result) }
    }

    fn pay_for_hedge(&mut self, depth: usize) -> bool {
        self.script.layers[depth].persist
            || (!self.is_spent(depth) && self.layers[depth].budget.grant_hedge())
    }

    fn record_failed(&mut self, depth: usize, runner: &Runner, deadline: u64) {
        match runner.verdict() {
            Some(verdict) => self.record(depth, verdict),
            None if runner.ends < deadline => self.record(depth, Verdict::failure()),
            None => self.record_cut(depth, runner.ends - runner.started),
        }
        self.layers[depth].come_back_at = runner.ends + runner.verdict().map_or(0, delay_of);
        if !runner.verdict().is_some_and(|it| it.is_not_applied()) {
            self.layers[depth].effect = Effect::OfFailure;
        }
    }

    fn record_cut(&mut self, depth: usize, ran: u64) {
        if self.script.layers[depth].was_hung(ran) {
            self.record(depth, Verdict::failure());
        }
    }
}
