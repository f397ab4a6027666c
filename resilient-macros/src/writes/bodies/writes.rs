//! Async functions whose bodies change something at a dependency.

async fn sqlx_create_user(pool: &PgPool, new: &NewUser) -> sqlx::Result<User> {
    sqlx::query_as!(
        User,
        "INSERT INTO users (email, name) VALUES ($1, $2) RETURNING id, email, name",
        new.email,
        new.name
    )
    .fetch_one(pool)
    .await
}

async fn sqlx_touch_last_login(pool: &MySqlPool, id: u64) -> anyhow::Result<()> {
    sqlx::query("update users set last_login = now() where id = ?")
        .bind(id)
        .execute(pool)
        .await
        .context("recording login")?;
    Ok(())
}

async fn sqlx_transfer_funds(pool: &PgPool, from: i64, to: i64, cents: i64) -> Result<()> {
    let mut tx = pool.begin().await?;
    for (id, delta) in [(from, -cents), (to, cents)] {
        sqlx::query!("UPDATE accounts SET balance = balance + $1 WHERE id = $2", delta, id)
            .execute(&mut *tx)
            .await?;
    }
    tx.commit().await?;
    info!(from, to, cents, "transfer settled");
    Ok(())
}

async fn sqlx_bulk_store_samples(pool: &PgPool, samples: &[Sample]) -> Result<u64> {
    let mut qb = QueryBuilder::<Postgres>::new("INSERT INTO samples (sensor, at, value) ");
    qb.push_values(samples, |mut row, s| {
        row.push_bind(s.sensor).push_bind(s.at).push_bind(s.value);
    });
    Ok(qb.build().execute(pool).await?.rows_affected())
}

async fn sqlx_claim_job(pool: &PgPool, worker: &str) -> sqlx::Result<Option<Job>> {
    sqlx::query_as::<_, Job>(
        r#"
        WITH next AS (
            SELECT id FROM jobs WHERE state = 'queued'
            ORDER BY run_at LIMIT 1 FOR UPDATE SKIP LOCKED
        )
        UPDATE jobs j
           SET state = 'running', worker = $1
          FROM next
         WHERE j.id = next.id
        RETURNING j.*
        "#,
    )
    .bind(worker)
    .fetch_optional(pool)
    .await
}

async fn sqlx_save_setting(pool: &SqlitePool, key: &str, value: &str) -> Result<()> {
    const SAVE: &str = "INSERT OR REPLACE INTO settings (key, value) VALUES (?1, ?2)";
    sqlx::query(SAVE).bind(key).bind(value).execute(pool).await?;
    Ok(())
}

async fn sqlx_purge_sessions(pool: &PgPool) -> Result<()> {
    let done = sqlx::query!(
        r#"
        -- keep a day of grace for clients with skewed clocks
        delete from sessions
        where expires_at < now() - interval '1 day'
        "#
    )
    .execute(pool)
    .await?;
    counter!("sessions_purged_total").increment(done.rows_affected());
    Ok(())
}

async fn sqlx_bump_page_views(pool: &MySqlPool, path: &str) -> sqlx::Result<()> {
    let query = sqlx::query(
        "INSERT INTO page_views (path, hits) VALUES (?, 1) \
         ON DUPLICATE KEY UPDATE hits = hits + 1",
    );
    query.bind(path).execute(pool).await.map(drop)
}

async fn sqlx_suspend_tenant(state: &AppState, slug: &str) -> Result<()> {
    sqlx::query(queries::SUSPEND_TENANT).bind(slug).execute(&state.db).await?;
    state.tenants.invalidate(slug).await;
    Ok(())
}

async fn sqlx_archive_orders(pool: &PgPool, before: NaiveDate) -> Result<i64> {
    let sql = "
        with moved as (delete from orders where placed_on < $1 returning *),
             kept as (insert into orders_archive select * from moved returning id)
        select count(*) from kept";
    Ok(sqlx::query_scalar(sql).bind(before).fetch_one(pool).await?)
}

async fn sqlx_close_billing_period(pool: &PgPool, period: i32) -> Result<()> {
    tracing::info!(period, "closing billing period");
    sqlx::query("CALL close_billing_period($1)").bind(period).execute(pool).await?;
    Ok(())
}

async fn sqlx_place_order(pool: &PgPool, cart: &Cart) -> Result<OrderId> {
    let mut tx = pool.begin().await?;
    let id = orders::create(&mut tx, cart).await?;
    inventory::reserve(&mut tx, &cart.items).await?;
    outbox::enqueue(&mut tx, Event::OrderPlaced(id)).await?;
    tx.commit().await.context("committing order")?;
    Ok(id)
}

