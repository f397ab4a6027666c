//! Who gets how much of a shared rate. Each member has a registry and a connection of its own.

use std::io;

use resilient::Breaker;
use tokio::task::JoinSet;

use crate::prelude::*;
use crate::troubles::signal;

struct Peer {
    breaker: Breaker,
    callers: JoinSet<()>,
    _fleet: Fleet,
}

impl Peer {
    fn join(server: &Redis, expected: u32, config: BreakerConfig) -> Self {
        let _guard = isolate();
        let _fleet = Fleet::join(server.url(), "shop", expected).unwrap();
        Self {
            breaker: configured("partner", config.shared(true)),
            callers: JoinSet::new(),
            _fleet,
        }
    }

    /// Starts a call so often, for a minute at most, which lasts so long.
    fn calling(self, every: Duration, lasting: Duration) -> Self {
        self.spending(1, every, lasting)
    }

    fn spending(mut self, cost: u64, every: Duration, lasting: Duration) -> Self {
        let policy = Policy::new().breaker(&self.breaker).cost(cost);
        self.callers.spawn(async move {
            let (mut arrivals, mut calls) = (tokio::time::interval(every), JoinSet::new());
            for _ in 0..secs(60).div_duration_f64(every) as u32 {
                arrivals.tick().await;
                let policy = policy.clone();
                calls.spawn(async move {
                    policy
                        .call(|| async {
                            sleep(lasting).await;
                            io::Result::Ok(())
                        })
                        .await
                });
            }
        });
        self
    }

    fn sent(&self) -> u64 {
        self.breaker.stats().total().succeeded()
    }
}

/// The calls that they make in a second, on average over this time.
async fn rate(peers: &[Peer], time: Duration) -> f64 {
    let (sent, start) = (|| peers.iter().map(Peer::sent).sum::<u64>(), Instant::now());
    let before = sent();
    sleep(time).await;
    let rate = (sent() - before) as f64 / start.elapsed().as_secs_f64();
    println!("{rate:.1} a second");
    rate
}

fn per_second(calls: u32) -> BreakerConfig {
    BreakerConfig::new().max_rate(calls, secs(1))
}

fn slow() -> BreakerConfig {
    BreakerConfig::new().max_rate(5_000, secs(3_600))
}

