//! Separate processes, each a member of the `fleet` example.

use crate::prelude::*;
use crate::troubles::{TROUBLES, Trouble};

const QUOTA: f64 = 50.0;

pub async fn start<const N: usize>(server: &Redis, demands: [u32; N]) -> [Member; N] {
    let program =
        std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join("fleet");
    let members = demands.map(|calls| Member::start(&program, &server.url(), N as u32, calls));
    within(secs(20), "they start", || members.iter().all(|member| member.orders() != "starting"))
        .await;
    members
}

/// The least and the most that were sent in any 10 s, as shares of the quota.
async fn extremes(members: &[Member], watched: Duration) -> (f64, f64) {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while start.elapsed() < watched {
        samples.push((start.elapsed(), members.iter().map(Member::sent).sum::<u64>()));
        sleep(ms(50)).await;
    }
    let shares = samples.iter().filter_map(|(from, before)| {
        let (to, after) = samples.iter().find(|(to, _)| *to >= *from + secs(10))?;
        Some((after - before) as f64 / (*to - *from).as_secs_f64() / QUOTA)
    });
    let extremes = shares
        .fold((f64::MAX, 0.0_f64), |(least, most), share| (least.min(share), most.max(share)));
    println!("{extremes:.3?}");
    assert!(extremes.0 <= extremes.1, "no span was measured");
    extremes
}

#[tokio::test]
#[ignore = "needs Redis, and `cargo build --features full --examples`: use .ci/run"]
async fn five_members_keep_to_a_shared_rate_through_the_server_s_death_and_return() {
    let mut server = Redis::start("redis-server");
    let members = start(&server, [100, 30, 5, 2, 1]).await;
    sleep(secs(3)).await;
    let (least, most) = extremes(&members, secs(13)).await;
    assert!(least >= 0.9 && most <= 1.05);

    let killing = async {
        sleep(secs(2)).await;
        server.kill();
    };
    let ((least, most), ()) = tokio::join!(extremes(&members, secs(13)), killing);
    assert!(least >= 0.5 && most <= 1.05, "alone, they want 10 + 10 + 5 + 2 + 1");

    server.restart();
    let after_five_seconds = async {
        sleep(secs(5)).await;
        extremes(&members, ms(10_500)).await
    };
    let ((_, most), (least, _)) = tokio::join!(extremes(&members, secs(15)), after_five_seconds);
    assert!(least >= 0.9 && most <= 1.05);
}

#[tokio::test]
#[ignore = "needs Redis and Valkey, and `cargo build --features full --examples`: use .ci/run"]
async fn an_override_reaches_every_member_and_a_later_one_and_then_expires() {
    for program in servers() {
        let (_guard, server) = (isolate(), Redis::start(&program));
        let (early, fleet) =
            (start(&server, [1; 2]).await, Fleet::join(server.url(), "example", 3).unwrap());
        let is_open = |member: &Member| member.orders() == "open mode-changed";
        fleet.set_mode("orders", Mode::ForcedOpen, secs(5)).await.unwrap();
        within(secs(1), "it arrives", || early.iter().all(is_open)).await;
        let [late] = start(&server, [1]).await;
        within(secs(1), "it reaches a newcomer", || is_open(&late)).await;
        sleep(secs(1)).await;
        let snapshot = fleet.snapshot().await.unwrap();
        assert_eq!(
            Vec::from_iter(snapshot.states("orders").map(|(_, state)| state)),
            [State::Open; 4],
            "{snapshot}"
        );
        within(secs(5), "it expires", || !is_open(&late) && !early.iter().any(is_open)).await;

        for mode in [Mode::ForcedOpen, Mode::Automatic] {
            fleet.set_mode("orders", mode, secs(60)).await.unwrap();
            within(secs(1), "it is set, and lifted", || {
                is_open(&late) == (mode == Mode::ForcedOpen)
            })
            .await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Redis, and `cargo build --features full --examples`: use .ci/run"]
async fn only_a_majority_opens_the_others_and_not_one_whose_calls_succeed() {
    let server = Redis::start("redis-server");
    let mut members = start(&server, [1; 5]).await;
    let (healthy, idle) = (3, 4);
    members[idle].tell("idle");
    members[0].tell("down");
    sleep(secs(7)).await;
    assert!(!members[0].orders().starts_with("closed"));
    assert!(members[1..].iter().all(|member| member.orders() == "closed -"));

    members[..3].iter_mut().for_each(|member| member.tell("down"));
    within(secs(5), "the idle one follows", || members[idle].orders() == "open fleet").await;
    sleep(secs(4)).await;
    assert_eq!(members[idle].orders(), "half-open cooldown-over", "it follows only once");
    assert_eq!(members[healthy].orders(), "closed -");

    members.iter_mut().for_each(|member| member.tell("up"));
    let all_closed = || members.iter().all(|member| member.orders().starts_with("closed"));
    within(secs(5), "the opening ends", all_closed).await;
    sleep(secs(2)).await;
    assert!(all_closed());
}

#[tokio::test]
#[ignore = "needs Redis, and `cargo build --features full --examples`: use .ci/run"]
async fn whatever_happens_to_the_server_members_keep_sending_and_their_breakers_work() {
    let carry_on = async |Trouble { harm, .. }| {
        let server = Redis::start("redis-server");
        let mut members = start(&server, [100; 3]).await;
        sleep(secs(3)).await;
        harm(&server);
        members[0].tell("down");
        within(secs(2), "it opens", || members[0].orders().starts_with("open")).await;
        members[0].tell("up");
        within(secs(4), "it closes", || members[0].orders().starts_with("closed")).await;
        let (least, most) = extremes(&members, secs(11)).await;
        assert!(least >= 0.9 && most <= 1.05);
        assert!(members[1..].iter().all(|member| member.orders() == "closed -"));
    };
    futures_util::future::join_all(TROUBLES.map(carry_on)).await;
}

#[tokio::test]
#[ignore = "needs Redis, FORMAT_1_MEMBER and `cargo build --features full --examples`: use .ci/run"]
async fn a_member_of_the_release_that_began_format_1_shares_the_rate_the_switch_and_the_opening() {
    let (_guard, server) = (isolate(), Redis::start("redis-server"));
    let program = std::env::var("FORMAT_1_MEMBER").expect("use .ci/run");
    let mut members = vec![Member::start(program.as_ref(), &server.url(), 3, 100)];
    members.extend(start(&server, [100, 5]).await);
    sleep(secs(4)).await;
    let (least, most) = extremes(&members, secs(11)).await;
    assert!(least >= 0.9 && most <= 1.05);
    let [old, new] = [0, 1].map(|at| members[at].sent() as f64);
    assert!((0.7..1.3).contains(&(old / new)), "{old} and {new}");

    let fleet = Fleet::join(server.url(), "example", 3).unwrap();
    for (mode, state) in [(Mode::ForcedOpen, "open"), (Mode::Automatic, "closed")] {
        fleet.set_mode("orders", mode, secs(60)).await.unwrap();
        within(secs(1), "it arrives", || members.iter().all(|it| it.orders().starts_with(state)))
            .await;
    }
    assert_eq!(fleet.snapshot().await.unwrap().states("partner").count(), 3);

    members[2].tell("idle");
    members[..2].iter_mut().for_each(|member| member.tell("down"));
    within(secs(10), "the old member's vote counts", || members[2].orders() == "open fleet").await;
}
