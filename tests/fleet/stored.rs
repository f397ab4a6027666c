//! Every release must go on reading what earlier ones have stored.

use crate::prelude::*;

#[tokio::test]
#[ignore = "needs Redis and Valkey: use .ci/run"]
async fn format_1_is_read() {
    for program in servers() {
        let (_guard, server) = (isolate(), Redis::start(&program));
        let now = command::<(u64, u64)>(&server, &["TIME"]).0;
        for round in now * 2..now * 2 + 20 {
            let stored = include_str!("format-1.txt").replace("$ROUND", &round.to_string());
            let stored = stored.replace("$SOON", &((now + 60) * 1_000).to_string());
            for line in stored.lines().filter(|line| !line.starts_with('#')) {
                command::<()>(
                    &server,
                    &Vec::from_iter(["HSET"].into_iter().chain(line.splitn(3, ' '))),
                );
            }
        }
        let fleet = Fleet::join(server.url(), "shop", 3).unwrap();
        let orders = configured("orders", BreakerConfig::new().shared(true));
        let partner =
            configured("partner", BreakerConfig::new().max_rate(30, secs(1)).shared(true));
        within(secs(5), "it follows the stored opening", || orders.state() == State::Open).await;

        let modes = ["search", "carts", "users", "stock"]
            .map(|name| resilient::breaker(name).stats().mode());
        assert_eq!(modes, [Mode::ForcedOpen, Mode::Observe, Mode::Automatic, Mode::Automatic]);
        let snapshot = fleet.snapshot().await.unwrap();
        let stored = snapshot.states("orders").filter(|(member, _)| member.contains("-00000000"));
        assert_eq!(Vec::from_iter(stored.map(|(_, state)| state)), [State::Open, State::HalfOpen]);

        // The other two want all of it, and this one has asked for nothing.
        let (_turn, refused) = (partner.try_acquire().unwrap(), partner.try_acquire().unwrap_err());
        assert!(refused.retry_after().unwrap() > secs(60));
    }
}
