//! A thousand members in one process, each with its own registry and connection.

use resilient::Verdict;

use crate::prelude::*;

#[tokio::test]
#[ignore = "a measurement that needs a quiet machine: see docs/measurements.md"]
async fn a_thousand_members_keep_to_the_rate() {
    const QUOTA: u32 = 1_000;
    let server = Redis::start("redis-server");
    let members = Vec::from_iter((0..1_000).map(|_| {
        let guard = isolate();
        let config = BreakerConfig::new().max_rate(QUOTA, secs(1)).shared(true);
        (Fleet::join(server.url(), "crowd", 1_000).unwrap(), configured("partner", config), guard)
    }));
    // A tenth of them want 10 calls a second, and the rest 1: nearly twice the quota.
    let mut callers = tokio::task::JoinSet::new();
    for (index, (_, breaker, _)) in members.iter().enumerate() {
        let (policy, every) =
            (Policy::new().breaker(breaker), if index % 10 == 0 { ms(100) } else { secs(1) });
        callers.spawn(async move {
            let mut arrivals =
                tokio::time::interval_at(tokio::time::Instant::now() + ms(index as u64), every);
            for _ in 0..600 {
                arrivals.tick().await;
                let policy = policy.clone();
                tokio::spawn(async move {
                    policy.call_with(|_| Verdict::healthy(), || async { Ok::<_, ()>(()) }).await
                });
            }
        });
    }
    let read = || {
        let sent: u64 =
            members.iter().map(|(_, breaker, _)| breaker.stats().total().succeeded()).sum();
        let labels = [
            "cmdstat_evalsha:calls=",
            "total_commands_processed:",
            "used_cpu_user:",
            "used_cpu_sys:",
        ];
        (Instant::now(), sent, labels.map(|label| figure(&server, label)))
    };
    sleep(secs(10)).await;
    let before = read();
    sleep(secs(20)).await;
    let after = read();

    let time = (after.0 - before.0).as_secs_f64();
    let share = (after.1 - before.1) as f64 / time / f64::from(QUOTA);
    let [scripts, commands, user, system] =
        std::array::from_fn(|at| (after.2[at] - before.2[at]) / time);
    println!(
        "{:.1}% of the rate; each second, {scripts:.0} scripts and {commands:.0} commands; {:.0}% of a core",
        share * 100.0,
        (user + system) * 100.0
    );
    assert!((0.9..=1.05).contains(&share) && scripts <= 2_100.0);
}
