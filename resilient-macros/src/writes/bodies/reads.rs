//! Async functions whose bodies only read from a dependency.

async fn sqlx_find_user_by_email(pool: &PgPool, email: &str) -> sqlx::Result<Option<User>> {
    sqlx::query_as!(User, "SELECT id, email, name FROM users WHERE email = $1", email)
        .fetch_optional(pool)
        .await
}

async fn sqlx_list_changed_documents(pool: &PgPool, since: DateTime<Utc>) -> Result<Vec<Doc>> {
    let docs = sqlx::query_as::<_, Doc>(
        r#"
        SELECT id, title, created_at, updated_at
          FROM documents
         WHERE updated_at > $1
           AND NOT deleted
         ORDER BY updated_at
        "#,
    )
    .bind(since)
    .fetch_all(pool)
    .await?;
    Ok(docs)
}

async fn sqlx_balance_for_update(tx: &mut Transaction<'_, Postgres>, id: i64) -> Result<i64> {
    let row = sqlx::query!("SELECT balance_cents FROM accounts WHERE id = $1 FOR UPDATE", id)
        .fetch_one(&mut **tx)
        .await
        .with_context(|| format!("locking account {id}"))?;
    Ok(row.balance_cents)
}

async fn sqlx_search_products(pool: &MySqlPool, filter: &Filter) -> Result<Vec<Product>> {
    let mut qb = QueryBuilder::<MySql>::new("select id, sku, price from products where 1 = 1");
    if let Some(brand) = &filter.brand {
        qb.push(" and brand = ").push_bind(brand);
    }
    qb.push(" order by price limit ").push_bind(filter.limit);
    Ok(qb.build_query_as().fetch_all(pool).await?)
}

async fn sqlx_category_subtree(pool: &SqlitePool, root: i64) -> Result<Vec<Category>> {
    const SUBTREE: &str = "
        WITH RECURSIVE tree AS (
            SELECT id, parent_id, name FROM categories WHERE id = ?1
            UNION ALL
            SELECT c.id, c.parent_id, c.name FROM categories c JOIN tree t ON c.parent_id = t.id
        )
        SELECT * FROM tree";
    Ok(sqlx::query_as(SUBTREE).bind(root).fetch_all(pool).await?)
}

async fn sqlx_audited_deletions(pool: &PgPool) -> anyhow::Result<Vec<AuditRow>> {
    sqlx::query_as!(
        AuditRow,
        "SELECT actor, statement, at FROM audit_log WHERE statement LIKE 'DELETE FROM %'"
    )
    .fetch_all(pool)
    .await
    .context("loading audit trail")
}

async fn sqlx_dashboard_totals(pool: &PgPool, org: Uuid) -> Result<Totals> {
    let members = sqlx::query_scalar("select count(*) from members where org_id = $1").bind(org);
    let projects = sqlx::query_scalar("select count(*) from projects where org_id = $1").bind(org);
    let (members, projects) = tokio::try_join!(members.fetch_one(pool), projects.fetch_one(pool))?;
    Ok(Totals { members, projects })
}

async fn sqlx_tenant_by_slug(state: &AppState, slug: &str) -> Result<Tenant> {
    if let Some(tenant) = state.tenants.get(slug).await {
        counter!("tenant_cache_hits_total").increment(1);
        return Ok(tenant);
    }
    let tenant: Tenant = sqlx::query_as(TENANT_BY_SLUG).bind(slug).fetch_one(&state.db).await?;
    state.tenants.insert(slug.to_owned(), tenant.clone()).await;
    Ok(tenant)
}

async fn sqlx_ping(pool: &MySqlPool) -> Result<Duration> {
    let started = Instant::now();
    sqlx::query("SELECT 1").execute(pool).await.context("database health check")?;
    Ok(started.elapsed())
}

async fn sqlx_statement_snapshot(pool: &PgPool, account: i64) -> Result<Vec<Entry>> {
    let mut tx = pool.begin().await?;
    sqlx::query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        .execute(&mut *tx)
        .await?;
    let mut entries = load_settled_entries(&mut tx, account).await?;
    entries.extend(load_pending_entries(&mut tx, account).await?);
    tx.commit().await?;
    Ok(entries)
}

async fn sqlx_expired_upload_ids(pool: &PgPool) -> sqlx::Result<Vec<Uuid>> {
    sqlx::query_scalar!(
        r#"
        -- the sweeper will delete from storage first, then update these rows
        select id
        from uploads
        where expires_at < now()
        limit 500
        "#
    )
    .fetch_all(pool)
    .await
}

