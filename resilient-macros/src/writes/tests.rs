//! The net, on bodies in the style of real code. They need only parse, so they need none of the crates that they use.

use quote::{ToTokens, quote};

use super::{sql, unmarked_write};

/// The names of the functions that show a write, and of the rest.
fn sort(source: &str) -> [Vec<String>; 2] {
    let mut names = [Vec::new(), Vec::new()];
    for item in syn::parse_file(source).unwrap().items {
        let syn::Item::Fn(function) = item else { panic!("only functions belong there") };
        let shows_none = unmarked_write(function.block.to_token_stream()).is_none();
        names[usize::from(shows_none)].push(function.sig.ident.to_string());
    }
    names
}

#[test]
fn no_read_is_refused() {
    let [refused, accepted] = sort(include_str!("bodies/reads.rs"));
    assert_eq!((refused, accepted.len()), (vec![], 65));
}

#[test]
fn only_these_writes_are_missed() {
    // The write is in a constant, a helper, a procedure or a script, or in a call that a read could have too.
    let hidden = [
        "sqlx_suspend_tenant",
        "sqlx_close_billing_period",
        "sea_orm_store_draft",
        "sea_orm_record_refund",
        "redis_consume_batch",
        "redis_take_token",
        "reqwest_buy_shipping_label",
        "aws_enqueue_export",
    ];
    // An update or a delete through a builder, a `SET`, a PUT or the like, whose repeat seldom does harm.
    let left_out = [
        "diesel_publish_article",
        "diesel_revoke_api_keys",
        "diesel_close_ticket",
        "diesel_apply_address_form",
        "diesel_refresh_rankings",
        "diesel_toggle_flag",
        "sea_orm_rename_board",
        "sea_orm_remove_comment",
        "sea_orm_mark_all_read",
        "sea_orm_unlink_identity",
        "sea_orm_erase_activity",
        "redis_store_session",
        "redis_release_lease",
        "redis_revoke_token",
        "reqwest_replace_profile",
        "reqwest_remove_dns_record",
        "reqwest_register_instance",
        "reqwest_purge_edges",
        "reqwest_ensure_index",
        "mongodb_reprice_listing",
        "aws_store_report",
    ];
    let [found, mut missed] = sort(include_str!("bodies/writes.rs"));
    missed.sort_by_key(|name| !hidden.contains(&&**name));
    assert_eq!(missed, [&hidden[..], &left_out].concat());
    assert_eq!(found.len(), 36);
}

#[test]
fn only_our_own_write_marks_a_body() {
    for (step, is_marked) in [
        (quote!(write(step()).await), true),
        (quote!(guard::write::<(), E>(step::<A, B>()).await), true),
        (quote!(steps.map(resilient::write)), true),
        (quote!(tokio::fs::write(path, bytes).await), false),
        (quote!(file.write(bytes).await), false),
        (quote!(RwLock::write(&lock)), false),
        (quote!(write!(text, "done")), false),
        (quote!(log(write)), false),
    ] {
        let body = quote!(#step; transaction.commit().await);
        assert_eq!(unmarked_write(body).is_none(), is_marked, "{step}");
    }
}

#[test]
fn a_write_shows_through_what_wraps_it() {
    for (body, shows) in [
        (quote!(timeout(limit, transaction.commit()).await), true),
        (quote!(transaction.commit().instrument(span).await), true),
        (quote!(try_join!(redis.incr(key, 1), load())), true),
        (quote!(if config.read_only { bail!("no") } transaction.commit().await), true),
        (quote!(let mut all = Pipeline::new(); all.incr(key, 1);), true),
        (quote!(Cmd::lpush(key, job).exec_async(redis).await), true),
        (quote!(query(concat!("UPDATE t ", "SET a = 1"))), true),
        (quote!(timeout(limit, load(repository.commit())).await), false),
        (
            quote!(
                timeout(limit, async {
                    statsd.incr(name, tags);
                    load().await
                })
                .await
            ),
            false,
        ),
        (quote!(json!({ "title": "delete from cart" })), false),
    ] {
        assert_eq!(unmarked_write(body.clone()).is_some(), shows, "{body}");
    }
}

#[test]
fn sql_is_told_from_a_sentence_by_its_shape() {
    for text in [
        "insert into t values (1)",
        "INSERT OR REPLACE INTO \"a\".\"t\" (a, b) SELECT 1, 2",
        "INSERT IGNORE INTO `t` SET a = 1",
        "INSERT INTO {table} ({columns}) {rows}",
        "INSERT INTO t (a) ",
        "Insert Into t Default Values",
        "-- it's new\nUPDATE ONLY t AS x SET (a, b) = (1, 2)",
        "UPDATE t SET ",
        "SELECT 1; /* then */ DELETE FROM t",
        "WITH old AS (DELETE FROM t) SELECT 1",
        "WITH n AS (SELECT 1) UPDATE t x SET a = 1",
        "MERGE INTO t USING s ON true",
        "TRUNCATE TABLE t",
        "INSERT INTO t (a) (SELECT 1)",
        "INSERT INTO \"order items\" (a) OUTPUT inserted.id VALUES (1)",
        "UPDATE shop.\"t\" SET \"a\" += 1",
        "UPDATE a JOIN b ON a.id = b.id SET a.n = 1",
        "UPDATE a x, b y SET x.n = 1",
        "DELETE FROM jobs LIMIT 100",
        "DELETE FROM jobs ORDER BY id LIMIT 1",
        "DELETE a FROM a JOIN b ON true",
    ] {
        assert!(sql::changes_rows(text), "{text}");
    }
    for text in [
        "",
        "'",
        "é /*",
        "insert into orders",
        "insert into orders failed",
        "insert into orders (id {id}) failed",
        "update the set of hosts",
        "delete from cache failed",
        "Delete from favorites",
        "update failed, will retry",
        "\"",
        "SELECT * FROM t FOR UPDATE SKIP LOCKED",
        "WITH x AS (SELECT * FROM t FOR UPDATE OF t) SELECT 1",
        "SELECT 1 FROM log WHERE text LIKE '; DELETE FROM t'",
        "SELECT 1 -- ; DELETE FROM t",
        "EXPLAIN DELETE FROM t",
    ] {
        assert!(!sql::changes_rows(text), "{text}");
    }
}