async fn diesel_add_customer(conn: &mut AsyncPgConnection, new: NewCustomer) -> Result<Customer> {
    Ok(diesel::insert_into(customers::table)
        .values(&new)
        .returning(Customer::as_returning())
        .get_result(conn)
        .await?)
}

async fn diesel_publish_article(pool: &Pool, article_id: i32) -> Result<Article> {
    use crate::schema::articles::dsl::*;
    let mut conn = pool.get().await?;
    diesel::update(articles.find(article_id))
        .set((published.eq(true), updated_at.eq(now)))
        .get_result(&mut conn)
        .await
        .with_context(|| format!("publishing article {article_id}"))
}

async fn diesel_revoke_api_keys(conn: &mut AsyncMysqlConnection, owner: u64) -> QueryResult<usize> {
    let owned = api_keys::table.filter(api_keys::owner_id.eq(owner));
    let revoked = diesel::delete(owned).execute(conn).await?;
    log::info!("revoked {revoked} keys for {owner}");
    Ok(revoked)
}

async fn diesel_upsert_stock(conn: &mut AsyncPgConnection, rows: &[Stock]) -> QueryResult<()> {
    for chunk in rows.chunks(1_000) {
        insert_into(stock::table)
            .values(chunk)
            .on_conflict(stock::sku)
            .do_update()
            .set(stock::quantity.eq(excluded(stock::quantity)))
            .execute(conn)
            .await?;
    }
    Ok(())
}

async fn diesel_close_ticket(pool: DbPool, id: i32) -> Result<usize> {
    web::block(move || {
        let mut conn = pool.get()?;
        Ok(update(tickets::table.find(id)).set(tickets::open.eq(false)).execute(&mut conn)?)
    })
    .await?
}

async fn diesel_accept_invite(conn: &mut AsyncPgConnection, token: Uuid) -> QueryResult<()> {
    conn.transaction(|conn| {
        async move {
            let invite: Invite = diesel::delete(invites::table.find(token)).get_result(conn).await?;
            let member = NewMembership::from(invite);
            diesel::insert_into(memberships::table).values(member).execute(conn).await?;
            Ok(())
        }
        .scope_boxed()
    })
    .await
}

async fn diesel_apply_address_form(conn: &mut Conn, form: AddressForm) -> Result<Address> {
    form.validate()?;
    Ok(form.save_changes::<Address>(conn).await?)
}

async fn diesel_refresh_rankings(conn: &mut AsyncPgConnection) -> Result<()> {
    let _timer = QUERY_SECONDS.with_label_values(&["rankings"]).start_timer();
    sql_query("REFRESH MATERIALIZED VIEW CONCURRENTLY rankings").execute(conn).await?;
    Ok(())
}

async fn diesel_store_checkpoint(pool: &deadpool_diesel::sqlite::Pool, cp: Mark) -> Result<()> {
    let conn = pool.get().await?;
    conn.interact(move |c| diesel::replace_into(checkpoints::table).values(&cp).execute(c))
        .await
        .map_err(AppError::from)??;
    Ok(())
}

async fn diesel_follow_author(conn: &mut AsyncMysqlConnection, follow: Follow) -> Result<bool> {
    let added = diesel::insert_or_ignore_into(follows::table).values(follow).execute(conn).await?;
    FOLLOWS_TOTAL.inc_by(added as u64);
    Ok(added == 1)
}

async fn diesel_toggle_flag(store: &FlagStore, name: &str, on: bool) -> Result<()> {
    let mut conn = store.conn.lock().await;
    let stmt = diesel::update(flags::table).filter(flags::name.eq(name)).set(flags::enabled.eq(on));
    stmt.execute(&mut *conn).await?;
    store.cache.write().await.insert(name.to_owned(), on);
    Ok(())
}

async fn diesel_get_or_create_tag(conn: &mut AsyncPgConnection, label: &str) -> QueryResult<Tag> {
    if let Some(tag) = tags::table.filter(tags::label.eq(label)).first(conn).await.optional()? {
        return Ok(tag);
    }
    NewTag { label }.insert_into(tags::table).get_result(conn).await
}

async fn sea_orm_create_project(db: &DatabaseConnection, name: String) -> Result<project::Model> {
    let project = project::ActiveModel {
        id: Set(Uuid::new_v4()),
        name: Set(name),
        ..Default::default()
    };
    Ok(project.insert(db).await?)
}

