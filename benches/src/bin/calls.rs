//! The cost of one call, beside the peers'.

use std::hint::black_box;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use resilient_benches::stacks::{self, Backon, Bare, Body, Fault, Ours, Stack};
use resilient_benches::{median, runtime};

const ROUNDS: usize = 41;
const CALLS: u32 = 30_000;

#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    body: Body,
    refused: bool,
    threads: usize,
}

const SHAPES: [Shape; 5] = [
    Shape { name: "Ready at once", body: Body::Ready, refused: false, threads: 1 },
    Shape { name: "Suspends once", body: Body::Suspends, refused: false, threads: 1 },
    Shape { name: "Refused", body: Body::Ready, refused: true, threads: 1 },
    Shape { name: "Ready, two threads", body: Body::Ready, refused: false, threads: 2 },
    Shape { name: "Suspends, two threads", body: Body::Suspends, refused: false, threads: 2 },
];

fn main() {
    println!(
        "| ns per call | bare | resilient | backon + recloser | seatbelt | tower | fastest peer ÷ resilient |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for shape in SHAPES {
        let runtime = runtime(shape.threads);
        let _inside = runtime.enter();
        let mut samplers = [
            sampler(&runtime, Shape { refused: false, ..shape }, Bare),
            sampler(&runtime, shape, Ours::closed()),
            sampler(&runtime, shape, Backon::closed()),
            sampler(&runtime, shape, stacks::seatbelt()),
            sampler(&runtime, shape, stacks::tower()),
        ];
        // Interleaved, so that a noisy moment costs them all alike.
        let rounds: Vec<_> =
            (0..ROUNDS).map(|_| samplers.each_mut().map(|sample| sample())).collect();
        let [bare, ours, backon, seatbelt, tower] =
            std::array::from_fn(|stack| median(rounds.iter().map(|round| round[stack]).collect()));
        let ratio = backon.min(seatbelt).min(tower) / ours;
        println!(
            "| {} | {bare:.0} | {ours:.0} | {backon:.0} | {seatbelt:.0} | {tower:.0} | {ratio:.2}× |",
            shape.name
        );
    }
}

/// Each call of it gives the nanoseconds that a call takes on each thread.
fn sampler<'a>(
    runtime: &'a Runtime,
    shape: Shape,
    stack: impl Stack,
) -> Box<dyn FnMut() -> f64 + 'a> {
    Box::new(move || {
        runtime.block_on(async {
            if shape.refused {
                open(stack.clone()).await;
            }
            // It blocks, which puts each task on a worker of its own.
            let together = Arc::new(Barrier::new(shape.threads));
            let tasks: JoinSet<_> = (0..shape.threads)
                .map(|_| time_calls(shape, stack.clone(), together.clone()))
                .collect();
            let total: Duration = tasks.join_all().await.into_iter().sum();
            total.as_nanos() as f64 / f64::from(CALLS) / shape.threads as f64
        })
    })
}

async fn time_calls(shape: Shape, mut stack: impl Stack, together: Arc<Barrier>) -> Duration {
    together.wait();
    let (start, mut refused) = (Instant::now(), 0);
    for _ in 0..CALLS {
        refused += u32::from(black_box(stack.call(black_box(shape.body)).await.is_err()));
    }
    let elapsed = start.elapsed();
    assert_eq!(refused, if shape.refused { CALLS } else { 0 }, "{}", shape.name);
    elapsed
}

/// Opens the breaker with real failures, unless it is open already.
async fn open(mut stack: impl Stack) {
    if !matches!(stack.call(Body::Fails).await, Err(Fault::Refused)) {
        let failing = |mut stack: _| async move { Stack::call(&mut stack, Body::Fails).await };
        (0..200).map(|_| failing(stack.clone())).collect::<JoinSet<_>>().join_all().await;
    }
}
