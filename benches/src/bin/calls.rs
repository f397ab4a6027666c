//! The cost of one call, beside the peers'.

use std::hint::black_box;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use resilient_benches::stacks::{self, Backon, Bare, Body, Fault, Ours, Stack};
use resilient_benches::{current_thread, median, multi_thread};

const ROUNDS: usize = 41;
const CALLS: u32 = 30_000;

#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    body: Body,
    refused: bool,
    tasks: usize,
    is_multi_thread: bool,
}

const READY: Shape = Shape {
    name: "Ready at once",
    body: Body::Ready,
    refused: false,
    tasks: 1,
    is_multi_thread: true,
};
const SUSPENDS: Shape = Shape { name: "Suspends once", body: Body::Suspends, ..READY };

const SHAPES: [Shape; 6] = [
    READY,
    SUSPENDS,
    Shape { name: "Refused", refused: true, ..READY },
    Shape { name: "Ready, two threads", tasks: 2, ..READY },
    Shape { name: "Suspends, two threads", tasks: 2, ..SUSPENDS },
    Shape { name: "Suspends, current-thread runtime", is_multi_thread: false, ..SUSPENDS },
];

fn main() {
    println!(
        "| ns per call | bare | resilient | backon + recloser | seatbelt | tower | backon ÷ resilient |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for shape in SHAPES {
        let runtime =
            if shape.is_multi_thread { multi_thread(shape.tasks) } else { current_thread() };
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
        let ratio = backon / ours;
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
            let together = Arc::new(Barrier::new(shape.tasks));
            let tasks: JoinSet<_> = (0..shape.tasks)
                .map(|_| time_calls(shape, stack.clone(), together.clone()))
                .collect();
            let total: Duration = tasks.join_all().await.into_iter().sum();
            total.as_nanos() as f64 / f64::from(CALLS) / shape.tasks as f64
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