async fn sea_orm_rename_board(db: &DbConn, id: i32, title: String) -> Result<board::Model> {
    let board = Board::find_by_id(id).one(db).await?.ok_or(ApiError::NotFound)?;
    let mut board = board.into_active_model();
    board.title = Set(title);
    Ok(board.update(db).await?)
}

async fn sea_orm_remove_comment(db: &DbConn, id: i64) -> anyhow::Result<()> {
    let res = Comment::delete_by_id(id).exec(db).await?;
    ensure!(res.rows_affected == 1, "comment {id} not found");
    Ok(())
}

async fn sea_orm_mark_all_read(db: &DbConn, user: i64) -> Result<UpdateResult, DbErr> {
    Notification::update_many()
        .col_expr(notification::Column::ReadAt, Expr::current_timestamp().into())
        .filter(notification::Column::UserId.eq(user))
        .exec(db)
        .await
}

async fn sea_orm_import_contacts(db: &DbConn, rows: Vec<ContactRow>) -> Result<()> {
    let skip_known = OnConflict::column(contact::Column::Email).do_nothing().to_owned();
    let models = rows.into_iter().map(contact::ActiveModel::from);
    Contact::insert_many(models).on_conflict(skip_known).exec_without_returning(db).await?;
    Ok(())
}

async fn sea_orm_store_draft(ctx: &AppContext, input: DraftInput) -> Result<i32> {
    let draft = draft::ActiveModel::from(input).save(&ctx.db).await.context("storing draft")?;
    counter!("drafts_total").increment(1);
    Ok(draft.id.unwrap())
}

async fn sea_orm_book_seat(db: &DbConn, seat: i32, user: i32) -> Result<()> {
    let txn = db.begin().await?;
    let found = Seat::find_by_id(seat).lock_exclusive().one(&txn).await?.context("no such seat")?;
    Booking::insert(new_booking(&found, user)).exec(&txn).await?;
    txn.commit().await?;
    Ok(())
}

async fn sea_orm_unlink_identity(db: &DbConn, user: &user::Model) -> Result<(), DbErr> {
    if let Some(identity) = user.find_related(Identity).one(db).await? {
        debug!(provider = %identity.provider, "unlinking");
        identity.delete(db).await?;
    }
    Ok(())
}

async fn sea_orm_reset_staging(db: &DatabaseConnection) -> Result<(), DbErr> {
    db.execute_unprepared("TRUNCATE TABLE import_staging RESTART IDENTITY").await?;
    Ok(())
}

async fn sea_orm_spend_credits(db: &DbConn, org: i64, amount: i64) -> Result<bool> {
    let stmt = Statement::from_sql_and_values(
        DbBackend::Postgres,
        r#"UPDATE "orgs" SET "credits" = "credits" - $1 WHERE "id" = $2 AND "credits" >= $1"#,
        [amount.into(), org.into()],
    );
    Ok(db.execute(stmt).await?.rows_affected() == 1)
}

async fn sea_orm_erase_activity(db: &DbConn, user: i64) -> Result<()> {
    tokio::try_join!(
        Visit::delete_many().filter(visit::Column::UserId.eq(user)).exec(db),
        Search::delete_many().filter(search::Column::UserId.eq(user)).exec(db),
    )?;
    Ok(())
}

async fn sea_orm_record_refund(db: &DbConn, refund: Refund) -> Result<(), TransactionError<DbErr>> {
    db.transaction(|txn| {
        Box::pin(async move {
            for entry in ledger_entries(&refund) {
                entry.insert(txn).await?;
            }
            Ok(())
        })
    })
    .await
}

async fn redis_store_session(con: &mut ConnectionManager, session: &Session) -> Result<()> {
    let json = serde_json::to_string(session)?;
    let _: () = con.set_ex(format!("session:{}", session.id), json, SESSION_TTL).await?;
    Ok(())
}

async fn redis_add_to_cart(client: &redis::Client, user: u64, sku: &str) -> RedisResult<u32> {
    let mut con = client.get_multiplexed_async_connection().await?;
    con.hincr(cart_key(user), sku, 1).await
}

async fn redis_acquire_lease(con: &mut Connection, name: &str, owner: &str) -> Result<bool> {
    let reply: Option<String> = redis::cmd("SET")
        .arg(name)
        .arg(owner)
        .arg("NX")
        .arg("PX")
        .arg(30_000)
        .query_async(con)
        .await?;
    Ok(reply.is_some())
}