async fn sqlx_monthly_revenue(pool: &PgPool, year: i32) -> Result<Vec<MonthRevenue>> {
    let rows = sqlx::query_file_as!(MonthRevenue, "queries/monthly_revenue.sql", year)
        .fetch_all(pool)
        .await?;
    tracing::debug!(year, months = rows.len(), "revenue loaded");
    Ok(rows)
}

async fn diesel_get_customer(conn: &mut AsyncPgConnection, id: i32) -> QueryResult<Customer> {
    customers::table.find(id).select(Customer::as_select()).first(conn).await
}

async fn diesel_published_articles(pool: &Pool, page: i64) -> Result<Vec<Article>> {
    use crate::schema::articles::dsl::*;
    let mut conn = pool.get().await?;
    Ok(articles
        .filter(published.eq(true).and(deleted_at.is_null()))
        .order(updated_at.desc())
        .offset(page * PAGE_SIZE)
        .limit(PAGE_SIZE)
        .load(&mut conn)
        .await?)
}

async fn diesel_count_open_tickets(pool: DbPool, queue: i32) -> Result<i64> {
    tokio::task::spawn_blocking(move || {
        let mut conn = pool.get()?;
        let open = tickets::table.filter(tickets::queue_id.eq(queue).and(tickets::open));
        Ok(open.count().get_result(&mut conn)?)
    })
    .await?
}

async fn diesel_username_taken(conn: &mut AsyncMysqlConnection, name: &str) -> Result<bool> {
    diesel::select(exists(users::table.filter(users::username.eq(name))))
        .get_result(conn)
        .await
        .context("uniqueness check before insert failed")
}

async fn diesel_authors_with_books(conn: &mut AsyncPgConnection) -> Result<Vec<Shelf>> {
    let authors = authors::table.load::<Author>(conn).await?;
    let books = Book::belonging_to(&authors).load::<Book>(conn).await?;
    Ok(books.grouped_by(&authors).into_iter().zip(authors).map(Shelf::from).collect())
}

async fn diesel_filter_shipments(conn: &mut Conn, params: Params) -> QueryResult<Vec<Shipment>> {
    let mut query = shipments::table.into_boxed();
    if let Some(carrier) = params.carrier {
        query = query.filter(shipments::carrier.eq(carrier));
    }
    if let Some(after) = params.after {
        query = query.filter(shipments::id.gt(after));
    }
    query.limit(100).load(conn).await
}

async fn diesel_peek_next_job(conn: &mut AsyncPgConnection) -> QueryResult<Option<Job>> {
    jobs::table
        .filter(jobs::run_at.le(now))
        .order(jobs::priority.desc())
        .for_update()
        .skip_locked()
        .first(conn)
        .await
        .optional()
}

async fn diesel_top_referrers(conn: &mut AsyncPgConnection, site: i64) -> Result<Vec<Referrer>> {
    let rows = diesel::sql_query(
        "SELECT referrer, COUNT(*) AS hits FROM visits \
         WHERE site_id = $1 GROUP BY referrer ORDER BY hits DESC LIMIT 10",
    )
    .bind::<BigInt, _>(site)
    .load(conn)
    .await?;
    Ok(rows)
}

async fn diesel_refresh_flag_cache(conn: &mut Conn, cache: &RwLock<Flags>) -> Result<()> {
    let rows: Vec<(String, bool)> =
        flags::table.select((flags::name, flags::enabled)).load(conn).await?;
    let mut guard = cache.write().await;
    guard.clear();
    for (name, enabled) in rows {
        guard.insert(name, enabled);
    }
    Ok(())
}

async fn diesel_team_emails(pool: &deadpool_diesel::sqlite::Pool, team: i32) -> Result<Emails> {
    let conn = pool.get().await?;
    let query = memberships::table
        .inner_join(users::table)
        .filter(memberships::team_id.eq(team))
        .select(users::email);
    Ok(conn.interact(move |c| query.load(c)).await.map_err(AppError::from)??)
}

async fn diesel_invoice_total(conn: &mut AsyncPgConnection, invoice: i64) -> Result<BigDecimal> {
    let _timer = QUERY_SECONDS.with_label_values(&["invoice_total"]).start_timer();
    let total: Option<BigDecimal> = line_items::table
        .filter(line_items::invoice_id.eq(invoice))
        .select(sum(line_items::amount))
        .first(conn)
        .await?;
    Ok(total.unwrap_or_default())
}

