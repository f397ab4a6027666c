//! The scores, as Markdown. Each cell is the best of a contender's records.

use crate::Contender;
use crate::simulation::{Kind, Record, Scenario};

pub fn print(scenarios: &[Scenario], contenders: &[Contender]) {
    let table = |title: &str, kind, cell: &dyn Fn(usize, &[Record]) -> String| {
        let names: Vec<_> = contenders.iter().map(|contender| contender.name).collect();
        println!("| {title} | {} |\n|---|{}", names.join(" | "), "--:|".repeat(names.len()));
        for (row, scenario) in scenarios.iter().enumerate().filter(|(_, s)| s.kind == kind) {
            let cells: Vec<_> = contenders
                .iter()
                .map(|contender| &contender.records[row])
                .map(|records| if records.is_empty() { "-".into() } else { cell(row, records) })
                .collect();
            println!("| {} | {} |", scenario.name, cells.join(" | "));
        }
        println!();
    };
    let success = |row: usize, records: &[Record]| {
        let no_breaker = contenders[0].records[row][0].success();
        format!("{:.1}", 100.0 * highest(records, Record::success) / no_breaker)
    };
    let recovery = |_, records: &[Record]| {
        let soonest = records.iter().filter_map(Record::recovery).min_by(f64::total_cmp);
        soonest.map_or("no".into(), |seconds| format!("{seconds:.1}"))
    };

    table("Overload: % of capacity", Kind::Overload, &|_, records| {
        format!("{:.0}", 100.0 * highest(records, Record::share_of_capacity))
    });
    table("Overload: median ms to an answer", Kind::Overload, &|_, records| {
        let shortest = records.iter().filter_map(Record::latency).min_by(f64::total_cmp);
        shortest.map_or("none".into(), |seconds| format!("{:.0}", seconds * 1e3))
    });
    table("Overload: seconds to recover", Kind::Overload, &recovery);
    table("Flaky: % of no breaker's success", Kind::Flaky, &success);
    table("Healthy: % of no breaker's success", Kind::Healthy, &success);
    table("Down: attempts per call", Kind::Down, &|_, records| {
        format!("{:.3}", records.iter().map(Record::attempts_per_call).fold(f64::MAX, f64::min))
    });
    table("Down: seconds to recover", Kind::Down, &recovery);
}

fn highest(records: &[Record], score: fn(&Record) -> f64) -> f64 {
    records.iter().map(score).fold(0.0, f64::max)
}
