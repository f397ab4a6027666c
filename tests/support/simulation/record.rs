//! What the callers saw, and the scores that follow from it. Times are seconds.

use std::ops::Range;

use super::Scenario;
use super::dependency::Seen;

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub(super) client: usize,
    pub(super) arrived: f64,
    pub(super) ended: f64,
    pub(super) succeeded: bool,
}

pub struct Record {
    scenario: Scenario,
    /// In order of arrival.
    calls: Vec<Call>,
    seen: Seen,
}

impl Record {
    pub(super) fn new(scenario: Scenario, mut calls: Vec<Call>, seen: Seen) -> Self {
        calls.sort_by(|a, b| a.arrived.total_cmp(&b.arrived));
        Self { scenario, calls, seen }
    }

    pub fn served(&self) -> usize {
        self.calls.iter().filter(|call| call.succeeded).count()
    }

    /// Whether every call succeeded, with one attempt for each of its requests.
    pub fn is_untroubled(&self) -> bool {
        self.served() == self.calls.len()
            && self.seen.attempts.len() == self.calls.len() * self.scenario.fan_out
    }

    /// The attempts in the trouble, less the budget's reserve, over the larger of the calls in it and
    /// the load before it. A trouble that is shorter than the budget's 10 s is taken to last that long.
    pub fn load(&self) -> f64 {
        let Scenario { calm_before, trouble_lasts, .. } = self.scenario;
        let (length, before) = (trouble_lasts.max(10.0), calm_before.min(10.0));
        let (times, earlier) =
            (calm_before..calm_before + length, calm_before - before..calm_before);
        let demand = count_in(&self.seen.calls, times.clone());
        let usual = count_in(&self.seen.attempts, earlier) / before * length;
        let reserve = 20.0 * (length / 10.0).ceil();
        (count_in(&self.seen.attempts, times) - reserve).max(0.0) / demand.max(usual).max(1.0)
    }

    /// The share of the calls that arrived in these times that failed in no time.
    pub fn failed_at_once(&self, times: Range<f64>) -> f64 {
        let calls = self.arrived_in(times);
        // tokio's timers round up to a millisecond, and so does a call's arrival.
        let at_once = calls.iter().filter(|it| !it.succeeded && it.ended - it.arrived < 0.0011);
        at_once.count() as f64 / calls.len() as f64
    }

    fn arrived_in(&self, times: Range<f64>) -> &[Call] {
        let index = |time| self.calls.partition_point(|call| call.arrived < time);
        &self.calls[index(times.start)..index(times.end)]
    }

    fn answers_in_trouble(&self) -> impl Iterator<Item = &Call> {
        self.calls
            .iter()
            .filter(|call| call.succeeded && self.scenario.in_trouble().contains(&call.ended))
    }

    /// The share of what the troubled dependency could do that reached callers in time.
    pub fn share_of_capacity(&self) -> f64 {
        let Scenario { calm, trouble, trouble_lasts, fan_out, flips, .. } = self.scenario;
        if trouble.long > 0.0 {
            return self.share_of_work();
        }
        let possible = match flips {
            Some(_) => (trouble.capacity() + calm.calls_per_second) / 2.0,
            None => trouble.capacity(),
        };
        (self.answers_in_trouble().count() * fan_out) as f64 / (possible * trouble_lasts)
    }

    /// The share of the workers' time, in the trouble, that went on requests whose callers were still waiting.
    pub fn share_of_work(&self) -> f64 {
        self.seen.useful_work / (self.scenario.trouble.workers as f64 * self.scenario.trouble_lasts)
    }

    pub fn answered_in_trouble(&self) -> usize {
        self.answers_in_trouble().count()
    }

    /// Of the favoured jobs that began in these times, the share that succeeded and their median time.
    pub fn favoured(&self, times: Range<f64>) -> (f64, f64) {
        let jobs = || self.seen.favoured.iter().filter(|(began, _)| times.contains(began));
        let mut took = Vec::from_iter(jobs().filter_map(|(_, took)| *took));
        took.sort_by(f64::total_cmp);
        let median = took.get(took.len() / 2).copied().unwrap_or(f64::MAX);
        (took.len() as f64 / jobs().count() as f64, median)
    }

    /// The share of the calls that arrived during the trouble that succeeded.
    pub fn success(&self) -> f64 {
        success(self.arrived_in(self.scenario.in_trouble()))
    }

    pub fn attempts_per_call(&self) -> f64 {
        let times = self.scenario.in_trouble();
        count_in(&self.seen.attempts, times.clone()) / self.arrived_in(times).len() as f64
    }

    /// The time from the end of the trouble to the first second that has calls, of which 99% succeed.
    pub fn recovery(&self) -> Option<f64> {
        let end = self.scenario.in_trouble().end;
        let mut delays = (0..)
            .map(|tenths| f64::from(tenths) / 10.0)
            .take_while(|delay| end + delay + 1.0 <= self.scenario.length());
        delays.find(|delay| success(self.arrived_in(end + delay..end + delay + 1.0)) >= 0.99)
    }

    /// The time from the end of the trouble to the last call that failed.
    pub fn last_failure(&self) -> f64 {
        let end = self.scenario.in_trouble().end;
        let failed = self.calls.iter().filter(|call| !call.succeeded);
        failed.map(|call| call.ended - end).fold(0.0, f64::max)
    }

    /// The calls that were answered in these times, as a share of those that arrived in them.
    pub fn pace_in(&self, times: Range<f64>) -> f64 {
        let answers = self.calls.iter().filter(|it| it.succeeded && times.contains(&it.ended));
        answers.count() as f64 / self.arrived_in(times).len() as f64
    }

    /// The answers of the client that got fewest, as a share of the mean.
    pub fn fairness(&self) -> f64 {
        let mut answers = vec![0; self.scenario.clients];
        self.answers_in_trouble().for_each(|call| answers[call.client] += 1);
        (answers.iter().min().unwrap() * answers.len()) as f64
            / answers.iter().sum::<usize>() as f64
    }

    /// The median time that a successful call took during the trouble.
    pub fn latency(&self) -> Option<f64> {
        quantile(self.answers_in_trouble(), 0.5)
    }

    /// The same, of those that arrived in the trouble's second half.
    pub fn settled_latency(&self) -> Option<f64> {
        let Range { start, end } = self.scenario.in_trouble();
        quantile(self.arrived_in(start.midpoint(end)..end).iter(), 0.5)
    }

    pub fn p99(&self) -> Option<f64> {
        quantile(self.arrived_in(self.scenario.in_trouble()).iter(), 0.99)
    }

    pub fn p99_of_all(&self) -> Option<f64> {
        quantile(self.calls.iter(), 0.99)
    }

    pub fn answers_each_second(&self) -> Vec<u32> {
        let mut answers = vec![0; self.scenario.length() as usize];
        for call in self.calls.iter().filter(|call| call.succeeded) {
            answers.get_mut(call.ended as usize).into_iter().for_each(|count| *count += 1);
        }
        answers
    }
}

fn count_in(moments: &[f64], times: Range<f64>) -> f64 {
    moments.iter().filter(|moment| times.contains(moment)).count() as f64
}

fn success(calls: &[Call]) -> f64 {
    calls.iter().filter(|call| call.succeeded).count() as f64 / calls.len() as f64
}

fn quantile<'a>(calls: impl Iterator<Item = &'a Call>, share: f64) -> Option<f64> {
    let mut times =
        Vec::from_iter(calls.filter(|call| call.succeeded).map(|call| call.ended - call.arrived));
    times.sort_by(f64::total_cmp);
    times.get((times.len() as f64 * share) as usize).copied()
}
