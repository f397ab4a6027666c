//! Instructions for each call, counted by callgrind. Unlike a time, the count is the same on any
//! processor of one kind. It fails if one of ours is over its limit, or the layer costs more than tower's own.

use std::hint::black_box;
use std::process::{Command, ExitCode};

use resilient_benches::multi_thread;
use resilient_benches::stacks::{Backon, Body, Keyed, Ours, Stack, our_layer, tower};

/// A name, and an alarm that is 5 to 15% above what ours takes, which varies a little with the processor. Tune for time, not for this.
const SHAPES: [(&str, u64); 3] =
    [("Ready at once", 1_147), ("Suspends once", 2_386), ("Ready, with `key`", 1_625)];

/// The difference between two runs leaves out start-up and warming.
const CALLS: [u64; 2] = [10_000, 60_000];

fn main() -> ExitCode {
    if let [shape, stack, calls] = &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        let calls = calls.parse().unwrap();
        let body = if shape == SHAPES[1].0 { Body::Suspends } else { Body::Ready };
        match stack.as_str() {
            "peer" => make_calls(Backon::closed(), body, calls),
            "layer" => make_calls(our_layer(), body, calls),
            "tower" => make_calls(tower(), body, calls),
            _ if shape == SHAPES[2].0 => make_calls(Keyed, body, calls),
            _ => make_calls(Ours::closed(), body, calls),
        }
        return ExitCode::SUCCESS;
    }

    println!(
        "| Instructions per call | resilient | backon + timeout + recloser | our limit |\n|---|--:|--:|--:|"
    );
    let mut code = ExitCode::SUCCESS;
    for (shape, limit) in SHAPES {
        let ours = per_call(shape, "ours");
        let peer =
            if shape == SHAPES[2].0 { "-".into() } else { per_call(shape, "peer").to_string() };
        println!("| {shape} | {ours} | {peer} | {limit} |");
        if ours > limit {
            code = ExitCode::FAILURE;
        }
    }

    println!(
        "\n| Instructions per call | `PolicyLayer` | tower + tower-resilience |\n|---|--:|--:|"
    );
    for (shape, _) in &SHAPES[..2] {
        let [ours, peer] = ["layer", "tower"].map(|stack| per_call(shape, stack));
        println!("| {shape} | {ours} | {peer} |");
        if ours >= peer {
            code = ExitCode::FAILURE;
        }
    }
    code
}

fn make_calls(mut stack: impl Stack, body: Body, calls: u64) {
    let runtime = multi_thread(2);
    let task = runtime.spawn(async move {
        for _ in 0..calls {
            assert!(black_box(stack.call(black_box(body)).await).is_ok());
        }
    });
    runtime.block_on(task).unwrap();
}

fn per_call(shape: &str, stack: &str) -> u64 {
    let [few, many] = CALLS.map(|calls| {
        let output = Command::new("valgrind")
            .args(["--tool=callgrind", "--callgrind-out-file=/dev/null"])
            .arg(std::env::current_exe().unwrap())
            .args([shape, stack, &calls.to_string()])
            .output()
            .expect("this needs valgrind");
        let report = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{report}");
        let count = report.lines().find_map(|line| line.split_once("Collected : "));
        count.expect("callgrind's count").1.trim().parse::<u64>().unwrap()
    });
    (many - few) / (CALLS[1] - CALLS[0])
}
