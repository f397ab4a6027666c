//! The flights that a call may enter: at most one for each key.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::flight::{Flight, Seat};
use super::key::Key;
use super::standing::Standing;
use crate::base::sync::{Mutex, MutexGuard};
use crate::context::freshness;

const SHARDS: usize = 64;

/// By their key's hash, and then their number. So one is removed without the user's `Eq`, and no room is kept.
type Flights = BTreeMap<(u64, u64), Arc<Flight>>;

/// Its own cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Shard(Mutex<Flights>);

/// A shard is locked only to find, add or remove a flight, and before that flight's own lock.
pub(crate) struct Table(Vec<Shard>);

impl Table {
    pub(crate) fn new() -> Self {
        Self((0..SHARDS).map(|_| Shard::default()).collect())
    }

    /// A seat in this key's flight, or else as the runner of a new one.
    pub(crate) fn enter(&self, key: &Key, standing: Standing) -> Seat<'_> {
        let mut flights = self.shard(key);
        let mut with_its_hash = flights.range((key.hash, 0)..=(key.hash, u64::MAX));
        if let Some((&place, flight)) = with_its_hash.find(|(_, flight)| flight.key == *key) {
            let new_enough = Some(flight).filter(|flight| flight.number > standing.too_old);
            if let Some(seat) = new_enough.and_then(|it| Seat::of_waiter(self, it, standing)) {
                return seat;
            }
            // If it stayed, a caller could get the new flight's value, and then this one's older value.
            flights.remove(&place);
        }
        let number = freshness::number_for_a_run();
        let seat = Seat::in_new_flight(self, key.clone(), number, standing);
        flights.insert((key.hash, number), seat.flight.clone());
        seat
    }

    pub(super) fn remove(&self, flight: &Flight) {
        self.shard(&flight.key).remove(&(flight.key.hash, flight.number));
    }

    fn shard(&self, key: &Key) -> MutexGuard<'_, Flights> {
        self.0[key.hash as usize % SHARDS].0.lock()
    }

    #[cfg(all(test, resilient_loom))]
    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(|shard| shard.0.lock().is_empty())
    }
}
