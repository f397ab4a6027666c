//! Three processes that share one quota, one opening and one switch.
//!
//! `cargo run --features fleet --example fleet`
//!
//! It uses `REDIS_URL`, or else starts a throwaway `redis-server`. It takes about 20 s.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use resilient::fleet::Fleet;
use resilient::{BreakerConfig, Mode, resilient};
use resilient_workspace::{Member, Redis};
use tokio::time::{Instant, interval, sleep};

const QUOTA: u32 = 50;
const SECOND: Duration = Duration::from_secs(1);

static ORDERS_ARE_DOWN: AtomicBool = AtomicBool::new(false);
static IS_IDLE: AtomicBool = AtomicBool::new(false);

#[resilient(breaker = "partner")]
async fn ask_partner() -> io::Result<()> {
    Ok(())
}

#[resilient(breaker = "orders")]
async fn order() -> io::Result<()> {
    if ORDERS_ARE_DOWN.load(Relaxed) { Err(io::Error::other("down")) } else { Ok(()) }
}

/// One process. It prints a line ten times a second, obeys its input, and ends with it.
async fn be_a_member(url: &str, expected: u32, calls_a_second: u32) -> anyhow::Result<()> {
    let _fleet = Fleet::join(url, "example", expected)?;
    let (partner, orders) = (resilient::breaker("partner"), resilient::breaker("orders"));
    partner.configure(BreakerConfig::new().max_rate(QUOTA, SECOND).shared(true))?;
    orders.configure(
        BreakerConfig::new().consecutive_failures(3).cooldown(SECOND * 2).shared(true),
    )?;

    tokio::spawn(async move {
        let mut arrivals = interval(SECOND / calls_a_second);
        loop {
            arrivals.tick().await;
            tokio::spawn(ask_partner());
        }
    });
    let obeying = tokio::task::spawn_blocking(|| {
        for line in io::stdin().lines().map_while(Result::ok) {
            ORDERS_ARE_DOWN.store(line == "down", Relaxed);
            IS_IDLE.store(line == "idle", Relaxed);
        }
    });
    let mut ticks = interval(SECOND / 10);
    while !obeying.is_finished() {
        ticks.tick().await;
        if !IS_IDLE.load(Relaxed) {
            drop(order().await);
        }
        let stats = orders.stats();
        let why = stats.last_transition().map_or("-".into(), |(why, _)| why.to_string());
        println!("{} {} {why}", partner.stats().total().succeeded(), stats.state());
    }
    Ok(())
}

async fn show(what: &str, members: &[Member], time: Duration) {
    let (before, start) = (Vec::from_iter(members.iter().map(Member::sent)), Instant::now());
    sleep(time).await;
    println!("{what}");
    for (member, before) in members.iter().zip(before) {
        let rate = (member.sent() - before) as f64 / start.elapsed().as_secs_f64();
        println!("  {rate:4.1} a second to the partner; orders: {}", member.orders());
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    if let [url, expected, calls] = &Vec::from_iter(std::env::args().skip(1))[..] {
        return be_a_member(url, expected.parse()?, calls.parse()?).await;
    }
    let mut throwaway = None;
    let url = match std::env::var("REDIS_URL") {
        Ok(url) => url,
        Err(_) if std::process::Command::new("redis-server").arg("--version").output().is_ok() => {
            throwaway.insert(Redis::start("redis-server")).url()
        }
        Err(_) => anyhow::bail!(
            "set REDIS_URL, or install a server: apt install redis-server, or brew install redis"
        ),
    };

    let fleet = Fleet::join(url.as_str(), "example", 4)?;
    let program = std::env::current_exe()?;
    let mut members = [100, 30, 5].map(|calls| Member::start(&program, &url, 4, calls));
    members[2].tell("idle");
    sleep(SECOND * 3).await;
    show(
        &format!("They want 100, 30 and 5 calls a second, and share {QUOTA}:"),
        &members,
        SECOND * 4,
    )
    .await;

    members[..2].iter_mut().for_each(|member| member.tell("down"));
    show("Two find that orders is down, and the third opens without trying:", &members, SECOND * 2)
        .await;
    members.iter_mut().for_each(|member| member.tell("up"));
    show("It is back:", &members, SECOND * 4).await;

    fleet.set_mode("orders", Mode::ForcedOpen, SECOND * 3).await?;
    show("An operator switches it off for 3 s:", &members, SECOND * 2).await;
    println!("\n{}", fleet.snapshot().await?);
    show("That has expired:", &members, SECOND * 2).await;
    Ok(())
}
