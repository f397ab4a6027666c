//! What `Replicas::pick` takes, with the drop of its handle, by the size of the set.

use std::hint::black_box;
use std::time::Instant;

use resilient::Replicas;

const PICKS: u32 = 100_000;

fn main() {
    println!("| replicas | ns for a pick |\n|--:|--:|");
    for size in [10, 100, 10_000] {
        let replicas = Replicas::new("hosts", (0..size).map(|index| (index, index)));
        let round = |_| {
            let start = Instant::now();
            (0..PICKS).for_each(|_| drop(black_box(replicas.pick())));
            start.elapsed() / PICKS
        };
        let mut rounds = Vec::from_iter((0..21).map(round));
        rounds.sort();
        println!("| {size} | {} |", rounds[10].as_nanos());
    }
}