async fn diesel_order_with_lines(conn: &mut AsyncPgConnection, id: i64) -> Result<OrderView> {
    conn.build_transaction()
        .read_only()
        .run(|conn| {
            Box::pin(async move {
                let order: Order = orders::table.find(id).first(conn).await?;
                let lines = OrderLine::belonging_to(&order).load(conn).await?;
                Ok(OrderView { order, lines })
            })
        })
        .await
}

async fn sea_orm_find_project(db: &DatabaseConnection, id: Uuid) -> Result<project::Model> {
    Project::find_by_id(id).one(db).await?.ok_or(ApiError::NotFound)
}

async fn sea_orm_page_comments(db: &DbConn, page: u64) -> Result<(Vec<comment::Model>, u64)> {
    let paginator = Comment::find()
        .filter(comment::Column::Deleted.eq(false))
        .order_by_desc(comment::Column::UpdatedAt)
        .paginate(db, 50);
    let pages = paginator.num_pages().await?;
    Ok((paginator.fetch_page(page).await?, pages))
}

async fn sea_orm_recipes_with_ingredients(db: &DbConn) -> Result<Vec<RecipeDto>, DbErr> {
    let rows = recipe::Entity::find().find_with_related(ingredient::Entity).all(db).await?;
    Ok(rows.into_iter().map(RecipeDto::from).collect())
}

async fn sea_orm_unread_count(db: &DbConn, user: i64) -> Result<u64, DbErr> {
    let unread = Condition::all()
        .add(notification::Column::UserId.eq(user))
        .add(notification::Column::ReadAt.is_null());
    Notification::find().filter(unread).count(db).await
}

async fn sea_orm_check_can_delete_folder(db: &DbConn, folder: i64) -> anyhow::Result<()> {
    let files = File::find().filter(file::Column::FolderId.eq(folder)).count(db).await?;
    if files > 0 {
        warn!(folder, files, "refusing to delete from a non-empty folder");
        bail!("cannot delete folder {folder}: it still holds {files} files");
    }
    Ok(())
}

async fn sea_orm_sales_by_region(db: &DbConn) -> Result<Vec<RegionSales>, DbErr> {
    sale::Entity::find()
        .select_only()
        .column(sale::Column::Region)
        .column_as(sale::Column::Amount.sum(), "total")
        .group_by(sale::Column::Region)
        .into_model::<RegionSales>()
        .all(db)
        .await
}

async fn sea_orm_schema_version(db: &DatabaseConnection) -> Result<Option<String>> {
    let stmt = Statement::from_string(
        db.get_database_backend(),
        "select version from seaql_migrations order by applied_at desc limit 1",
    );
    let row = db.query_one(stmt).await?;
    Ok(row.map(|r| r.try_get("", "version")).transpose()?)
}

async fn sea_orm_stream_subscribers(db: &DbConn, out: mpsc::Sender<String>) -> Result<()> {
    let mut rows = Subscriber::find().order_by_asc(subscriber::Column::Id).stream(db).await?;
    while let Some(row) = rows.try_next().await? {
        out.send(row.email).await?;
    }
    Ok(())
}

async fn sea_orm_seat_under_lock(txn: &DatabaseTransaction, id: i32) -> Result<seat::Model> {
    Seat::find_by_id(id).lock(LockType::Update).one(txn).await?.context("no such seat")
}

async fn sea_orm_user_permissions(db: &DbConn, user: &user::Model) -> Result<HashSet<String>> {
    let mut granted = HashSet::new();
    for role in user.find_related(Role).all(db).await? {
        for permission in role.find_related(Permission).all(db).await? {
            granted.insert(permission.name);
        }
    }
    Ok(granted)
}

async fn sea_orm_warehouse_overview(db: &DbConn, id: i32) -> Result<Overview> {
    let (warehouse, bins) = futures::join!(
        Warehouse::find_by_id(id).one(db),
        Bin::find().filter(bin::Column::WarehouseId.eq(id)).all(db),
    );
    Ok(Overview::new(warehouse?, bins?))
}

async fn sea_orm_events_after(ctx: &AppContext, cursor: i64) -> Result<Vec<event::Model>> {
    let events = Event::find().cursor_by(event::Column::Id).after(cursor).first(200).all(&ctx.db);
    let events = events.instrument(info_span!("events_after", cursor)).await?;
    histogram!("event_page_size").record(events.len() as f64);
    Ok(events)
}

async fn redis_load_session(con: &mut ConnectionManager, sid: &str) -> Result<Option<Session>> {
    let raw: Option<String> = con.get(format!("session:{sid}")).await?;
    raw.map(|s| serde_json::from_str(&s)).transpose().context("corrupt session")
}

