//! One layer's budget, which earns nothing from calls. No script lasts long enough to have a usual rate.

#[derive(Clone, Default)]
pub struct Account {
    pub reserve: u32,
    granted: u32,
    wasted: u32,
    good: u32,
    failed: u32,
    failures_in_a_row: u32,
    is_back: bool,
    /// When the next retry may go unpaid in an outage, and the gap after it.
    scout: Option<(u64, u64)>,
    /// What the running retry has paid.
    pub paid: Option<u32>,
}

impl Account {
    pub fn note_failure(&mut self, is_retry: bool) {
        self.failed += u32::from(is_retry);
        (self.failures_in_a_row, self.is_back) = (self.failures_in_a_row + 1, false);
    }

    pub fn note_success(&mut self, is_final: bool) {
        self.is_back |= self.failures_in_a_row >= 16;
        (self.failures_in_a_row, self.scout) = (0, None);
        if let Some(paid) = self.paid.take().filter(|_| is_final) {
            (self.wasted, self.good) = (self.wasted - paid, self.good + 1);
        }
    }

    fn pay(&mut self, allowance: u32) -> bool {
        let can = self.wasted < allowance && (self.granted < self.reserve || self.failed == 0);
        (self.granted, self.wasted) = (self.granted + u32::from(can), self.wasted + u32::from(can));
        can
    }

    pub fn grant_hedge(&mut self) -> bool {
        self.pay(self.reserve)
    }

    pub fn grant_retry(&mut self) -> bool {
        self.paid = self.pay(self.reserve).then_some(1);
        self.paid.is_some()
    }

    pub fn grant_to_waiter(&mut self, now: u64) -> bool {
        let is_free = self.is_back && self.failed < self.reserve + 16;
        if !is_free && self.pay(self.reserve + self.good) {
            self.paid = Some(1);
        } else if is_free || self.is_time_to_scout(now) {
            (self.paid, self.granted) = (Some(0), self.granted + 1);
        }
        self.paid.is_some()
    }

    fn is_time_to_scout(&mut self, now: u64) -> bool {
        if self.failures_in_a_row < 16 {
            return false;
        }
        let (due, gap) = *self.scout.get_or_insert((now + 100, 200));
        if now >= due {
            self.scout = Some((now + gap, 2 * gap));
        }
        now >= due
    }
}