#[tokio::test]
#[ignore = "needs Redis and Valkey: use .ci/run"]
async fn fifty_members_keep_to_a_slow_rate_from_their_start_and_after_a_quiet_time() {
    let run = async |program: &str, quiet| {
        let server = Redis::start(program);
        let peers = Vec::from_iter((0..50).map(|_| Peer::join(&server, 50, slow())));
        sleep(quiet).await;
        let peers = Vec::from_iter(peers.into_iter().map(|peer| peer.calling(ms(500), ms(0))));
        let calls = (rate(&peers, secs(10)).await * 10.0).round();
        assert!((12.0..=14.0).contains(&calls), "{calls} of 14");
    };
    let [redis, valkey] = servers();
    tokio::join!(run(&redis, secs(0)), run(&valkey, secs(4)));
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn one_busy_member_gets_all_of_a_slow_rate_and_then_needs_no_passes() {
    let server = Redis::start("redis-server");
    let _idle = Vec::from_iter((0..49).map(|_| Peer::join(&server, 50, per_second(20))));
    let busy = [Peer::join(&server, 50, per_second(20)).calling(ms(20), ms(0))];
    sleep(secs(5)).await;
    assert!((18.0..=21.0).contains(&rate(&busy, secs(5)).await));
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn a_call_under_a_slow_rate_gets_its_pass_at_once_and_goes_without_if_the_fleet_is_gone() {
    let server = Redis::start("redis-server");
    let [waits, never_waits, leaves, cut_off] =
        [(); 4].map(|()| Peer::join(&server, 50, slow().burst(3)));
    let call = async |breaker: &Breaker, limit| {
        let policy = Policy::new().breaker(breaker).deadline(limit);
        policy.call(|| async { io::Result::Ok(()) }).await.unwrap()
    };
    call(&waits.breaker, ms(400)).await;
    assert!(never_waits.breaker.try_acquire().is_err());
    within(secs(1), "the next has one", || never_waits.breaker.try_acquire().is_ok()).await;

    signal(&server, "STOP");
    let Peer { breaker: left, _fleet: fleet, .. } = leaves;
    drop(fleet);
    tokio::join!(call(&left, secs(4)), call(&cut_off.breaker, secs(4)));
    left.configure(slow().max_rate(1, secs(1)).shared(true)).unwrap();
    assert!(
        left.try_acquire().unwrap_err().retry_after().unwrap() > secs(30),
        "only its share holds it"
    );
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn a_member_that_is_stuck_at_its_slots_leaves_the_rate_to_the_others() {
    let server = Redis::start("redis-server");
    let stuck = Peer::join(&server, 2, per_second(100).max_concurrent(1)).calling(ms(5), secs(600));
    let free = [Peer::join(&server, 2, per_second(100)).calling(ms(5), ms(0))];
    sleep(secs(3)).await;
    assert!((90.0..=105.0).contains(&rate(&free, secs(4)).await));

    stuck
        .breaker
        .configure(per_second(100).max_concurrent(10_000).adaptive(false).shared(true))
        .unwrap();
    sleep(secs(2)).await;
    assert!((40.0..=60.0).contains(&rate(&free, secs(3)).await), "it gets its half back");
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn of_quotas_that_differ_the_lowest_holds_while_its_member_is_there() {
    let logs = Logs::capture();
    let run = async |quota: fn(u32) -> BreakerConfig| {
        let server = Redis::start("redis-server");
        let mut peers = Vec::from(
            [100, 40].map(|most| Peer::join(&server, 2, quota(most)).calling(ms(10), ms(0))),
        );
        sleep(secs(3)).await;
        assert!((36.0..=42.0).contains(&rate(&peers, secs(4)).await));
        peers.pop();
        sleep(secs(2)).await;
        assert!(rate(&peers, secs(2)).await > 44.0, "half of 100, until the other is forgotten");
    };
    tokio::join!(run(per_second), run(|most| BreakerConfig::new().max_cost(most.into(), secs(1))));
    assert_eq!(logs.with("another member has a lower quota").len(), 2);
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn a_tool_that_comes_and_goes_takes_no_share_whatever_its_settings() {
    let server = Redis::start("redis-server");
    let busy = [Peer::join(&server, 1, per_second(100)).calling(ms(5), ms(0))];
    let key = busy[0].breaker.for_key("host");
    sleep(secs(3)).await;
    let tools = async {
        let _guard = isolate();
        let bare = Fleet::join(server.url(), "shop", 1).unwrap();
        let _with_old_settings = Peer::join(&server, 1, per_second(1));
        bare.set_mode("orders", Mode::Observe, secs(1)).await.unwrap();
        sleep(secs(1)).await;
    };
    let (rate, ()) = tokio::join!(rate(&busy, secs(5)), tools);
    assert!((93.0..=105.0).contains(&rate));
    feed(&key, "S");
    assert!(key.try_acquire().unwrap_err().retry_after().unwrap() <= ms(10));
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn fifty_members_keep_to_a_quota_of_cost_that_is_less_than_a_call_each() {
    let (server, config) =
        (Redis::start("redis-server"), BreakerConfig::new().max_cost(200_000, secs(60)));
    let join = |_| Peer::join(&server, 50, config.clone()).spending(4_000, ms(500), ms(0));
    let calls = (rate(&Vec::from_iter((0..50).map(join)), secs(10)).await * 10.0).round();
    assert!((8.0..=9.0).contains(&calls), "{calls} of 9");
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn passes_that_were_not_used_do_not_add_up() {
    let server = Redis::start("redis-server");
    let peers = Vec::from_iter((0..5).map(|_| Peer::join(&server, 50, slow())));
    for peer in &peers {
        assert!(peer.breaker.try_acquire().is_err());
        sleep(ms(800)).await;
    }
    sleep(secs(2)).await;
    assert!(peers.iter().all(|peer| peer.breaker.try_acquire().is_err()));
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn members_in_line_for_a_pass_do_not_all_go_when_the_server_dies() {
    let mut server = Redis::start("redis-server");
    let peers =
        Vec::from_iter((0..50).map(|_| Peer::join(&server, 50, slow()).calling(ms(500), ms(0))));
    sleep(secs(3)).await;
    server.kill();
    // Each of the 45 goes in these 3 s with a chance of a twelfth.
    assert!(rate(&peers, secs(3)).await * 3.0 < 16.0);
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn a_worker_that_waits_for_each_turn_soon_has_what_the_others_leave() {
    let server = Redis::start("redis-server");
    let mut peers = Vec::from_iter((0..20).map(|_| Peer::join(&server, 20, per_second(100))));
    let policy = Policy::new().breaker(&peers[0].breaker);
    peers[0].callers.spawn(async move {
        for _ in 0..2_000 {
            policy.call(|| async { io::Result::Ok(()) }).await.unwrap();
        }
    });
    sleep(secs(6)).await;
    assert!((90.0..=105.0).contains(&rate(&peers, secs(2)).await));
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn a_drill_on_most_members_opens_nobody_else_s_breaker() {
    let server = Redis::start("redis-server");
    let config = BreakerConfig::new().consecutive_failures(1).cooldown(secs(60)).shared(true);
    let mut members = Vec::new();
    for is_drilled in [true, true, false] {
        let (_guard, policy) = (isolate(), Policy::new().breaker("orders"));
        members.push((
            configured("orders", config.clone()),
            Fleet::join(server.url(), "shop", 3).unwrap(),
        ));
        if is_drilled {
            let _fault = resilient::chaos::inject("orders", resilient::chaos::Fault::failure());
            policy.call(|| async { io::Result::Ok(()) }).await.unwrap_err();
        }
    }
    sleep(secs(3)).await;
    assert_eq!(
        Vec::from_iter(members.iter().map(|it| it.0.state())),
        [State::Open, State::Open, State::Closed]
    );
}

#[tokio::test]
#[ignore = "needs Redis: use .ci/run"]
async fn a_key_s_part_follows_the_number_of_members() {
    let server = Redis::start("redis-server");
    let peer = Peer::join(&server, 10, per_second(1));
    let key = peer.breaker.for_key("host");
    sleep(secs(5)).await;
    feed(&key, "S");
    assert!(key.try_acquire().unwrap_err().retry_after().unwrap() <= secs(1));
}
