//! The AWS SDK and object_store, against a real S3 server, and against a mock for what that never answers.

use std::sync::Arc;

use aws_sdk_s3::Client;
use aws_sdk_s3::config::{Credentials, Region};
use aws_sdk_s3::error::SdkError;
use aws_sdk_s3::operation::{get_object::GetObjectError, put_object::PutObjectError};
use object_store::aws::AmazonS3Builder;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use resilient::{resilient, write};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::guide::s3;
use crate::prelude::*;
use crate::seaweed::{BUCKET, KEY, Seaweed};

manual!("Turn off its own retries");

pub fn config(url: &str) -> aws_sdk_s3::config::Builder {
    aws_sdk_s3::Config::builder()
        .http_client(aws_smithy_http_client::Builder::new().build_http())
        .credentials_provider(Credentials::new(KEY, KEY, None, None, "test"))
        .region(Region::new("us-east-1"))
        .endpoint_url(url)
        .force_path_style(true)
}

fn builder(url: &str) -> AmazonS3Builder {
    choose_tls();
    let keys = AmazonS3Builder::new().with_access_key_id(KEY).with_secret_access_key(KEY);
    keys.with_endpoint(url).with_allow_http(true).with_bucket_name(BUCKET)
}

#[resilient(timeout = "10s", retries = 3, backoff = "1ms", breaker = &s3.breaker)]
async fn get(s3: &Watched, client: &Client, key: &str) -> Result<(), SdkError<GetObjectError>> {
    s3.attempt();
    client.get_object().bucket(BUCKET).key(key).send().await.map(drop)
}

#[resilient(timeout = "10s", retries = 3, backoff = "1ms", breaker = &s3.breaker)]
async fn create(s3: &Watched, client: &Client, key: &str) -> Result<(), SdkError<PutObjectError>> {
    s3.attempt();
    write(client.put_object().bucket(BUCKET).key(key).if_none_match("*").send()).await.map(drop)
}

#[resilient(timeout = "10s", retries = 3, backoff = "1ms", breaker = &s3.breaker)]
async fn read(s3: &Watched, store: &dyn ObjectStore, key: &str) -> object_store::Result<()> {
    s3.attempt();
    store.get(&key.into()).await.map(drop)
}

#[tokio::test]
async fn a_missing_object_and_a_conflict_are_one_healthy_attempt_and_a_dead_server_opens_the_breaker()
 {
    #[resilient(timeout = "10s", retries = 3, breaker = &s3.breaker)]
    async fn get_in_anyhow(s3: &Watched, client: &Client) -> anyhow::Result<()> {
        s3.attempt();
        Ok(client.get_object().bucket(BUCKET).key("missing").send().await.map(drop)?)
    }

    #[resilient(timeout = "10s", retries = 3, breaker = &s3.breaker)]
    async fn create_in_anyhow(s3: &Watched, store: &dyn ObjectStore) -> anyhow::Result<()> {
        s3.attempt();
        Ok(store.put_opts(&"there".into(), "2".into(), PutMode::Create.into()).await.map(drop)?)
    }

    let mut server = Seaweed::start();
    let (client, store) = (s3(config(&server.url)), store(builder(&server.url)).unwrap());
    server.make_bucket(&client).await;

    let sdk = Watched::new();
    assert!(get(&sdk, &client, "missing").await.unwrap_err().into_service_error().is_no_such_key());
    let conflict = create(&sdk, &client, "there").await.unwrap_err();
    assert_eq!(conflict.raw_response().unwrap().status().as_u16(), 412);
    resilient::recognize(SdkError::<GetObjectError>::classify);
    get_in_anyhow(&sdk, &client).await.unwrap_err();
    assert_eq!(sdk.counts(), (3, [3, 0, 0]));

    let objects = Watched::new();
    assert!(matches!(
        read(&objects, &store, "missing").await,
        Err(object_store::Error::NotFound { .. })
    ));
    let conflict = create_in_anyhow(&objects, &store).await.unwrap_err();
    assert!(matches!(conflict.downcast_ref(), Some(object_store::Error::AlreadyExists { .. })));
    assert_eq!(objects.counts(), (2, [2, 0, 0]));

    server.kill();
    sdk.opens(async || get(&sdk, &client, "there").await).await;
    objects.opens(async || read(&objects, &store, "there").await).await;
    [&sdk, &objects].iter().for_each(|it| it.breaker.set_mode(resilient::Mode::ForcedOpen));
    let refusals = [
        get(&sdk, &client, "there").await.unwrap_err().classify(),
        read(&objects, &store, "there").await.unwrap_err().classify(),
    ];
    assert_eq!(refusals, [Verdict::ignored().not_applied(); 2]);
}

/// It gives every request this answer, and counts them.
async fn mock(status: u16, code: &str, header: &str) -> (String, Arc<AtomicU32>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, requests) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::new(AtomicU32::new(0)));
    let body = format!("<Error><Code>{code}</Code></Error>");
    let response = format!(
        "HTTP/1.1 {status} X\r\n{header}connection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let counted = requests.clone();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            _ = socket.read(&mut [0; 8192]).await;
            counted.fetch_add(1, Relaxed);
            _ = socket.write_all(response.as_bytes()).await;
            _ = socket.read_to_end(&mut Vec::new()).await;
        }
    });
    (url, requests)
}

#[tokio::test]
async fn both_clients_give_an_answer_one_verdict() {
    for (status, code, expected) in [
        (503, "SlowDown", Verdict::throttled()),
        (429, "", Verdict::throttled()),
        (503, "ServiceUnavailable", Verdict::failure().retry()),
        (500, "InternalError", Verdict::failure().retry()),
        (501, "NotImplemented", Verdict::failure()),
        (400, "RequestTimeout", Verdict::ignored().retry()),
        (400, "InvalidArgument", Verdict::healthy()),
        (403, "AccessDenied", Verdict::healthy()),
    ] {
        let (url, requests) = mock(status, code, "").await;
        let of_sdk =
            s3(config(&url)).get_object().bucket(BUCKET).key("key").send().await.unwrap_err();
        let of_store = store(builder(&url)).unwrap().get(&"key".into()).await.unwrap_err();
        assert_eq!([of_sdk.classify(), of_store.classify()], [expected; 2], "{status} {code}");
        assert_eq!(requests.load(Relaxed), 2);
    }
}

#[tokio::test]
async fn the_sdk_is_throttled_by_a_code_under_a_400_and_obeys_a_delay() {
    let (url, _) = mock(400, "ThrottlingException", "x-amz-retry-after: 1500\r\n").await;
    let error = s3(config(&url)).get_object().bucket(BUCKET).key("key").send().await.unwrap_err();
    assert_eq!(error.classify(), Verdict::throttled().retry_after(ms(1_500)));
}

#[tokio::test]
async fn a_write_is_sent_once_only_if_the_sdks_own_retries_are_off() {
    let (url, requests) = mock(500, "InternalError", "").await;
    create(&Watched::new(), &s3(config(&url)), "key").await.unwrap_err();
    assert_eq!(requests.swap(0, Relaxed), 1);
    create(&Watched::new(), &Client::from_conf(config(&url).build()), "key").await.unwrap_err();
    assert_eq!(requests.load(Relaxed), 3);
}

#[tokio::test]
async fn a_missing_local_file_is_healthy_too() {
    let (folder, files) = (tempfile::tempdir().unwrap(), Watched::new());
    let store = object_store::local::LocalFileSystem::new_with_prefix(folder.path()).unwrap();
    read(&files, &store, "missing").await.unwrap_err();
    assert_eq!(files.counts(), (1, [1, 0, 0]));
}
