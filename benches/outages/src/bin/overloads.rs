//! The one line in lasting overloads that are drawn at random.
//!
//! It takes the first seed and the number of worlds of each kind, and lists each world that misses its goal.

// The tests use parts of it that this does not.
#[allow(dead_code, unused_imports)]
#[path = "../../../../tests/support/simulation/mod.rs"]
mod simulation;

use std::error::Error;

use simulation::overloads::{Twist, play};

fn main() -> Result<(), Box<dyn Error>> {
    let numbers: Vec<u64> =
        std::env::args().skip(1).map(|it| it.parse()).collect::<Result<_, _>>()?;
    let [first, count @ (1..)] = numbers[..] else {
        return Err("give the first seed and the number of worlds".into());
    };
    for twist in Twist::ALL {
        let (what, goal) = twist.goal();
        let mut all = Vec::from_iter((first..first + count).map(|seed| play(seed, twist)));
        all.sort_by(|one, other| one.figure.total_cmp(&other.figure));
        let [worst, tenth, median] = [0, all.len() / 10, all.len() / 2].map(|at| all[at].figure);
        let missed = &all[..all.partition_point(|it| it.figure < goal)];
        println!(
            "{twist:?}, {what}: median {median:.3}, nine in ten {tenth:.3}, worst {worst:.3}; {} under {goal}",
            missed.len()
        );
        missed.iter().for_each(|it| println!("  {it}"));
    }
    Ok(())
}
