//! The one line beside a plain retry loop, in worlds that are drawn at random.
//!
//! It takes the first seed and the number of worlds, and lists each world that falls under 90%.

// The tests use parts of it that this does not.
#[allow(dead_code, unused_imports)]
#[path = "../../../../tests/support/simulation/mod.rs"]
mod simulation;

use std::error::Error;

use resilient::BreakerConfig;
use simulation::worlds::{Class, Comparison, compare};

fn main() -> Result<(), Box<dyn Error>> {
    let numbers: Vec<u64> =
        std::env::args().skip(1).map(|it| it.parse()).collect::<Result<_, _>>()?;
    let [first, count] = numbers[..] else {
        return Err("give the first seed and the number of worlds".into());
    };
    let all =
        Vec::from_iter((first..first + count).map(|seed| compare(seed, BreakerConfig::new())));
    println!("| class | worlds | fewer | more | worst | slower | most load | the loop's |");
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    Class::ALL.into_iter().for_each(|class| print_row(class, &all));
    let least = |class| if class == Class::Untroubled { 0.99 } else { 0.9 };
    all.iter().filter(|it| it.ratio < least(it.class)).for_each(|it| println!("{it}"));
    Ok(())
}

fn print_row(class: Class, all: &[Comparison]) {
    let worlds = || all.iter().filter(|it| it.class == class);
    let count = worlds().count();
    let percent = |part: usize| 100.0 * part as f64 / count as f64;
    let fewer = percent(worlds().filter(|it| it.ratio < 0.99).count());
    let more = percent(worlds().filter(|it| it.ratio > 1.01).count());
    let slower = percent(worlds().filter(|it| it.is_slower).count());
    let worst = worlds().map(|it| 100.0 * it.ratio).fold(100.0, f64::min);
    let paced = || worlds().filter(|it| !it.world.starts_all_at_once());
    let ours = paced().map(|it| it.load).fold(0.0, f64::max);
    let plain = paced().map(|it| it.plain_load).fold(0.0, f64::max);
    println!(
        "| {class:?} | {count} | {fewer:.1}% | {more:.1}% | {worst:.0}% | {slower:.1}% | {ours:.2} | {plain:.2} |"
    );
}