async fn redis_cart_contents(client: &redis::Client, user: u64) -> RedisResult<Cart> {
    let mut con = client.get_multiplexed_async_connection().await?;
    let items: HashMap<String, u32> = con.hgetall(cart_key(user)).await?;
    Ok(Cart { items })
}

async fn redis_leaderboard_top(con: &mut MultiplexedConnection) -> RedisResult<Vec<(String, f64)>> {
    redis::cmd("ZREVRANGE").arg("leaderboard").arg(0).arg(9).arg("WITHSCORES").query_async(con).await
}

async fn redis_queue_depths(con: &mut ConnectionManager) -> RedisResult<()> {
    let (ready, delayed): (u64, u64) =
        redis::pipe().llen("jobs:ready").zcard("jobs:delayed").query_async(con).await?;
    READY_JOBS.set(ready as i64);
    DELAYED_JOBS.set(delayed as i64);
    Ok(())
}

async fn redis_scan_tenant_keys(con: &mut ConnectionManager, tenant: &str) -> Result<Vec<String>> {
    let mut iter = con.scan_match::<_, String>(format!("{tenant}:*")).await?;
    let mut keys = Vec::new();
    while let Some(key) = iter.next_item().await {
        keys.push(key);
    }
    Ok(keys)
}

async fn redis_tail_order_stream(con: &mut Connection, last_id: &str) -> Result<Vec<StreamId>> {
    let opts = StreamReadOptions::default().count(100).block(2_000);
    let reply: StreamReadReply = con.xread_options(&["orders"], &[last_id], &opts).await?;
    Ok(reply.keys.into_iter().flat_map(|k| k.ids).collect())
}

async fn redis_is_token_revoked(pool: &deadpool_redis::Pool, jti: &str) -> anyhow::Result<bool> {
    let mut con = pool.get().await.context("redis pool exhausted")?;
    Ok(con.sismember("tokens:revoked", jti).await?)
}

async fn redis_quota_remaining(con: &mut ConnectionManager, key: &str) -> RedisResult<i64> {
    let script = Script::new(
        r"
        local used = tonumber(redis.call('GET', KEYS[1]) or '0')
        return math.max(tonumber(ARGV[1]) - used, 0)
        ",
    );
    script.key(key).arg(DAILY_QUOTA).invoke_async(con).await
}

async fn redis_prices_for(state: &State, skus: &[String]) -> Result<Vec<Option<u64>>> {
    let prices: Vec<Option<u64>> = state.redis.clone().mget(skus).await?;
    let mut local = state.prices.lock().unwrap();
    for (sku, price) in skus.iter().zip(&prices) {
        match price {
            Some(price) => local.insert(sku.clone(), *price),
            None => local.remove(sku),
        };
    }
    Ok(prices)
}

async fn redis_lease_ttl(con: &mut ConnectionManager, name: &str) -> RedisResult<Option<i64>> {
    let ttl: i64 = con.ttl(name).await?;
    if ttl == -1 {
        log::warn!("lease {name} was SET without EXPIRE; an operator must DEL it");
    }
    Ok((ttl >= 0).then_some(ttl))
}

async fn redis_presence_batch(con: &mut ConnectionManager, ids: &[u64]) -> Result<Vec<bool>> {
    let mut pipe = redis::pipe();
    for id in ids {
        pipe.cmd("EXISTS").arg(format!("online:{id}"));
    }
    Ok(pipe.query_async(con).await?)
}

async fn redis_memory_usage(con: &mut MultiplexedConnection) -> Result<u64> {
    let info: InfoDict = cmd("info").arg("memory").query_async(con).await?;
    info.get("used_memory").ok_or_else(|| anyhow!("INFO reply had no used_memory"))
}

async fn reqwest_exchange_rates(base: &str) -> reqwest::Result<Rates> {
    reqwest::get(format!("https://rates.example.com/v1/latest?base={base}")).await?.json().await
}

async fn reqwest_get_profile(api: &Api, id: u64) -> Result<Option<Profile>> {
    let url = format!("{}/profiles/{id}", api.base_url);
    let resp = api.http.get(url).bearer_auth(&api.token).send().await?;
    if resp.status() == StatusCode::NOT_FOUND {
        return Ok(None);
    }
    Ok(Some(resp.error_for_status()?.json().await?))
}

async fn reqwest_artifact_size(client: &Client, url: Url) -> Result<u64> {
    let resp = client.head(url).send().await?.error_for_status()?;
    let length = resp.headers().get(CONTENT_LENGTH).context("missing content-length")?;
    Ok(length.to_str()?.parse()?)
}

