//! A write is never shared, and a caller reads what it has written.

use super::*;

async fn step() -> Result<(), Fault> {
    after(ms(20), Ok(())).await
}

#[tokio::test(start_paused = true)]
async fn a_run_that_writes_lets_its_waiters_go_at_once() {
    #[resilient(coalesce(skip(db)))]
    async fn visit(db: &Db) -> Result<u32, Fault> {
        step().await?;
        resilient::write(async { Ok(db.query().await) }).await
    }

    let db = Db::default();
    let all = join_all([0, 5, 30].map(|delay| at(delay, visit(&db)))).await;
    assert_eq!(all, [(Ok(1), 120), (Ok(2), 140), (Ok(3), 150)]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_leaves_a_task_behind_is_not_shared() {
    #[resilient(coalesce(skip(db)))]
    async fn visit(db: &Db) -> Result<u32, Fault> {
        let number = db.query().await;
        tokio::spawn(deadline::inherit(resilient::write(step())));
        Ok(number)
    }

    let db = Db::default();
    assert_eq!(join_all([visit(&db), visit(&db)]).await, [Ok(1), Ok(2)]);
}

#[tokio::test(start_paused = true)]
async fn idempotent_says_whether_a_write_is_shared() {
    #[resilient(idempotent = is_safe, coalesce(skip(db, is_safe)))]
    async fn ensure(db: &Db, is_safe: bool) -> Result<u32, Fault> {
        resilient::write(async { Ok(db.query().await) }).await
    }

    let (_guard, db) = (isolate(), Db::default());
    let all = join_all([true, true, false, false].map(|is_safe| at(0, ensure(&db, is_safe)))).await;
    assert_eq!(all, [(Ok(1), 100), (Ok(1), 100), (Ok(2), 100), (Ok(3), 100)]);
}

/// What `writer` and two other tasks read, when one of those began a run while `writer` was writing.
async fn reads_around(writer: impl AsyncFnOnce(&Db) -> Result<u32, Fault>) -> [u32; 3] {
    let (_guard, db) = (isolate(), Db::default());
    // The library notes writes only once a run has begun.
    read(&Db::default(), 0).await.unwrap();
    let other = |delay| {
        let db = db.clone();
        tokio::spawn(async move { at(delay, read(&db, 7)).await.0.unwrap() })
    };
    let (early, late) = (other(10), other(50));
    [writer(&db).await.unwrap(), early.await.unwrap(), late.await.unwrap()]
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_has_written_joins_no_run_from_before_the_end_of_its_write() {
    #[resilient(timeout = "1s", idempotent = idempotent)]
    async fn update(idempotent: bool) -> Result<(), Fault> {
        step().await
    }

    #[resilient(timeout = "1s")]
    async fn keyed() -> Result<(), Fault> {
        resilient::attempt().unwrap().call_id();
        step().await
    }

    for way in 0..8 {
        let writer = async |db: &Db| {
            match way {
                0 => resilient::write(step()).await?,
                1 | 2 => update(way == 1).await?,
                3 => Policy::new().idempotent(false).call(step).await?,
                4 => tokio::spawn(deadline::inherit(update(false))).await.unwrap()?,
                5 => drop(timeout(ms(15), resilient::write(step())).await),
                6 => keyed().await?,
                _ => resilient::extend::exchange(false, step).await?,
            }
            read(db, 7).await
        };
        assert_eq!(reads_around(writer).await, [2, 1, 2], "way {way}");
    }
    let reader = async |db: &Db| step().await.and(read(db, 7).await);
    assert_eq!(reads_around(reader).await, [1, 1, 1]);
}

#[cfg(feature = "full")]
#[tokio::test(start_paused = true)]
async fn a_put_is_such_a_write() {
    let writer = async |db: &Db| {
        let (method, mut headers) = (reqwest::Method::PUT, Default::default());
        let sending = resilient::http::Sending::begin(&method, "http://shop/7", &mut headers);
        step().await?;
        drop(sending);
        read(db, 7).await
    };
    assert_eq!(reads_around(writer).await, [2, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_caller_does_not_get_an_older_value_after_a_newer_one() {
    #[resilient(coalesce(skip(db)))]
    async fn slow_at_first(db: Db) -> Result<u32, Fault> {
        let number = db.begin();
        after(ms(if number == 1 { 900 } else { 10 }), Ok(())).await.map(|()| number)
    }

    let db = Db::default();
    tokio::spawn(slow_at_first(db.clone()));
    let writer = db.clone();
    tokio::spawn(async { resilient::write(step()).await.and(slow_at_first(writer).await) });
    sleep(ms(25)).await;
    assert_eq!([slow_at_first(db.clone()).await, slow_at_first(db).await], [Ok(2), Ok(3)]);
}

#[tokio::test(start_paused = true)]
async fn a_task_that_inherits_reads_what_its_caller_has_written() {
    let writer = async |db: &Db| {
        resilient::write(step()).await?;
        let db = db.clone();
        tokio::spawn(deadline::inherit(async move { read(&db, 7).await })).await.unwrap()
    };
    assert_eq!(reads_around(writer).await, [2, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_new_run_does_not_bring_a_writer_the_value_of_an_old_one() {
    #[resilient(coalesce(skip(db)))]
    async fn page(db: Db) -> Result<u32, Fault> {
        read(&db, 7).await
    }

    let writer = async |db: &Db| {
        resilient::write(step()).await?;
        tokio::spawn(page(db.clone()));
        at(5, page(db.clone())).await.0
    };
    assert_eq!(reads_around(writer).await, [2, 1, 1]);
}
