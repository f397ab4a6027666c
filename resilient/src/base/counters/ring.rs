//! A window that rolls in ten steps. Pure: the time is an argument.

use std::ops::AddAssign;

use crate::base::time::{Nanos, Tick};

pub(crate) const STEPS: u64 = 10;

#[derive(Clone, Debug)]
pub(crate) struct Ring<T> {
    origin: Tick,
    step: Nanos,
    /// The newest step, counted from `origin`. It never goes back, so a late record joins it.
    head: u64,
    slots: [T; STEPS as usize],
}

impl<T: Copy + Default + AddAssign> Ring<T> {
    pub(crate) fn new(origin: Tick, step: Nanos) -> Self {
        Self { origin, step, head: 0, slots: Default::default() }
    }

    pub(crate) fn step(&self) -> Nanos {
        self.step
    }

    pub(crate) fn advance(&mut self, now: Tick) {
        let head = self.head.max(now.since(self.origin) / self.step);
        for passed in 0..(head - self.head).min(STEPS) {
            self.slots[((head - passed) % STEPS) as usize] = T::default();
        }
        self.head = head;
    }

    pub(crate) fn add(&mut self, value: T) {
        self.slots[(self.head % STEPS) as usize] += value;
    }

    /// The step that was the newest at that time, if it is still in the window.
    pub(crate) fn at(&mut self, time: Tick) -> Option<&mut T> {
        let index = (time.since(self.origin) / self.step).min(self.head);
        (self.head - index < STEPS).then(|| &mut self.slots[(index % STEPS) as usize])
    }

    pub(crate) fn newest(&self) -> T {
        self.slots[(self.head % STEPS) as usize]
    }

    pub(crate) fn sum(&self) -> T {
        self.sum_of(|_| true)
    }

    pub(crate) fn sum_of(&self, counts: impl Fn(&T) -> bool) -> T {
        let mut sum = T::default();
        self.slots.into_iter().filter(counts).for_each(|slot| sum += slot);
        sum
    }

    pub(crate) fn clear(&mut self) {
        self.slots = Default::default();
    }

    /// When the oldest step began.
    pub(crate) fn begins_at(&self) -> Tick {
        self.start_of(self.head.saturating_sub(STEPS - 1))
    }

    /// When the newest step ends.
    pub(crate) fn turns_at(&self) -> Tick {
        self.start_of(self.head).after(self.step)
    }

    /// Changes the length of a step. Each old step is kept as of the time it began.
    pub(crate) fn resize(&mut self, step: Nanos) {
        let mut resized = Self::new(self.origin, step);
        for index in self.head.saturating_sub(STEPS - 1)..=self.head {
            resized.advance(self.start_of(index));
            resized.add(self.slots[(index % STEPS) as usize]);
        }
        *self = resized;
    }

    fn start_of(&self, index: u64) -> Tick {
        self.origin.after(index * self.step)
    }
}
