//! The shop of docs/guide.md, with its own test and in front of a catalog and a bank, and the guide's batch and gateway.
//! tests/stacks has its ORM and SDK.

#![allow(dead_code, reason = "its `main` binds fixed ports")]

include!(concat!(env!("OUT_DIR"), "/guide.rs"));

async fn serve(app: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    url
}

#[tokio::test]
async fn the_shop_passes_a_dead_replica_charges_once_and_shows_what_happened() {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    static CHARGES: AtomicU32 = AtomicU32::new(0);
    let _isolated = resilient::testing::isolate();
    let charge_and_fail = async || {
        CHARGES.fetch_add(1, Relaxed);
        StatusCode::SERVICE_UNAVAILABLE
    };
    let peers = axum::Router::new()
        .route("/prices/7", get(async || "250"))
        .route("/charges", post(charge_and_fail));
    let (live, dead) =
        (serve(peers).await, format!("127.0.0.1:{}", resilient_workspace::free_port()));
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let shop = Shop {
        client: client.clone(),
        catalog: Replicas::new(
            "catalog",
            [("dead", format!("http://{dead}")), ("live", live.clone())],
        ),
        bank: live,
        pool: sqlx::PgPool::connect_lazy(&format!("postgres://{dead}/shop")).unwrap(),
    };
    let (shop, admin) = (serve(routes(shop)).await, serve(admin().unwrap()).await);
    for (item, status) in [(7, 502), (8, 404)].repeat(5) {
        assert_eq!(
            client.post(format!("{shop}/orders/{item}")).send().await.unwrap().status(),
            status
        );
    }
    assert_eq!(CHARGES.load(Relaxed), 5);

    let read = async |url: String| client.get(url).send().await.unwrap().text().await.unwrap();
    assert_eq!(read(format!("{shop}/suggestions/7")).await, "[]");
    let failures = r#"resilient_function_calls_total{function="guide::charge",ending="failed"} 5"#;
    assert!(read(format!("{admin}/metrics")).await.contains(failures));
    assert!(read(format!("{admin}/snapshot")).await.contains("catalog   live"));
}

mod batch {
    use axum::http::StatusCode;
    use resilient_workspace::{ms, secs};

    include!(concat!(env!("OUT_DIR"), "/A batch through an outage.rs"));

    #[tokio::test]
    async fn no_file_is_lost_to_an_outage_of_two_seconds() {
        use std::sync::{Arc, OnceLock};

        let _isolated = resilient::testing::isolate();
        let went_down = Arc::new(OnceLock::new());
        let store = async move |uri: axum::http::Uri| {
            if uri.path() == "/200" {
                went_down.get_or_init(tokio::time::Instant::now);
            }
            tokio::time::sleep(ms(5)).await;
            let is_down = went_down.get().is_some_and(|since| since.elapsed() < secs(2));
            if is_down { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
        };
        let url = super::serve(axum::Router::new().fallback(store)).await;
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let files = (0..1_000).map(|file| (format!("{url}/{file}"), vec![7])).collect();
        let failed = tokio::spawn(async move { upload_all(&client, files).await });
        assert_eq!(failed.await.unwrap(), [""; 0]);
    }
}

mod gateway {
    use axum::http::StatusCode;
    use axum::routing::post;

    include!(concat!(env!("OUT_DIR"), "/A gateway.rs"));

    #[tokio::test]
    async fn every_call_is_answered_while_one_deployment_throttles_and_one_fails() {
        let _isolated = resilient::testing::isolate();
        let peers = axum::Router::new()
            .route("/east", post(async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "5")])))
            .route("/west", post(async || StatusCode::INTERNAL_SERVER_ERROR))
            .route("/north", post(async || "an answer"));
        let url = super::serve(peers).await;
        let models =
            deployments(["east", "west", "north"].map(|it| format!("{url}/{it}"))).unwrap();
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let calls = (0..20).map(|_| complete(&client, &models, "docs", "hello"));
        assert_eq!(futures_util::future::try_join_all(calls).await.unwrap(), ["an answer"; 20]);
    }
}
