//! Quotas through the clients: what each family of headers says is left, and the layers' costs and tenants.

use std::time::UNIX_EPOCH;

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode};
use futures_util::future::join_all;
use resilient::Breaker;
use resilient::http::Sending;
use resilient::reqwest_0_13::send;
use resilient::tower_0_5::PolicyLayer;
use resilient_workspace::simulation::quota::{Case, Counting, Provider, Reply, Shares, Work, run};
use tower::{Layer, ServiceExt};

use crate::http::{client, odd_value, serve};
use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Peer {
    Draft6,
    Draft7,
    Draft9,
    Draft12,
    GitHub,
    OpenRouter,
    Discord,
    OpenAi,
    OpenAiTokens,
    Azure,
    Anthropic(&'static str),
}

const PEERS: [Peer; 14] = {
    use Peer::*;
    [
        Draft6,
        Draft7,
        Draft9,
        Draft12,
        GitHub,
        OpenRouter,
        Discord,
        OpenAi,
        OpenAiTokens,
        Azure,
        Anthropic("requests"),
        Anthropic("tokens"),
        Anthropic("input-tokens"),
        Anthropic("output-tokens"),
    ]
};

fn header_map(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> HeaderMap {
    let parse = |name: &str, value: &str| (name.parse().unwrap(), value.parse().unwrap());
    pairs.into_iter().map(|(name, value)| parse(name.as_ref(), value.as_ref())).collect()
}

fn headers(peer: Peer, Reply { limit, left, resets_in, at, .. }: Reply) -> HeaderMap {
    let (now, seconds) = (secs(1_800_000_000) + at, resets_in.as_secs_f64().ceil() as u64);
    let (reset, whole) = (now + resets_in, (now + resets_in).as_secs_f64().ceil() as u64);
    let three = |before: &str, after: &str, reset: String| {
        let all = [("limit", limit.to_string()), ("remaining", left.to_string()), ("reset", reset)];
        all.map(|(what, value)| (format!("{before}{what}{after}"), value)).to_vec()
    };
    let one = |name: &str, value: String| vec![(name.to_owned(), value)];
    let go = format!("{}m{:.9}s", resets_in.as_secs() / 60, resets_in.as_secs_f64() % 60.0);
    let own = match peer {
        Peer::Draft6 => three("ratelimit-", "", seconds.to_string()),
        Peer::Draft7 => {
            one("ratelimit", format!("limit={limit}, remaining={left}, reset={seconds}"))
        }
        Peer::Draft9 => one("ratelimit", format!("\"default\";r={left};t={seconds}")),
        Peer::Draft12 => one("ratelimit", format!("default;a={left};w={seconds}")),
        Peer::GitHub => {
            let used = one("x-ratelimit-used", (limit - left).to_string());
            [three("x-ratelimit-", "", whole.to_string()), used].concat()
        }
        Peer::OpenRouter => three("x-ratelimit-", "", (reset.as_millis() + 1).to_string()),
        Peer::Discord => three("x-ratelimit-", "", format!("{:.3}", reset.as_secs_f64() + 0.0005)),
        Peer::OpenAi => three("x-ratelimit-", "-requests", go),
        Peer::OpenAiTokens => three("x-ratelimit-", "-tokens", go),
        Peer::Azure => three("x-ratelimit-", "-tokens", seconds.to_string()),
        Peer::Anthropic(unit) => {
            let minutes = (whole - 1_800_000_000) / 60;
            let date = format!(
                "2027-01-15T{:02}:{:02}:{:02}Z",
                8 + minutes / 60,
                minutes % 60,
                whole % 60
            );
            three(&format!("anthropic-ratelimit-{unit}-"), "", date)
        }
    };
    header_map([own, one("date", httpdate::fmt_http_date(UNIX_EPOCH + now))].concat())
}

/// A reply with so many left of 100, which resets in 30 s.
fn with_left(left: u64) -> Reply {
    Reply { is_throttled: false, limit: 100, left, resets_in: secs(30), at: secs(0) }
}

/// One attempt, with no network, so that the clock can be paused.
async fn exchange(reply: impl Future<Output = (u16, HeaderMap)>) -> Result<(), Fault> {
    const URL: &str = "http://127.0.0.1/";
    let sending = Sending::begin(&Method::GET, URL, &mut HeaderMap::new()).unwrap();
    let (status, headers) = reply.await;
    let status = StatusCode::from_u16(status).unwrap();
    let verdict =
        sending.answered(resilient::http::verdict(status, &headers), status, URL, &headers);
    if status.is_success() { Ok(()) } else { Err(Fault::Judged(verdict)) }
}

async fn play(case: Case, peer: Peer, policy: Policy) -> Shares {
    let call = |provider: Arc<Provider>, work| {
        let policy = policy.clone();
        async move {
            let reply = || async {
                let reply = provider.ask(work).await;
                (if reply.is_throttled { 429 } else { 200 }, headers(peer, reply))
            };
            drop(policy.call(|| exchange(reply())).await);
        }
    };
    run(case, 1, call).await
}

const MINUTE: Case =
    Case { quota: 100.0, per: 60.0, lasts: 1_920.0, latency: 0.5, ..Case::UNKNOWN };

#[tokio::test(start_paused = true)]
async fn a_quota_that_halves_and_doubles_is_kept_nearly_full_and_seldom_throttled() {
    for peer in PEERS {
        let is_bucket =
            matches!(peer, Peer::OpenAi | Peer::OpenAiTokens | Peer::Azure | Peer::Anthropic(_));
        let case =
            Case { counting: if is_bucket { Counting::Bucket } else { Counting::Fixed }, ..MINUTE };
        let it = play(case, peer, case.policy()).await;
        assert!(it.of_quota_used >= 0.9 && it.of_attempts_throttled < 0.01, "{peer:?} {it:.3?}");
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "slow: use .ci/run"]
async fn learning_a_quota_from_any_peer_s_headers_loses_no_answers_however_it_counts() {
    let mut missed = Vec::new();
    for counting in [Counting::Fixed, Counting::Sliding, Counting::Bucket] {
        for (peer, load) in
            PEERS.into_iter().flat_map(|peer| [0.5, 0.9, 2.0].map(|load| (peer, load)))
        {
            let case = Case { counting, load, changes: &[1.0], lasts: 1_200.0, ..MINUTE };
            let blind = case.policy().breaker(fresh_name());
            let (with, without) =
                (play(case, peer, case.policy()).await, play(case, peer, blind).await);
            let row = format!("{counting:?} {peer:?} {load}: {with:.3?} against {without:.3?}");
            println!("{row}");
            // Headers round down what is in a bucket, so two calls' worth may still be in it as the run ends.
            let unspent = if counting == Counting::Bucket { 2.5 / 2_000.0 } else { 0.0 };
            let is_met = with.of_quota_used + unspent >= without.of_quota_used
                && with.of_attempts_throttled < 0.01;
            missed.extend((!is_met).then_some(row));
        }
    }
    assert!(missed.is_empty(), "{missed:#?}");
}

fn learning() -> (Breaker, Policy) {
    let breaker = Breaker::new(fresh_name(), BreakerConfig::new().learn_quota(true)).unwrap();
    (breaker.clone(), Policy::new().retries(3).breaker(&breaker))
}

#[tokio::test(start_paused = true)]
async fn a_bucket_that_a_burst_has_emptied_serves_half_its_rate() {
    for peer in [Peer::OpenAi, Peer::Anthropic("requests")] {
        let (provider, policy) =
            (Provider::new(Case { changes: &[1.0], ..MINUTE }), learning().1.deadline(secs(3)));
        let reply = || async {
            let reply = provider.ask(Work { tokens: 1, estimate: 1 }).await;
            assert!(!reply.is_throttled);
            (200, headers(peer, reply))
        };
        let call = async |after: u64| {
            sleep(ms(after)).await;
            policy.call(|| exchange(reply())).await
        };
        let times = [0; 100].into_iter().chain((1..=25).map(|number| 1_200 * number));
        assert!(join_all(times.map(call)).await.iter().all(Result::is_ok), "{peer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_of_zero_does_not_erase_what_was_learnt() {
    let (breaker, policy) = learning();
    for resets_in in [secs(30), secs(0)] {
        let said = headers(Peer::OpenAi, Reply { resets_in, ..with_left(1) });
        policy.call(|| exchange(async { (200, said.clone()) })).await.unwrap();
    }
    let permits = [(); 3].map(|()| breaker.try_acquire());
    assert_eq!(permits.each_ref().map(Result::is_ok), [true, false, false]);
}

#[tokio::test(start_paused = true)]
async fn a_throttle_waits_for_its_retry_after_or_else_for_the_reset() {
    for peer in PEERS {
        let empty = headers(peer, with_left(0));
        let delay =
            resilient::http::verdict(StatusCode::TOO_MANY_REQUESTS, &empty).delay().unwrap();
        assert!((secs(30)..ms(30_002)).contains(&delay), "{peer:?} {delay:?}");

        let (mut soon, clock) = (empty.clone(), Attempts::default());
        soon.insert("retry-after", 1.into());
        let reply = || async {
            if clock.start() == 1 { (429, soon.clone()) } else { (200, HeaderMap::new()) }
        };
        learning().1.jitter(false).call(|| exchange(reply())).await.unwrap();
        assert_eq!(clock.starts_ms(), [0, 1_000], "{peer:?}");
    }
    let (used_up, clock) = (
        headers(Peer::GitHub, Reply { resets_in: secs(1_800), ..with_left(0) }),
        Attempts::default(),
    );
    let reply = || async { (clock.start(), (403, used_up.clone())).1 };
    let error = Policy::new().retries(3).call(|| exchange(reply())).await.unwrap_err();
    assert_eq!(
        (clock.count(), resilient::Classify::classify(&error).delay()),
        (1, Some(secs(1_800)))
    );
}

#[tokio::test(start_paused = true)]
async fn a_member_s_headers_are_about_that_member() {
    let (hosts, (breaker, policy)) =
        (resilient::Replicas::new(fresh_name(), [("empty", 0), ("full", 99)]), learning());
    ["empty", "full"]
        .iter()
        .for_each(|it| hosts.configure(it, BreakerConfig::new().learn_quota(true)).unwrap());
    let (asked, clock) = (Attempts::default(), Attempts::default());
    let attempt = || async {
        let left = *hosts.acquire().await?;
        _ = (left == 0).then(|| asked.start());
        exchange(async { (200, headers(Peer::GitHub, with_left(left))) }).await
    };
    for _ in 0..90 {
        policy.call(attempt).await.unwrap();
    }
    assert_eq!((asked.count(), clock.elapsed_ms(), breaker.try_acquire().is_ok()), (1, 0, true));
}

/// Whether a breaker that learns still admits a call after a reply with these headers.
async fn admits_after(client: &reqwest::Client, headers: HeaderMap) -> bool {
    let (url, (breaker, policy)) =
        (serve(Router::new().fallback(move || async { headers })).await, learning());
    policy.call(|| send(client.get(&url))).await.unwrap();
    breaker.try_acquire().is_ok()
}

#[tokio::test]
async fn send_obeys_a_real_server_s_headers_unless_they_are_from_a_cache() {
    let client = client();
    for peer in PEERS {
        let [one, none, mut cached] = [1, 0, 0].map(|left| headers(peer, with_left(left)));
        cached.insert("age", 20.into());
        assert!(admits_after(&client, one).await && !admits_after(&client, none).await, "{peer:?}");
        assert!(admits_after(&client, cached).await, "{peer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn odd_headers_never_panic_and_a_huge_reset_is_ignored() {
    let mut rng = fastrand::Rng::with_seed(1);
    for peer in PEERS {
        let (breaker, policy) = learning();
        for _ in 0..300 {
            let mut odd = headers(
                peer,
                Reply { limit: u64::MAX, ..with_left(rng.choice([0, 5, u64::MAX]).unwrap()) },
            );
            odd.values_mut()
                .filter(|_| fastrand::u8(..3) == 0)
                .for_each(|it| *it = odd_value(&mut rng));
            let status = rng.choice([200, 200, 403, 429]).unwrap();
            drop(
                policy
                    .clone()
                    .cost(rng.u64(..) >> rng.u8(..64))
                    .call(|| exchange(async { (status, odd.clone()) }))
                    .await,
            );
            sleep(ms(rng.u64(..9_000))).await;
            _ = (rng.u8(..9) == 0).then(|| breaker.reset());
        }
    }
    for reset in
        ["99999999999999999999", "1e9", "-5", "NaN", "9999999999h", "9999-12-31T23:59:59Z", ""]
    {
        let (said, (breaker, policy)) = (
            header_map([("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", reset)]),
            learning(),
        );
        policy.call(|| exchange(async { (200, said.clone()) })).await.unwrap();
        assert!(breaker.try_acquire().is_ok(), "{reset}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_tower_layer_reads_a_cost_and_a_tenant_from_each_request() {
    let config = BreakerConfig::new().max_cost(100, secs(60)).max_concurrent(1).max_wait(secs(9));
    let (breaker, clock) = (Breaker::new("model", config).unwrap(), tokio::time::Instant::now());
    let layer = PolicyLayer::new(Policy::new().breaker(&breaker))
        .cost(|it: &(char, u64)| it.1)
        .tenant(|it: &(char, u64)| it.0);
    let service = layer.layer(tower::service_fn(move |_| async move {
        sleep(secs(1)).await;
        Ok::<_, Fault>(clock.elapsed().as_secs())
    }));
    let calls = [('a', 10), ('a', 10), ('b', 5)].map(|request| service.clone().oneshot(request));
    assert_eq!(join_all(calls).await, [Ok(1), Ok(3), Ok(2)]);
    assert_eq!(breaker.stats().cost_left(), Some(75));
}
