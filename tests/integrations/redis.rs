use redis::aio::{ConnectionManager, ConnectionManagerConfig, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Client, RedisError, RedisResult, Value};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::prelude::*;

const HEALTHY: Verdict = Verdict::healthy();
const IGNORED: Verdict = Verdict::ignored();
const FAILURE: Verdict = Verdict::failure();

/// With no time limits of its own, which a busy machine could reach.
async fn connect(url: &str) -> RedisResult<MultiplexedConnection> {
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    Client::open(url)?.get_multiplexed_async_connection_with_config(&config).await
}

async fn start() -> (Redis, MultiplexedConnection) {
    let server = Redis::start("redis-server");
    let connection = connect(&server.url()).await.unwrap();
    (server, connection)
}

fn command(words: &str) -> redis::Cmd {
    let mut command = redis::Cmd::new();
    command.arg(words.split(' ').collect::<Vec<_>>());
    command
}

async fn run(connection: &MultiplexedConnection, words: &str) -> RedisResult<Value> {
    command(words).query_async(&mut connection.clone()).await
}

async fn eval(connection: &MultiplexedConnection, script: &str) -> RedisResult<Value> {
    redis::Script::new(script).invoke_async(&mut connection.clone()).await
}

async fn count(connection: &MultiplexedConnection) -> u32 {
    command("GET n").query_async(&mut connection.clone()).await.unwrap()
}

#[track_caller]
fn assert_judged<T>(result: RedisResult<T>, code: &str, verdict: Verdict) {
    let error = result.map(drop).unwrap_err();
    let what = error.to_string();
    assert_eq!(error.code(), Some(code), "{what}");
    assert_eq!(verdict_on(error), verdict, "{what}");
}

#[tokio::test]
#[ignore = "needs redis-server: install it, or use .ci/run"]
async fn a_callers_mistake_is_healthy_and_an_unknown_error_is_ignored() {
    let (_server, mut connection) = start().await;
    run(&connection, "SET text word").await.unwrap();
    for (words, code, verdict) in [
        ("LPUSH text 1", "WRONGTYPE", HEALTHY),
        ("INCR text", "ERR", HEALTHY),
        ("INCRBYFLOAT text 1", "ERR", HEALTHY),
        ("GET", "ERR", HEALTHY),
        ("SET a b c", "ERR", HEALTHY),
        ("SET a b EX 0", "ERR", HEALTHY),
        ("RENAME missing b", "ERR", HEALTHY),
        ("XADD stream 0-0 a b", "ERR", HEALTHY),
        ("ZRANGEBYSCORE set a b", "ERR", HEALTHY),
        ("XREADGROUP GROUP g c STREAMS stream >", "NOGROUP", HEALTHY),
        ("EXPIRE text 1 SOON", "ERR", HEALTHY),
        // A server that lacks a module says the same.
        ("JSON.GET text", "ERR", IGNORED),
    ] {
        assert_judged(run(&connection, words).await, code, verdict);
    }
    assert_judged(eval(&connection, "return redis.error_reply('NEW thing')").await, "NEW", IGNORED);
    let wrong_type = command("GET text").query_async::<u32>(&mut connection).await.unwrap_err();
    assert_eq!(verdict_on(wrong_type), HEALTHY);
}

#[tokio::test]
#[ignore = "needs redis-server: install it, or use .ci/run"]
async fn it_opens_when_the_server_dies_and_closes_when_it_is_back() {
    #[resilient(timeout = "10s", retries = 3, backoff = "1ms", breaker = "cache")]
    async fn get(manager: &ConnectionManager) -> RedisResult<Option<u32>> {
        command("GET n").query_async(&mut manager.clone()).await
    }

    let (_guard, (mut server, held)) = (isolate(), start().await);
    let breaker = configured("cache", BreakerConfig::new().min_calls(3).cooldown(ms(200)));
    let config = ConnectionManagerConfig::new().set_number_of_retries(0);
    let client = Client::open(server.url()).unwrap();
    let manager = ConnectionManager::new_with_config(client, config).await.unwrap();
    let is_now = async |state| {
        drop(get(&manager).await);
        breaker.state() == state
    };
    assert!(is_now(State::Closed).await);

    let first_pid = server.pid();
    server.kill();
    assert_eq!(verdict_on(run(&held, "INCR n").await.unwrap_err()), LOST);
    assert_eq!(verdict_on(connect(&server.url()).await.unwrap_err()), UNREACHED);
    eventually("it opens", async || is_now(State::Open).await).await;

    server.restart();
    assert_ne!(server.pid(), first_pid);
    eventually("it closes", async || is_now(State::Closed).await).await;
    assert_eq!(get(&manager).await, Ok(None));
}