async fn reqwest_all_repositories(client: &Client) -> Result<Vec<Repo>> {
    let mut repos = Vec::new();
    let mut next = Some("https://git.example.com/api/v4/repos".to_owned());
    while let Some(url) = next {
        let page: Page<Repo> = client.get(&url).send().await?.json().await?;
        repos.extend(page.items);
        next = page.next;
    }
    Ok(repos)
}

async fn reqwest_blog_post_comments(client: &Client, blog: &Blog, id: u64) -> Result<Vec<Comment>> {
    let post = blog.post(id).context("unknown post")?;
    let resp = client.get(&post.comments_url).send().await?;
    Ok(resp.error_for_status()?.json().await?)
}

async fn reqwest_check_for_update(client: &Client, current: &Version) -> Result<Option<Release>> {
    let latest: Release = client
        .get("https://releases.example.com/agent/update/latest.json")
        .timeout(Duration::from_secs(5))
        .send()
        .await
        .context("update check failed")?
        .json()
        .await?;
    Ok((latest.version > *current).then_some(latest))
}

async fn reqwest_conditional_config(client: &Client, etag: Option<&str>) -> Result<Response> {
    let mut headers = HeaderMap::new();
    if let Some(etag) = etag {
        headers.insert(IF_NONE_MATCH, etag.parse()?);
    }
    let request = client.request(Method::GET, "http://config.internal/v1/app").headers(headers);
    Ok(client.execute(request.build()?).await?)
}

async fn reqwest_signing_keys(auth: &Auth) -> Result<Arc<JwkSet>, Arc<reqwest::Error>> {
    auth.cache
        .try_get_with("jwks", async {
            let resp = auth.http.get("https://id.example.com/.well-known/jwks.json").send().await?;
            resp.json().await.map(Arc::new)
        })
        .await
}

async fn reqwest_probe_backends(client: &Client, names: &[&str]) -> usize {
    let probes = names.iter().map(|n| client.get(format!("http://{n}.internal/healthz")).send());
    let replies = join_all(probes).await;
    replies.into_iter().flatten().filter(|r| r.status().is_success()).count()
}

async fn reqwest_bundle_checksum(client: &Client, url: &str) -> Result<String> {
    let mut resp = client.get(url).send().await?.error_for_status()?;
    let mut hasher = Sha256::new();
    while let Some(chunk) = resp.chunk().await? {
        hasher.update(&chunk);
    }
    Ok(hex::encode(hasher.finalize()))
}

async fn reqwest_geocode(client: &Client, address: &str, country: Option<&str>) -> Result<Point> {
    let mut req = client.get("https://geo.example.com/search").query(&[("q", address)]);
    if let Some(country) = country {
        req = req.query(&[("country", country)]);
    }
    metrics::counter!("geocode_requests_total").increment(1);
    decode_json(req.send().await?).await
}

async fn reqwest_tracking_status(carrier: &Carrier, parcel: &str) -> Result<Tracking> {
    let _permit = carrier.limiter.acquire().await?;
    debug!(parcel, "fetching tracking status");
    carrier.get_json(&format!("/parcels/{parcel}/status")).await
}

async fn postgres_can_edit_table(client: &Client, table: &str) -> Result<bool> {
    let row = client
        .query_one("SELECT has_table_privilege($1, 'INSERT, UPDATE, DELETE')", &[&table])
        .await?;
    Ok(row.get(0))
}

async fn postgres_device_readings(client: &Client, device: i64) -> Result<Vec<Reading>> {
    let stmt = client.prepare("select at, value from readings where device_id = $1").await?;
    let rows = client.query(&stmt, &[&device]).await?;
    rows.iter().map(Reading::try_from).collect()
}

async fn mongodb_active_listings(db: &Database, city: &str) -> Result<Vec<Listing>> {
    let listings = db.collection::<Listing>("listings");
    let cursor = listings.find(doc! { "city": city, "active": true }).limit(50).await?;
    Ok(cursor.try_collect().await?)
}

async fn aws_fetch_template(s3: &aws_sdk_s3::Client, key: &str) -> Result<Bytes> {
    let object = s3.get_object().bucket("mail-templates").key(key).send().await?;
    Ok(object.body.collect().await?.into_bytes())
}

async fn aws_lookup_preferences(ddb: &aws_sdk_dynamodb::Client, user: &str) -> Result<Prefs> {
    let out = ddb
        .get_item()
        .table_name("preferences")
        .key("pk", AttributeValue::S(user.to_owned()))
        .consistent_read(true)
        .send()
        .await?;
    Ok(serde_dynamo::from_item(out.item.unwrap_or_default())?)
}