async fn redis_release_lease(con: &mut Connection, name: &str, owner: &str) -> RedisResult<bool> {
    let script = Script::new(
        r#"
        if redis.call("get", KEYS[1]) == ARGV[1] then
            return redis.call("del", KEYS[1])
        end
        return 0
        "#,
    );
    script.key(name).arg(owner).invoke_async(con).await
}

async fn redis_count_request(con: &mut ConnectionManager, key: &str) -> RedisResult<bool> {
    let (hits,): (u64,) =
        redis::pipe().atomic().incr(key, 1).expire(key, 60).ignore().query_async(con).await?;
    Ok(hits <= REQUESTS_PER_MINUTE)
}

async fn redis_emit_order_event(con: &mut ConnectionManager, event: &OrderEvent) -> Result<String> {
    let fields = [("kind", event.kind.to_string()), ("order", event.order.to_string())];
    let id: String = con.xadd_maxlen("orders", StreamMaxlen::Approx(100_000), "*", &fields).await?;
    tracing::debug!(%id, "event emitted");
    Ok(id)
}

async fn redis_consume_batch(con: &mut Connection, consumer: &str) -> Result<()> {
    let opts = StreamReadOptions::default().group("billing", consumer).count(32);
    let reply: StreamReadReply = con.xread_options(&["orders"], &[">"], &opts).await?;
    for entry in reply.keys.into_iter().flat_map(|k| k.ids) {
        handle(&entry).await?;
        con.xack::<_, _, _, ()>("orders", "billing", &[&entry.id]).await?;
    }
    Ok(())
}

async fn redis_next_task(pool: &deadpool_redis::Pool) -> anyhow::Result<Option<Task>> {
    let mut con = pool.get().await.context("redis pool exhausted")?;
    let popped: Option<(String, Vec<u8>)> = con.brpop("jobs:ready", 5.0).await?;
    popped.map(|(_, bytes)| Task::decode(&bytes)).transpose()
}

async fn redis_evict_product(state: &State, sku: &str) -> RedisResult<()> {
    state.local.invalidate(sku).await;
    let mut con = state.redis.clone();
    con.del::<_, ()>(format!("product:{sku}")).await?;
    con.publish("invalidations", sku).await
}

async fn redis_record_scores(con: &mut ConnectionManager, scores: &[Score]) -> RedisResult<()> {
    let mut pipe = redis::pipe();
    for score in scores {
        pipe.cmd("zincrby").arg("leaderboard").arg(score.points).arg(&score.player).ignore();
    }
    pipe.exec_async(con).await
}

async fn redis_take_token(limiter: &Limiter, client_id: &str) -> Result<bool> {
    let mut con = limiter.con.clone();
    let allowed: bool =
        TOKEN_BUCKET.key(client_id).arg(limiter.rate).arg(now_ms()).invoke_async(&mut con).await?;
    if !allowed {
        counter!("throttled_total").increment(1);
    }
    Ok(allowed)
}

async fn redis_revoke_token(con: &Mutex<MultiplexedConnection>, jti: &str) -> RedisResult<()> {
    warn!(jti, "revoking token");
    con.lock().await.sadd("tokens:revoked", jti).await
}

async fn reqwest_create_charge(api: &Api, charge: &NewCharge) -> Result<Charge> {
    let resp = api
        .http
        .post("https://payments.example.com/v1/charges")
        .bearer_auth(&api.token)
        .header("Idempotency-Key", charge.key.to_string())
        .form(charge)
        .send()
        .await?;
    Ok(resp.error_for_status()?.json().await?)
}

async fn reqwest_replace_profile(client: &Client, profile: &Profile) -> reqwest::Result<()> {
    let url = format!("http://profiles.internal/profiles/{}", profile.id);
    client.put(url).json(profile).send().await?.error_for_status()?;
    Ok(())
}

async fn reqwest_resolve_incident(client: &Client, base: &Url, id: &str) -> anyhow::Result<()> {
    client
        .patch(base.join(&format!("incidents/{id}"))?)
        .json(&json!({ "status": "resolved" }))
        .send()
        .await
        .and_then(Response::error_for_status)
        .with_context(|| format!("resolving incident {id}"))?;
    Ok(())
}

async fn reqwest_remove_dns_record(dns: &Dns, id: &str) -> Result<()> {
    let resp = dns.client.delete(dns.url(&["records", id])).send().await?;
    match resp.status() {
        StatusCode::NO_CONTENT | StatusCode::NOT_FOUND => Ok(()),
        other => Err(DnsError::Unexpected(other).into()),
    }
}