#[tokio::test]
#[ignore = "needs redis-server: install it, or use .ci/run"]
async fn a_rejected_write_was_not_applied_unless_it_had_company() {
    let (_server, mut connection) = start().await;
    let demote = format!("REPLICAOF 127.0.0.1 {}", free_port());
    let function = "#!lua name=shop
        redis.register_function{function_name='add', flags={'no-writes'}, callback=function() return redis.call('LLEN', 'n') end}";
    command("FUNCTION LOAD").arg(function).exec_async(&mut connection).await.unwrap();
    run(&connection, "SET n 0").await.unwrap();
    assert_judged(run(&connection, "FCALL add 0").await, "WRONGTYPE", HEALTHY);

    for (change, undo, code, verdict) in [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "OOM", FAILURE),
        (
            "CONFIG SET min-replicas-to-write 1",
            "CONFIG SET min-replicas-to-write 0",
            "NOREPLICAS",
            FAILURE,
        ),
        (&demote, "REPLICAOF NO ONE", "READONLY", IGNORED),
    ] {
        run(&connection, change).await.unwrap();
        assert_judged(run(&connection, "INCR n").await, code, verdict.not_applied());
        let script = "redis.call('PUBLISH', 'news', 1) return redis.call('INCR', 'n')";
        assert_judged(eval(&connection, script).await, code, verdict);

        // The driver's `code` is that of the first error, which is the mildest here.
        let mut pipeline = redis::pipe();
        pipeline.llen("n").publish("news", 1).incr("n", 1);
        assert_eq!(
            verdict_on(pipeline.exec_async(&mut connection).await.unwrap_err()),
            verdict,
            "{code}"
        );
        assert_judged(pipeline.atomic().exec_async(&mut connection).await, "EXECABORT", verdict);
        run(&connection, undo).await.unwrap();
    }
    assert_eq!(count(&connection).await, 0);
}

#[tokio::test]
#[ignore = "needs redis-server: install it, or use .ci/run"]
async fn a_pipeline_or_a_script_that_wrote_before_its_error_runs_once() {
    #[resilient(retries = 3, backoff = "1ms", idempotent = false)]
    async fn send(
        connection: &MultiplexedConnection,
        pipeline: &redis::Pipeline,
    ) -> RedisResult<()> {
        pipeline.exec_async(&mut connection.clone()).await
    }

    #[resilient(retries = 3, backoff = "1ms", idempotent = false)]
    async fn script(connection: &MultiplexedConnection) -> RedisResult<Value> {
        eval(connection, "redis.call('INCR', 'n') return redis.error_reply('TRYAGAIN later')").await
    }

    let (_guard, (_server, connection)) = (isolate(), start().await);
    assert_judged(script(&connection).await, "TRYAGAIN", LOST);
    assert_eq!(count(&connection).await, 1);

    // The server loses its primary in the middle.
    let mut pipeline = redis::pipe();
    pipeline
        .incr("n", 1)
        .add_command(command(&format!("REPLICAOF 127.0.0.1 {}", free_port())))
        .get("n");
    run(&connection, "CONFIG SET replica-serve-stale-data no").await.unwrap();
    assert_judged(send(&connection, &pipeline).await, "MASTERDOWN", LOST);
    assert_judged(run(&connection, "GET n").await, "MASTERDOWN", UNREACHED);
    run(&connection, "REPLICAOF NO ONE").await.unwrap();
    assert_eq!(count(&connection).await, 2);
}

#[tokio::test]
#[ignore = "needs redis-server: install it, or use .ci/run"]
async fn a_write_that_timed_out_runs_once() {
    #[resilient(timeout = limit, retries = 3, backoff = "1ms", idempotent = false)]
    async fn add(
        connection: &MultiplexedConnection,
        limit: Duration,
        attempts: &Attempts,
    ) -> RedisResult<Value> {
        attempts.start();
        run(connection, "INCR n").await
    }

    let (_guard, (server, admin)) = (isolate(), start().await);
    // First the attribute's timeout, and then the driver's.
    for (ours, drivers, total) in [(ms(50), secs(30), 1), (secs(30), ms(50), 2)] {
        let (mut connection, attempts) =
            (connect(&server.url()).await.unwrap(), Attempts::default());
        connection.set_response_timeout(drivers);
        run(&admin, "CLIENT PAUSE 60000 WRITE").await.unwrap();
        let error = add(&connection, ours, &attempts).await.unwrap_err();
        assert!(error.is_timeout());
        assert_eq!(error.log_text(), Some(error.to_string()), "its source only repeats it");
        assert_eq!((verdict_on(error), attempts.count()), (LOST, 1));
        run(&admin, "CLIENT UNPAUSE").await.unwrap();
        // On the same connection, so that it comes after the write.
        connection.set_response_timeout(secs(30));
        assert_eq!(count(&connection).await, total);
    }
}

