//! The program of docs/guide.md, with its own test, and with its server in front of a catalog and a bank.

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
