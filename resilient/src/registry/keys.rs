//! The keys of a plan. `Plan`, `Tuning`, `Policy` and the file are each made from this table.

/// Calls the macro `$make` with every row. A row has the key's method, and what that does to a `Plan`.
///
/// `file` is for a key that a file may change. It has the type of the value, the method of `Value` that reads
/// it, and what is `Needed` of the code.
macro_rules! plan_keys {
    ($make:ident) => {
        $make! {
            /// The limit for one attempt, or `None` for none.
            timeout(limit: impl Into<Option<Duration>>) file(Duration, limit, Timeout)
                => |plan| plan.timeout = limit_of(limit.into());
            /// The limit for the whole call, waits included, or `None` for none.
            deadline(limit: impl Into<Option<Duration>>) file(Duration, limit, Deadline)
                => |plan| plan.deadline = limit_of(limit.into());
            /// The attempts after the first.
            retries(retries: u32) file(u32, count, Retries)
                => |plan| (plan.retries.max, plan.has_retries) = (retries, true);
            /// The first wait, which grows each time. Default 100 ms.
            backoff(first: Duration) file(Duration, duration, Waits)
                => |plan| (plan.retries.backoff.first, plan.has_backoff) = (nanos(first), true);
            /// The longest wait. Default 10 s, or `backoff` if that is longer.
            max_backoff(max: Duration) file(Duration, duration, Waits)
                => |plan| plan.retries.backoff.max = Limit::of(nanos(max));
            /// The longest delay from a peer that it obeys. A longer one ends the call, or under `persist` is cut to this. Default `max_backoff`.
            max_retry_after(max: Duration) file(Duration, duration, Waits)
                => |plan| plan.retries.max_delay = Limit::of(nanos(max));
            /// What each wait is multiplied by. Default 2; a value outside 1 to 10 is taken as the nearer.
            backoff_factor(factor: f64) file(f64, factor, Waits)
                => |plan| plan.retries.backoff.set_factor(factor);
            /// Whether to wait a random share of the backoff. Default `true`.
            jitter(jitter: bool) file(bool, flag, Waits)
                => |plan| plan.retries.backoff.jitter = jitter;
            /// `true` keeps trying, as a worker or a start-up needs. Default `false`.
            persist(persist: bool) => |plan| plan.set_persist(persist);
            /// `false` makes the whole attempt a write, and `true` makes it safe to repeat whatever it wrote.
            /// By default an attempt is repeated until it has made a [write](macro@crate::resilient#idempotent).
            idempotent(idempotent: bool) => |plan| plan.retries.idempotent = Some(idempotent);
            /// `true` retries even though a nested call gave up. Default `false`.
            retry_nested(retry: bool) => |plan| plan.retries.despite_nested = retry;
            /// Who goes first under a breaker's limits. By default it is the caller's, or else `Normal`.
            priority(priority: Priority) => |plan| plan.priority = Some(priority);
            /// What each attempt reserves of the breaker's [`max_cost`](crate::BreakerConfig::max_cost). Default 1.
            cost(cost: u64) => |plan| (plan.cost, plan.has_cost) = (cost, true);
        }
    };
}

pub(crate) use plan_keys;
