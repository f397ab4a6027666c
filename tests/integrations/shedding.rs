//! A server that sheds its own overload. benches/src/bin/shed.rs has real servers, and handlers that compute.

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::http::{HeaderMap, Request, StatusCode};
use axum::response::Response;
use axum::routing::{get, post};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use resilient::axum_0_8::ServerLayer;
use resilient::reqwest_0_13::{Error, send};
use resilient::{Breaker, Priority};
use resilient_workspace::simulation::{self, Dependency, Record, Scenario, overloads};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tower::ServiceExt;

use crate::http::{client, serve};
use crate::prelude::*;

const PRIORITY: &str = "x-resilient-priority";
const NOT_APPLIED: &str = "x-resilient-not-applied";

fn layer() -> ServerLayer {
    ServerLayer::new(secs(10))
}

fn only(slots: u32) -> Breaker {
    Breaker::new("inbound", BreakerConfig::new().max_concurrent(slots)).unwrap()
}

async fn ask(app: &Router, path: &str, priority: &str) -> Response {
    let request = Request::get(path).header(PRIORITY, priority).body(Body::empty()).unwrap();
    app.clone().oneshot(request).await.unwrap()
}

/// A pool of four, whose work goes on when its caller has gone. At 20 ms it can do 200 a second.
fn pooled(layer: ServerLayer) -> Router {
    let pool = Arc::new(Semaphore::new(4));
    let query = move |Path(length): Path<u64>| async move {
        let work = async move {
            let _connection = pool.acquire().await;
            sleep(ms(length)).await;
        };
        tokio::spawn(work).await.unwrap();
    };
    Router::new().route("/{length}", get(query)).layer(layer.shed(fresh_name()))
}