async fn reqwest_upload_attachment(client: &Client, name: String, data: Vec<u8>) -> Result<Upload> {
    histogram!("attachment_bytes").record(data.len() as f64);
    let form = multipart::Form::new().part("file", multipart::Part::bytes(data).file_name(name));
    let resp = client.post("https://files.example.com/uploads").multipart(form).send().await?;
    decode_json(resp).await
}

async fn reqwest_deliver_webhook(client: &Client, hook: &Hook, body: Bytes) -> Result<StatusCode> {
    let mut req = client.post(&hook.url).timeout(Duration::from_secs(10));
    if let Some(secret) = &hook.secret {
        req = req.header("X-Signature", sign(secret, &body));
    }
    Ok(req.body(body).send().await?.status())
}

async fn reqwest_register_instance(client: &Client, instance: &Instance) -> Result<()> {
    let request =
        client.request(Method::PUT, "http://registry.internal/v1/instances").json(instance).build()?;
    client.execute(request).await?.error_for_status()?;
    info!(id = %instance.id, "registered");
    Ok(())
}

async fn reqwest_announce_deploy(version: &str) {
    let message = json!({ "text": format!("{version} is live") });
    let sent = Client::new().post("https://chat.example.com/hooks/deploys").json(&message).send();
    if let Err(err) = sent.await {
        log::warn!("could not announce deploy: {err}");
    }
}

async fn reqwest_purge_edges(client: &Client, edges: &[&str], path: &str) -> Result<()> {
    let calls = edges.iter().map(|e| client.delete(format!("http://{e}.internal/cache/{path}")));
    try_join_all(calls.map(RequestBuilder::send)).await?;
    Ok(())
}

async fn reqwest_ensure_index(client: &Client, name: &str, mapping: &Value) -> Result<()> {
    let url = format!("http://search.internal:9200/{name}");
    if client.head(&url).send().await?.status() == StatusCode::NOT_FOUND {
        client.put(&url).json(mapping).send().await?.error_for_status()?;
    }
    Ok(())
}

async fn reqwest_flush_usage(meter: &Meter) -> Result<()> {
    let batch = std::mem::take(&mut *meter.pending.lock().await);
    for chunk in batch.chunks(250) {
        meter.http.post(meter.endpoint.clone()).json(chunk).send().await?.error_for_status()?;
    }
    Ok(())
}

async fn reqwest_buy_shipping_label(carrier: &Carrier, parcel: &Parcel) -> Result<Label> {
    let _permit = carrier.limiter.acquire().await?;
    debug!(weight = parcel.grams, "buying label");
    carrier.post_json("/labels", parcel).await
}

async fn postgres_retire_device(client: &Client, device: i64) -> Result<bool> {
    let stmt = client.prepare("UPDATE devices SET retired_at = now() WHERE id = $1").await?;
    Ok(client.execute(&stmt, &[&device]).await? == 1)
}

async fn postgres_copy_readings(client: &Client, readings: &[Reading]) -> Result<u64> {
    let sink = client.copy_in("COPY readings (at, value) FROM STDIN BINARY").await?;
    let mut writer = pin!(BinaryCopyInWriter::new(sink, &[Type::TIMESTAMPTZ, Type::FLOAT8]));
    for reading in readings {
        writer.as_mut().write(&[&reading.at, &reading.value]).await?;
    }
    Ok(writer.finish().await?)
}

async fn mongodb_reprice_listing(db: &Database, id: ObjectId, price: i64) -> Result<bool> {
    let listings = db.collection::<Listing>("listings");
    let res = listings.update_one(doc! { "_id": id }, doc! { "$set": { "price": price } }).await?;
    Ok(res.modified_count == 1)
}

async fn aws_store_report(s3: &aws_sdk_s3::Client, key: &str, pdf: Vec<u8>) -> Result<()> {
    s3.put_object()
        .bucket("reports")
        .key(key)
        .content_type("application/pdf")
        .body(ByteStream::from(pdf))
        .send()
        .await?;
    Ok(())
}

async fn aws_enqueue_export(sqs: &aws_sdk_sqs::Client, queue: &str, job: &Export) -> Result<()> {
    let body = serde_json::to_string(job)?;
    let out = sqs.send_message().queue_url(queue).message_body(body).send().await?;
    info!(message_id = ?out.message_id(), "export queued");
    Ok(())
}
