//! Turns an `Instant` into a number.
//!
//! `duration_since` takes about 90 instructions, a sixth of a healthy call. But an `Instant` hands its
//! seconds and nanoseconds to any `Hasher`, which takes five. std does not promise that, so it is
//! tested once against `duration_since`, which serves wherever the test fails.

use std::hash::{Hash, Hasher};
use std::time::{Duration, Instant};

use once_cell::sync::Lazy;

/// The reading at the epoch. It is above zero because a paused clock may be behind the real one.
const AT_EPOCH: u64 = 1 << 56;

struct Epoch {
    instant: Instant,
    /// What to add to an instant's parts, if they can be read.
    offset: Option<u64>,
}

static EPOCH: Lazy<Epoch> = Lazy::new(|| {
    let instant = Instant::now();
    let is_right = [1, 999_999_999, 1_000_000_001, 86_400_500_000_000].into_iter().all(|later| {
        parts(instant + Duration::from_nanos(later))
            == parts(instant).checked_add(later).unwrap_or(0)
    });
    Epoch { instant, offset: AT_EPOCH.checked_sub(parts(instant)).filter(|_| is_right) }
});

#[inline]
pub(super) fn reading(instant: Instant) -> u64 {
    match EPOCH.offset {
        Some(offset) => parts(instant).wrapping_add(offset),
        None => by_subtraction(instant),
    }
}

#[cold]
fn by_subtraction(instant: Instant) -> u64 {
    let nanos = |length: Duration| u64::try_from(length.as_nanos()).unwrap_or(u64::MAX);
    let (ahead, behind) = (instant - EPOCH.instant, EPOCH.instant - instant);
    AT_EPOCH.saturating_add(nanos(ahead)).saturating_sub(nanos(behind))
}

pub(super) fn instant(reading: u64) -> Instant {
    match reading.checked_sub(AT_EPOCH) {
        Some(ahead) => EPOCH.instant + Duration::from_nanos(ahead),
        None => EPOCH.instant - Duration::from_nanos(AT_EPOCH - reading),
    }
}

#[inline]
fn parts(instant: Instant) -> u64 {
    struct Nanoseconds(u64);

    impl Hasher for Nanoseconds {
        fn write(&mut self, _: &[u8]) {}

        #[inline]
        fn write_u64(&mut self, seconds: u64) {
            self.0 = seconds.wrapping_mul(1_000_000_000);
        }

        #[inline]
        fn write_u32(&mut self, nanoseconds: u32) {
            self.0 = self.0.wrapping_add(nanoseconds.into());
        }

        fn finish(&self) -> u64 {
            self.0
        }
    }

    let mut sum = Nanoseconds(0);
    instant.hash(&mut sum);
    sum.0
}

#[cfg(all(test, not(resilient_loom)))]
#[test]
fn both_ways_give_the_same_reading() {
    let now = Instant::now();
    for at in [now, now - Duration::from_millis(1), now + Duration::new(86_400 * 365, 7)] {
        assert_eq!((reading(at), instant(reading(at))), (by_subtraction(at), at));
    }
}
