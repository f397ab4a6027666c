//! What the tests under loom share.

use loom::sync::Arc;

pub(crate) fn explore(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(model);
}

/// Runs `act` on two threads at once, giving each its number.
pub(crate) fn both<S: 'static, R: 'static>(shared: &Arc<S>, act: fn(&S, u64) -> R) -> [R; 2] {
    let theirs = shared.clone();
    let other = loom::thread::spawn(move || act(&theirs, 1));
    [act(shared, 0), other.join().unwrap()]
}
