use resilient::{StaleCache, report};

use crate::prelude::*;

struct Prices {
    cache: StaleCache<String, u8>,
}

impl Prices {
    fn new() -> Self {
        Self { cache: StaleCache::new(3, secs(60)) }
    }

    #[resilient(timeout = "1s")]
    #[fallback(stale = self.cache, key = item)]
    #[fallback(Ok(0))]
    async fn get(&mut self, item: &str, answer: Result<u8, Fault>) -> Result<u8, Fault> {
        answer
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_good_value_is_served_while_it_is_young_enough() {
    let mut prices = Prices::new();
    assert_eq!(prices.get("tea", Err(DOWN)).await, Ok(0), "a miss passes on");
    prices.get("tea", Ok(4)).await.unwrap();
    let (_, fresh) = report(send(prices.get("tea", Ok(5)))).await;
    assert_eq!((fresh.fell_back(), fresh.stale_age()), (false, None));

    advance(secs(60)).await;
    prices.get("jam", Ok(9)).await.unwrap();
    let (both, stale) =
        report(async { [prices.get("tea", Err(DOWN)).await, prices.get("jam", Err(DOWN)).await] })
            .await;
    assert_eq!(
        (both, stale.fell_back(), stale.stale_age()),
        ([Ok(5), Ok(9)], true, Some(secs(60)))
    );
    assert_eq!(
        format!("{stale:?}"),
        "Report { fell_back: true, stale_age: Some(60s), may_have_written: false }"
    );
    advance(ms(1)).await;
    assert_eq!(prices.get("tea", Err(DOWN)).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn a_healthy_error_removes_the_entry() {
    let mut prices = Prices::new();
    prices.get("tea", Ok(4)).await.unwrap();
    assert_eq!(prices.get("tea", Err(NOT_FOUND)).await, Err(NOT_FOUND));
    assert_eq!(prices.get("tea", Err(DOWN)).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn it_keeps_only_the_most_recent_entries() {
    let mut prices = Prices::new();
    for price in 1..=100 {
        prices.get(&price.to_string(), Ok(price)).await.unwrap();
    }
    let mut clone = Prices { cache: prices.cache.clone() };
    let mut served = Vec::new();
    for price in 1..=100 {
        served.extend(
            clone.get(&price.to_string(), Err(DOWN)).await.into_iter().filter(|price| *price > 0),
        );
    }
    assert_eq!(served, [98, 99, 100]);
}

#[tokio::test(start_paused = true)]
async fn a_value_made_from_a_fallback_is_not_stored_and_on_narrows_the_cache() {
    static TOTALS: StaleCache<(), u8> = StaleCache::new(1, secs(60));

    #[resilient(breaker = "totals")]
    #[fallback(stale = TOTALS, key = (), on = open)]
    async fn total(price: Result<u8, Fault>, works: bool) -> Result<u8, Fault> {
        if works { Prices::new().get("tea", price).await } else { Err(DOWN) }
    }

    let _guard = isolate();
    assert_eq!(
        [total(Ok(4), true).await, total(Err(DOWN), true).await, total(Ok(4), false).await],
        [Ok(4), Ok(0), Err(DOWN)]
    );
    resilient::breaker("totals").set_mode(Mode::ForcedOpen);
    assert_eq!(total(Ok(9), true).await, Ok(4));
}

/// An attempt takes so many milliseconds, and gives this.
type Reply = (u64, Result<u8, Fault>);

#[resilient(timeout = "1s", retries = 1, backoff = "300ms", jitter = false)]
#[fallback(stale = cache, key = ())]
async fn read(cache: &StaleCache<(), u8>, replies: &[Reply]) -> Result<u8, Fault> {
    let number = resilient::attempt().unwrap().number() as usize;
    let (takes, reply) = replies.get(number - 1).cloned().unwrap_or((0, Err(DOWN)));
    sleep(ms(takes)).await;
    reply
}

#[tokio::test(start_paused = true)]
async fn the_newest_word_stands_when_reads_overlap() {
    let (slow, slow_denial) = ([(200, Ok(1))], [(200, Err(NOT_FOUND))]);
    let retried = [(0, Err(DOWN)), (0, Err(NOT_FOUND))];
    // `None` is a removal. It comes while the first read is in flight, with no time between the two.
    for (first, meanwhile, served) in [
        (&slow[..], None, Err(DOWN)),
        (&slow, Some((10, Ok(2))), Ok(2)),
        (&slow, Some((10, Err(NOT_FOUND))), Err(DOWN)),
        (&slow, Some((300, Ok(2))), Ok(2)),
        (&slow, Some((10, Err(Fault::Judged(Verdict::failure())))), Ok(1)),
        (&slow_denial, Some((10, Ok(2))), Ok(2)),
        (&retried, Some((10, Ok(2))), Err(DOWN)),
    ] {
        let (_guard, cache) = (isolate(), StaleCache::new(1, secs(60)));
        let in_flight = started(read(&cache, first)).await;
        let second = async {
            match meanwhile.clone() {
                Some(reply) => drop(read(&cache, &[reply]).await),
                None => cache.clone().remove(&()),
            }
        };
        drop(tokio::join!(in_flight, second));
        assert_eq!(read(&cache, &[]).await, served, "{first:?}, then {meanwhile:?}");

        cache.remove(&());
        read(&cache, &[(0, Ok(3))]).await.unwrap();
        assert_eq!(read(&cache, &[]).await, Ok(3), "a read after a removal is stored");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedged_read_is_as_new_as_the_attempt_that_answered() {
    #[resilient(hedge = "50ms", budget = false)]
    #[fallback(stale = cache, key = ())]
    async fn hedged(cache: &StaleCache<(), u8>, replies: &[Reply; 2]) -> Result<u8, Fault> {
        let (takes, reply) = replies[usize::from(resilient::attempt().unwrap().is_hedge())].clone();
        sleep(ms(takes)).await;
        reply
    }

    for (replies, served) in [
        ([(99, Ok(1)), (1, Err(NOT_FOUND))], Err(DOWN)),
        ([(99, Ok(1)), (1, Ok(8))], Ok(8)),
        ([(99, Ok(1)), (99, Ok(8))], Ok(7)),
        ([(99, Ok(1)), (1, Err(DOWN))], Ok(7)),
    ] {
        let (_guard, cache) = (isolate(), StaleCache::new(1, secs(60)));
        drop(tokio::join!(biased; hedged(&cache, &replies), read(&cache, &[(5, Ok(7))])));
        assert_eq!(read(&cache, &[]).await, served, "{replies:?}");
    }
}