#[tokio::test]
#[ignore = "needs redis-server: install it, or use .ci/run"]
async fn a_server_that_turns_callers_away_is_a_failure() {
    let (server, admin) = start().await;
    let with_password = |password| server.url().replace("//", &format!("//:{password}@"));
    run(&admin, "CONFIG SET requirepass secret busy-reply-threshold 1").await.unwrap();
    let stranger = connect(&server.url()).await.unwrap();
    assert_judged(run(&stranger, "GET n").await, "NOAUTH", FAILURE.not_applied());
    assert_judged(connect(&with_password("wrong")).await, "WRONGPASS", FAILURE.not_applied());

    let looper = connect(&with_password("secret")).await.unwrap();
    let looping = tokio::spawn(async move { eval(&looper, "while true do end").await });
    eventually("it is busy", async || run(&admin, "GET n").await.is_err()).await;
    assert_judged(run(&admin, "INCR n").await, "BUSY", UNREACHED);
    run(&admin, "SCRIPT KILL").await.unwrap();
    assert_judged(looping.await.unwrap(), "ERR", IGNORED);

    // Read from the socket, since the driver sees either this answer or the close that follows it.
    run(&admin, "CONFIG SET maxclients 1").await.unwrap();
    let mut socket = tokio::net::TcpStream::connect(("127.0.0.1", server.port())).await.unwrap();
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer).await.unwrap();
    assert_judged(redis::parse_redis_value(&answer).unwrap().extract_error(), "ERR", UNREACHED);
    let error =
        async { run(&connect(&with_password("secret")).await?, "GET n").await }.await.unwrap_err();
    assert!([LOST, UNREACHED].contains(&verdict_on(error)));
}

#[test]
fn the_answers_of_a_cluster_or_a_sick_server_are_failures() {
    for (answer, verdict) in [
        ("LOADING Redis is loading the dataset in memory", UNREACHED),
        ("LOADING Valkey is loading the dataset in memory", UNREACHED),
        ("CLUSTERDOWN The cluster is down", UNREACHED),
        ("CLUSTERDOWN Hash slot not served", UNREACHED),
        ("TRYAGAIN Multiple keys request during rehashing of slot", UNREACHED),
        ("MISCONF Errors writing to the AOF file: No space left on device", FAILURE.not_applied()),
        ("EXECABORT Transaction discarded because of: OOM command not allowed", FAILURE),
        ("OOM command not allowed script: add, on @user_function:3.", FAILURE),
    ] {
        let value = redis::parse_redis_value(format!("-{answer}\r\n").as_bytes()).unwrap();
        assert_eq!(verdict_on(value.extract_error().unwrap_err()), verdict, "{answer}");
    }
}

#[tokio::test]
async fn a_peer_that_is_not_redis_is_a_failure() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let answer = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.read_u8().await.unwrap();
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        socket
    };
    let (_socket, result) =
        tokio::join!(answer, async { run(&connect(&url).await?, "GET n").await });
    assert_eq!(verdict_on(result.unwrap_err()), LOST);
    // It has the same kind as a reply of the wrong type.
    assert_eq!(verdict_on(redis::parse_redis_value(b"HTTP/1.1 400\r\n").unwrap_err()), LOST);
}

#[tokio::test]
async fn a_missing_socket_is_a_refusal() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("redis+unix://{}/missing", folder.path().display());
    assert_eq!(verdict_on(connect(&url).await.unwrap_err()), UNREACHED);
}

#[tokio::test]
async fn our_own_error_keeps_its_verdict_inside_the_drivers() {
    #[resilient(breaker = "cache")]
    async fn get() -> RedisResult<()> {
        Ok(())
    }

    let _guard = isolate();
    feed(&configured("cache", BreakerConfig::new().min_calls(1)), "F");
    assert_eq!(verdict_on(get().await.unwrap_err()), IGNORED.not_applied());
}

#[test]
fn a_transparent_wrapper_does_not_hide_the_servers_answer() {
    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Transparent(RedisError);

    let error = redis::make_extension_error("WRONGTYPE".into(), None);
    assert_eq!(anyhow::Error::new(Transparent(error)).classify(), HEALTHY);
}

#[cfg(feature = "pools")]
#[test]
fn pool_errors_keep_their_verdicts_when_wrapped() {
    use deadpool::managed::PoolError;

    assert_eq!(verdict_on(PoolError::<RedisError>::Closed), IGNORED.not_applied());
    assert_eq!(verdict_on(bb8::RunError::<RedisError>::TimedOut), UNREACHED);
}
