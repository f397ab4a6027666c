//! The guide's ORM and SDK.

use crate::prelude::isolate;
use crate::sea_orm::{row, start, stock as item};
use crate::seaweed::{BUCKET, Seaweed};

manual!("An ORM and an SDK");

#[tokio::test]
async fn a_photo_and_its_row_are_stored_and_a_duplicate_row_is_no_outage() {
    let _isolated = isolate();
    let (server, (_cluster, db)) = (Seaweed::start(), start().await);
    let client = s3(crate::s3::config(&server.url));
    server.make_bucket(&client).await;

    store_photo(&client, BUCKET, "7.jpg", b"photo").await.unwrap();
    add_item(&db, row(7, 1)).await.unwrap();
    add_item(&db, row(7, 1)).await.unwrap_err();
    let total = resilient::breaker("db").stats().total();
    assert_eq!((total.succeeded(), total.failed()), (2, 0));
}