/// Each call is its time, its length and its priority. Gives the latency of each that is answered within a second.
async fn load(app: &Router, calls: &[(Duration, u64, &'static str)]) -> Vec<Option<Duration>> {
    let spawn = |&(due, length, priority): &(Duration, u64, &'static str)| {
        let app = app.clone();
        tokio::spawn(async move {
            sleep(due).await;
            let (start, answer) = (
                Instant::now(),
                timeout(secs(1), ask(&app, &format!("/{length}"), priority)).await,
            );
            answer.is_ok_and(|it| it.status() == StatusCode::OK).then(|| start.elapsed())
        })
    };
    join_all(calls.iter().map(spawn)).await.into_iter().map(Result::unwrap).collect()
}

/// Gives the share of the `high` calls that are answered, out of three times the capacity.
async fn overloaded(layer: ServerLayer) -> f64 {
    let (app, steady) = (pooled(layer), |gap: Duration, count| {
        Vec::from_iter((0..count).map(|index: u32| {
            (gap * index, 20, if index.is_multiple_of(10) { "high" } else { "" })
        }))
    });
    load(&app, &steady(ms(10), 200)).await;
    let results = load(&app, &steady(secs(1) / 600, 6_000)).await;
    let mut latencies = Vec::from_iter(results.iter().flatten());
    latencies.sort();
    assert!(
        latencies.len() >= 1_700 && *latencies[latencies.len() / 2] <= ms(100),
        "{}",
        latencies.len()
    );
    assert!(load(&app, &steady(ms(10), 400)).await[200..].iter().all(Option::is_some));
    results.iter().step_by(10).flatten().count() as f64 / 600.0
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_server_answers_what_it_can_and_only_a_trusted_caller_s_priority_counts() {
    let [trusted, stranger] =
        [overloaded(layer().trust_callers()).await, overloaded(layer()).await];
    assert!(trusted >= 0.99 && stranger < 0.5, "{trusted} and {stranger}");
}

#[tokio::test(start_paused = true)]
async fn the_first_seconds_of_an_overload_are_not_lost_to_callers_who_have_left() {
    for (length, is_cancelled) in [(20, true), (50, true), (50, false), (100, true)] {
        let pool = Arc::new(Semaphore::new(4));
        let query = async move || {
            let _connection = pool.acquire().await;
            sleep(ms(length)).await;
        };
        let cancelled = Router::new().fallback(query).layer(layer().shed(fresh_name()));
        let app = if is_cancelled { cancelled } else { pooled(layer()) };
        let capacity = 4_000 / length as u32;
        let steady = |rate: u32| {
            Vec::from_iter((0..10 * rate).map(|index| (secs(1) * index / rate, length, "")))
        };
        load(&app, &steady(capacity / 2)).await;
        let answered = load(&app, &steady(3 * capacity)).await.iter().flatten().count();
        let share = answered as f64 / f64::from(10 * capacity);
        assert!(share >= 0.9, "{share} at {length} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_leave_are_noticed_when_the_overload_is_there_from_the_start() {
    for (workers, length) in [(2, 300), (4, 150), (4, 450), (20, 200), (40, 300)] {
        let pool = Arc::new(Semaphore::new(workers as usize));
        let query = async move || {
            let _connection = pool.acquire().await;
            sleep(ms(length)).await;
        };
        let app = Router::new().fallback(query).layer(layer().shed(fresh_name()));
        let gap = ms(length) / (3 * workers);
        let due = (0..).map(|index| gap * index).take_while(|due| *due < secs(60));
        let results = load(&app, &Vec::from_iter(due.map(|due| (due, length, "")))).await;
        let share = 3.0 * results.iter().flatten().count() as f64 / results.len() as f64;
        assert!(share >= 0.85, "{share} with {workers} workers at {length} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn bursts_over_routes_that_differ_a_hundredfold_are_all_answered() {
    let calls = Vec::from_iter(
        (0..3_000).map(|index| (ms(500 * (index / 78)), if index % 20 == 0 { 300 } else { 3 }, "")),
    );
    assert_eq!(load(&pooled(layer()), &calls).await.iter().flatten().count(), calls.len());
}

#[tokio::test(start_paused = true)]
async fn neither_errors_nor_timeouts_open_its_breaker() {
    let breaker = Breaker::new("inbound", BreakerConfig::classic()).unwrap();
    let routes = Router::new().route("/fails", get(async || StatusCode::INTERNAL_SERVER_ERROR));
    let app = routes.route("/hangs", get(|| sleep(secs(99)))).layer(layer().shed(&breaker));
    for (path, status) in [("/fails", 500), ("/hangs", 504)] {
        for _ in 0..50 {
            assert_eq!(ask(&app, path, "").await.status(), status);
        }
    }
    assert_eq!((breaker.state(), breaker.stats().in_flight()), (State::Closed, 0));
}

#[tokio::test(start_paused = true)]
async fn a_streamed_response_holds_its_slot_and_a_refusal_says_when_to_come_back() {
    let events = async || Body::from_stream(stream::iter(["a", "b"].map(std::io::Result::Ok)));
    let app = Router::new().fallback(events).layer(layer().shed(only(1)));
    let mut body = ask(&app, "/", "").await.into_body().into_data_stream();
    body.next().await.unwrap().unwrap();
    let mut delays = std::collections::BTreeSet::new();
    for _ in 0..40 {
        let refusal = ask(&app, "/", "").await;
        assert!(refusal.status() == 503 && refusal.headers().contains_key(NOT_APPLIED));
        delays.insert(refusal.headers()["retry-after"].clone());
    }
    assert_eq!((delays.len(), body.count().await), (2, 1));
    assert_eq!(ask(&app, "/", "").await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_light_tenant_waits_where_the_heavy_one_is_refused() {
    let shed = layer().shed(only(2)).tenant(|parts| parts.uri.path().to_owned());
    let app = Router::new().fallback(|| sleep(ms(10))).layer(shed);
    let answers = join_all(["/a", "/a", "/a", "/b"].map(|path| ask(&app, path, ""))).await;
    assert_eq!(Vec::from_iter(answers.iter().map(Response::status)), [200, 200, 503, 200]);
}

#[tokio::test]
async fn a_shed_post_is_retried_and_runs_once_and_its_mark_is_not_relayed() {
    let (breaker, runs) = (only(1), Arc::new(AtomicUsize::new(0)));
    let (counted, held) = (runs.clone(), breaker.try_acquire().unwrap());
    let pay = move || async move { _ = counted.fetch_add(1, Relaxed) };
    let url = serve(Router::new().route("/", post(pay)).layer(layer().shed(&breaker))).await;

    let target = url.clone();
    let proxy = move || async move {
        let response = client().post(target).send().await.unwrap();
        assert!(response.headers().contains_key(NOT_APPLIED));
        (response.status(), response.headers().clone(), response.text().await.unwrap())
    };
    let relayed = send(client().post(serve(Router::new().fallback(proxy).layer(layer())).await))
        .await
        .unwrap_err();
    assert!(relayed.status().unwrap() == 503 && !relayed.classify().is_not_applied());

    let held = std::sync::Mutex::new(Some(held));
    let policy = Policy::new()
        .retries(3)
        .idempotent(false)
        .on_retry(move |_, _| drop(held.lock().unwrap().take()));
    policy.call(|| send(client().post(&url))).await.unwrap();
    assert_eq!((runs.load(Relaxed), breaker.stats().total().refused()), (1, 2));
}

#[tokio::test]
async fn through_three_services_low_requests_are_dropped_and_retries_do_not_multiply() {
    let breaker = only(5);
    // Four slots of five are all that `low` requests may have.
    let _held = Vec::from_iter((0..4).map(|_| breaker.try_acquire().unwrap()));
    let echo = async |headers: HeaderMap| {
        headers.get(PRIORITY).map_or("normal".into(), |it| it.to_str().unwrap().to_owned())
    };
    let mut url =
        serve(Router::new().fallback(echo).layer(layer().shed(&breaker).trust_callers())).await;
    let fetch = async |policy: Policy, url: String| {
        let get = || async { Ok::<_, Error>(send(client().get(&url)).await?.text().await?) };
        policy.retries(1).call(get).await
    };
    for _ in 0..2 {
        let hop = move || fetch(Policy::new(), url);
        url = serve(Router::new().fallback(hop).layer(layer().shed(fresh_name()).trust_callers()))
            .await;
    }
    assert_eq!(fetch(Policy::new(), url.clone()).await.unwrap(), "normal");
    assert_eq!(fetch(Policy::new().priority(Priority::High), url.clone()).await.unwrap(), "high");
    fetch(Policy::new().priority(Priority::Low), url).await.unwrap_err();
    assert_eq!(breaker.stats().total().refused(), 2);
}

#[cfg(feature = "grpc")]
#[tokio::test]
async fn a_tonic_server_sheds_by_priority_and_its_mark_is_not_relayed() {
    use resilient::tonic_0_14::{ClientLayer, ServerLayer};
    use tonic::transport::server::TcpIncoming;
    use tonic::transport::{Channel, Server};
    use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
    use tower::Layer;

    let (breaker, incoming) = (only(5), TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap());
    let _held = Vec::from_iter((0..4).map(|_| breaker.try_acquire().unwrap()));
    let channel = Channel::from_shared(format!("http://{}", incoming.local_addr().unwrap()))
        .unwrap()
        .connect_lazy();
    let (_reporter, health) = tonic_health::server::health_reporter();
    let shed = ServerLayer::new(secs(10)).shed(&breaker).trust_callers();
    tokio::spawn(Server::builder().layer(shed).add_service(health).serve_with_incoming(incoming));
    let check = async |priority| {
        let layer = ClientLayer::new(Policy::new().retries(1).priority(priority));
        HealthClient::new(layer.layer(channel.clone())).check(HealthCheckRequest::default()).await
    };

    let status = check(Priority::Low).await.unwrap_err();
    assert!(status.classify().is_not_applied() && status.classify().delay() >= Some(ms(500)));
    assert_eq!(breaker.stats().total().refused(), 2, "even a write is retried");
    let relayed = tonic::Status::from_header_map(status.into_http::<()>().headers()).unwrap();
    assert!(!relayed.classify().is_not_applied());
    check(Priority::Normal).await.unwrap();
    eventually("its slot is free", async || breaker.stats().in_flight() == 4).await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_waits_long_to_be_polled_starts_the_limit() {
    for (lag, is_limited) in [(ms(5), false), (ms(50), true)] {
        let breaker = Breaker::new("inbound", BreakerConfig::new()).unwrap();
        let app = Router::new().fallback(|| sleep(ms(5))).layer(layer().shed(&breaker));
        for _ in 0..50 {
            ask(&app, "/", "").await;
        }
        let waiting = started(ask(&app, "/", "")).await;
        sleep(lag).await;
        assert_eq!(
            (waiting.await.status(), breaker.stats().limit().is_some()),
            (StatusCode::OK, is_limited)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn long_polls_on_a_quiet_server_do_not_hold_up_a_quick_request() {
    let wait = async |Path(length): Path<u64>| sleep(ms(length)).await;
    let app = Router::new().route("/{length}", get(wait)).layer(layer().shed(fresh_name()));
    load(&app, &Vec::from_iter((0..100).map(|index| (ms(5 * index), 5, "")))).await;
    let mut polls = Vec::new();
    for _ in 0..300 {
        polls.push(tokio::spawn(
            app.clone().oneshot(Request::get("/9000").body(Body::empty()).unwrap()),
        ));
        sleep(ms(20)).await;
    }
    assert_eq!(load(&app, &[(ms(0), 5, "")]).await, [Some(ms(5))]);
}

#[tokio::test(start_paused = true)]
async fn under_max_rate_the_excess_is_refused_before_callers_give_up() {
    let breaker = Breaker::new("inbound", BreakerConfig::new().max_rate(50, secs(1))).unwrap();
    let app = Router::new().fallback(|| sleep(ms(200))).layer(layer().shed(breaker));
    let calls = Vec::from_iter((0..1_500).map(|index| (secs(1) / 150 * index, 0, "")));
    assert!(load(&app, &calls).await.iter().flatten().count() >= 490);
}

#[tokio::test(start_paused = true)]
async fn requests_that_hang_and_are_abandoned_never_open_the_server_s_breaker() {
    let breaker = Breaker::new("inbound", BreakerConfig::classic()).unwrap();
    let app = Router::new().route("/{length}", get(async |Path(length)| sleep(ms(length)).await));
    let app = app.layer(layer().shed(&breaker));
    let calls = Vec::from_iter(
        (0..400).map(|index| (ms(100 * index), if index < 5 { 1 } else { 99_000 }, "")),
    );
    assert_eq!(load(&app, &calls).await.iter().flatten().count(), 5);
    assert_eq!(breaker.stats().last_transition(), None);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_max_rate_admits_all_of_it_at_once_unless_burst_is_given() {
    let rate = BreakerConfig::new().max_rate(6_000, secs(60));
    for (config, is_all) in [(rate.clone(), true), (rate.burst(1), false)] {
        let breaker = Breaker::new("inbound", config).unwrap();
        let app = Router::new().fallback(|| sleep(ms(5))).layer(layer().shed(breaker));
        let images = load(&app, &[(ms(0), 0, ""); 150]).await;
        assert_eq!(images.iter().all(Option::is_some), is_all);
    }
}

#[tokio::test(start_paused = true)]
async fn a_breaker_that_only_sheds_is_not_taken_for_a_misspelt_one() {
    let _guard = isolate();
    resilient::breaker("inbound").configure(BreakerConfig::new().max_concurrent(9)).unwrap();
    let app = Router::new().fallback(|| sleep(ms(5))).layer(layer().shed("inbound"));
    assert!(resilient::snapshot().to_string().contains("misspelt"));
    ask(&app, "/", "").await;
    assert!(!resilient::snapshot().to_string().contains("misspelt"));
}

/// A server whose handler asks the scenario's dependency. Its callers leave at the timeout, and a tenth are `high`.
async fn serve_world(scenario: &Scenario, seed: u64, users: u32) -> Record {
    let patience = Duration::from_secs_f64(scenario.timeout);
    simulation::run(scenario, seed, |dependency: Arc<Dependency>| {
        let shed = ServerLayer::new(secs(900)).shed(fresh_name()).trust_callers();
        let shed = if users > 0 { shed.tenant(move |_| fastrand::u32(..users)) } else { shed };
        let behind = dependency.clone();
        let app = Router::new().fallback(async move || behind.request().await.unwrap()).layer(shed);
        move || {
            let (app, dependency) = (app.clone(), dependency.clone());
            async move {
                let (is_high, began) = (fastrand::u8(..10) == 0, dependency.now());
                let answer =
                    timeout(patience, ask(&app, "/", if is_high { "high" } else { "" })).await;
                let is_ok = answer.is_ok_and(|it| it.status() == StatusCode::OK);
                if is_high {
                    dependency.note_favoured(began, is_ok);
                }
                is_ok
            }
        }
    })
    .await
}

/// Three times the capacity, with quick routes beside it in every second world, and tenants in every second.
/// Gives the seeds that miss a goal.
async fn shed_in_random_worlds(seeds: std::ops::Range<u64>) -> Vec<u64> {
    let mut missed = Vec::new();
    for seed in seeds {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut scenario = overloads::scenario(3 * seed, rng);
        scenario.trouble.calls_per_second = 3.0 * scenario.trouble.capacity();
        let (has_quick_routes, has_tenants) = (seed % 2 == 1, seed % 4 >= 2);
        if has_quick_routes {
            overloads::add_quick_calls(&mut scenario, 0.02 + 0.48 * rng.f64());
        }
        let users =
            if has_tenants { simulation::features::Features::random_tenants(rng) } else { 0 };
        let record = serve_world(&scenario, seed, users).await;
        let ((high, median), (_, calm)) =
            (record.favoured(scenario.in_trouble()), record.favoured(0.0..scenario.calm_before));
        let (share, slower) = (record.share_of_work(), median / calm);
        println!(
            "seed {seed}: {share:.3} of capacity, {high:.3} of high, {slower:.1} times slower"
        );
        // A quick route's latency is no measure for the others'.
        if share < 0.85 || high < 0.99 || (slower > 5.0 && !has_quick_routes) {
            missed.push(seed);
        }
    }
    missed
}

#[tokio::test(start_paused = true)]
#[ignore = "slow: use .ci/run"]
async fn in_random_worlds_it_answers_what_it_can_and_its_high_requests_promptly() {
    // docs/measurements.md says by how much these miss.
    assert_eq!(shed_in_random_worlds(0..24).await, [0, 7, 10, 11, 12, 17, 19]);
}

#[tokio::test(start_paused = true)]
async fn neither_a_quick_route_nor_a_tenant_for_each_user_costs_it_its_capacity() {
    for (cached, users) in [(0.02, 0), (0.5, 0), (0.0, 200), (0.0, 5_000)] {
        let calm =
            simulation::Phase { workers: 4, calls_per_second: 100.0, ..Scenario::table()[0].calm };
        let trouble = simulation::Phase { calls_per_second: 500.0, ..calm };
        let mut scenario = Scenario { calm, trouble, timeout: 2.0, ..Scenario::table()[0].clone() };
        (scenario.calm_before, scenario.trouble_lasts, scenario.calm_after) = (5.0, 15.0, 0.0);
        overloads::add_quick_calls(&mut scenario, cached);
        let share = serve_world(&scenario, 1, users).await.share_of_work();
        assert!(share >= 0.9, "{share} with {cached} quick and {users} users");
    }
}

/// A gate lets each request in as another ends, which is how a batch's workers come to a breaker.
#[tokio::test(start_paused = true)]
async fn requests_that_have_queued_at_the_gate_still_fail_fast_in_an_outage() {
    // A call that becomes a probe is slow in any case, and those alone hold about five slots.
    for slots in [8, 16] {
        let (store, hangs_from) =
            (Breaker::new("store", BreakerConfig::new()).unwrap(), Instant::now() + secs(20));
        let policy = Policy::new().timeout(secs(1)).retries(3).breaker(&store);
        let handler = async move || {
            let upload = || async {
                sleep(if Instant::now() < hangs_from { ms(50) } else { secs(3_600) }).await;
                Ok::<_, Fault>(())
            };
            policy.call(upload).await.map_err(|_| StatusCode::BAD_GATEWAY)
        };
        let gate =
            Breaker::new("inbound", BreakerConfig::new().max_concurrent(slots).max_wait(secs(9)))
                .unwrap();
        let app = Router::new().route("/", get(handler)).layer(layer().shed(&gate));
        let request = async |index: u32| {
            sleep(ms(100) * index).await;
            let start = Instant::now();
            ask(&app, "/", "").await;
            start.elapsed()
        };
        let took = join_all((0..1_400).map(request)).await;
        let slow = took[800..].iter().filter(|it| **it > ms(100)).count();
        assert!(slow < 120, "{slow} of the last 600 were slow, with {slots} slots");
    }
}
