use std::cell::Cell;
use std::fmt::Display;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::prelude::*;

#[derive(Clone, Debug, Default)]
struct Counter {
    runs: u32,
    name: String,
}

fn helper() -> u32 {
    100
}

impl Counter {
    #[resilient(timeout = "1s", retries = 1)]
    async fn by_ref(&self) -> io::Result<&str> {
        flaky().await?;
        Ok(&self.name)
    }

    #[resilient(timeout = "1s", retries = 1)]
    async fn by_mut(&mut self, step: &str) -> io::Result<u32> {
        self.runs += step.len() as u32;
        flaky().await?;
        Ok(self.runs)
    }

    #[resilient(timeout = "1s", retries = 1)]
    async fn by_value(mut self) -> io::Result<Self> {
        self.runs += 1;
        flaky().await?;
        Ok(self)
    }

    #[resilient(retries = 1)]
    async fn by_arc(self: Arc<Self>) -> io::Result<Arc<Self>> {
        flaky().await?;
        Ok(self)
    }

    #[resilient(retries = 1)]
    async fn by_pin(mut self: Pin<&mut Self>) -> io::Result<u32> {
        self.runs += 1;
        flaky().await?;
        Ok(self.runs)
    }

    #[resilient(retries = 1, borrow(self))]
    async fn borrowed(self: Box<Self>) -> io::Result<u32> {
        flaky().await?;
        Ok(self.runs)
    }

    #[resilient(timeout = "1s", fallback = Err(io::Error::other("none")))]
    async fn lends(&mut self) -> io::Result<&mut String> {
        yield_now().await;
        Ok(&mut self.name)
    }

    #[resilient(retries = 1)]
    async fn mentions_self(&mut self) -> io::Result<String> {
        use std::fmt::{self};
        struct Nested(u32);
        impl fmt::Display for Nested {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}", self.0)
            }
        }

        flaky().await?;
        let data: Vec<&str> = vec!["{self}"];
        assert_eq!(data[0].len(), 6);
        Ok(format!(
            "{self:?} {{self}} {} {} {}",
            Nested(self.runs),
            self::helper(),
            stringify!(self)
        ))
    }
}

#[tokio::test(start_paused = true)]
async fn every_receiver_is_retried() {
    let mut counter = Counter { runs: 0, name: "n".into() };
    assert_eq!(send(counter.by_ref()).await.unwrap(), "n");
    assert_eq!(send(counter.by_mut("x")).await.unwrap(), 2, "changes through `&mut` persist");
    assert_eq!(send(Pin::new(&mut counter).by_pin()).await.unwrap(), 4);
    assert_eq!(
        send(counter.clone().by_value()).await.unwrap().runs,
        5,
        "an owned value starts afresh"
    );
    assert_eq!(send(Box::new(counter.clone()).borrowed()).await.unwrap(), 4);
    send(counter.lends()).await.unwrap().push('!');
    let shared = tokio::spawn(Arc::new(counter).by_arc()).await.unwrap().unwrap();
    assert_eq!((&*shared.name, Arc::strong_count(&shared)), ("n!", 1));
}

#[tokio::test(start_paused = true)]
async fn self_means_what_it_does_in_the_plain_function() {
    let text = Counter::default().mentions_self().await.unwrap();
    assert_eq!(text, "Counter { runs: 0, name: \"\" } {self} 0 100 self");
}

#[tokio::test(start_paused = true)]
async fn self_in_the_text_of_any_macro_is_left_as_it_was_written() {
    macro_rules! verbatim {
        ($text:literal) => {
            String::from($text)
        };
    }
    macro_rules! formatted {
        ($($all:tt)*) => { format!($($all)*) };
    }

    #[derive(Clone, Debug)]
    struct Link(u32);

    impl Link {
        #[resilient(timeout = "1s", retries = 1)]
        async fn by_mut(&mut self, step: u32, unit: String) -> io::Result<[String; 3]> {
            self.0 += step;
            flaky().await?;
            Ok([verbatim!("{self}"), formatted!("{self:?}"), format!("{self:?}") + &{ unit }])
        }

        #[resilient(retries = 1)]
        async fn by_value(self) -> io::Result<[String; 2]> {
            flaky().await?;
            Ok([verbatim!("{self}"), format!("{self:?}")])
        }
    }

    assert_eq!(
        send(Link(0).by_mut(1, "!".into())).await.unwrap(),
        ["{self}", "Link(2)", "Link(2)!"]
    );
    assert_eq!(send(Link(0).by_value()).await.unwrap(), ["{self}", "Link(0)"]);
}

#[tokio::test(start_paused = true)]
async fn a_mut_argument_that_is_not_used_up_needs_no_reuse() {
    struct Connection(Vec<u8>);

    impl Iterator for Connection {
        type Item = u8;

        fn next(&mut self) -> Option<u8> {
            self.0.pop()
        }
    }

    impl Connection {
        #[resilient(retries = 1)]
        async fn fill<C: Extend<u8>>(
            &mut self,
            buffer: &mut [u8],
            client: &mut C,
        ) -> io::Result<()> {
            buffer[0] = self.next().unwrap();
            client.extend([buffer[0]]);
            flaky().await
        }
    }

    #[resilient(timeout = "1s", fallback = Ok(()))]
    async fn once(out: &mut Vec<u8>) -> io::Result<()> {
        out.push(3);
        Ok(())
    }

    let (mut buffer, mut seen) = ([0], Vec::new());
    send(Connection(vec![2, 1]).fill(&mut buffer, &mut seen)).await.unwrap();
    once(&mut seen).await.unwrap();
    assert_eq!((buffer, seen), ([2], vec![1, 2, 3]));
}

#[tokio::test(start_paused = true)]
async fn borrowed_arguments_can_be_spawned() {
    let task = tokio::spawn(async { Counter::default().by_mut(&String::from("ab")).await });
    assert_eq!(task.await.unwrap().unwrap(), 4);
}

#[tokio::test(start_paused = true)]
async fn generics_lifetimes_and_impl_trait_stay_as_written() {
    #[resilient(timeout = "1s", retries = 1, reuse(log))]
    async fn pick<'a, T, const N: usize>(
        items: &'a [T; N],
        log: &mut Vec<String>,
        label: impl Display + Clone,
    ) -> io::Result<impl Iterator<Item = &'a T> + 'a>
    where
        T: Sync,
    {
        log.push(label.to_string());
        flaky().await?;
        Ok(items.iter().skip(N - 1))
    }
    #[resilient(retries = 1)]
    async fn opaque_error() -> Result<(), impl Display> {
        flaky().await
    }
    #[resilient(timeout = "1s")]
    async fn generic_error<E: From<resilient::Error>>(error: E) -> Result<(), E> {
        Err(error)
    }

    let mut log = Vec::new();
    assert_eq!(pick(&[1, 2, 3], &mut log, 7).await.unwrap().collect::<Vec<_>>(), [&3]);
    assert_eq!(log, ["7", "7"]);
    assert!(opaque_error().await.is_ok());
    assert_eq!(generic_error(String::from("no")).await.unwrap_err(), "no");
}

#[tokio::test(start_paused = true)]
async fn each_attempt_gets_the_whole_batch() {
    type Sent<'a> = &'a mut Vec<u8>;

    #[resilient(retries = 1, reuse(sent))]
    async fn flush(mut batch: Vec<u8>, sent: Sent<'_>, count: Option<&mut u8>) -> io::Result<()> {
        sent.append(&mut batch);
        *count.unwrap() += 1;
        flaky().await
    }

    let (mut sent, mut count) = (Vec::new(), 0);
    flush(vec![1, 2], &mut sent, Some(&mut count)).await.unwrap();
    assert_eq!((sent, count), (vec![1, 2, 1, 2], 2));
}

#[derive(Clone)]
struct Json<T>(T);
struct NotClone(u8);

#[tokio::test(start_paused = true)]
async fn patterns_bind_as_usual_and_the_keys_can_use_them() {
    #[resilient(retries = retries, breaker = "patterns", key = a)]
    async fn sum(
        Json(mut x): Json<u8>,
        (a, retries): (u8, u32),
        _: NotClone,
        &b: &u8,
        (c, d): &mut (u8, u8),
    ) -> io::Result<u8> {
        x += 1;
        *c += 1;
        flaky().await?;
        Ok(x + a + b + *c + *d)
    }
    #[resilient(retries = 0, timeout = ms(id))]
    #[fallback(whole)]
    async fn passes_on(Json(id): Json<u64>, _: NotClone) -> io::Result<u64> {
        std::future::pending().await
    }
    fn whole(id: Json<u64>, extra: NotClone) -> io::Result<u64> {
        Ok(id.0 + u64::from(extra.0))
    }

    assert_eq!(sum(Json(1), (10, 1), NotClone(0), &20, &mut (0, 40)).await.unwrap(), 74);
    assert_eq!(passes_on(Json(5), NotClone(2)).await.unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_cloned_when_it_is_borrowed_or_never_repeated() {
    #[resilient(timeout = "1s", breaker = "once")]
    async fn consume(value: NotClone) -> io::Result<NotClone> {
        Ok(value)
    }
    #[resilient(retries = 1, borrow(value))]
    async fn inspect(value: NotClone, #[cfg(any())] absent: Missing) -> io::Result<u8> {
        let value: &NotClone = value;
        flaky().await.map(|()| value.0)
    }

    assert_eq!(inspect(consume(NotClone(3)).await.unwrap()).await.unwrap(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_expression_is_evaluated_once_per_call() {
    struct Client(Cell<u32>);
    impl Client {
        fn counted<T>(&self, value: T) -> T {
            self.0.set(self.0.get() + 1);
            value
        }

        #[resilient(
            timeout = self.counted(secs(1)),
            retries = self.counted(2),
            backoff = self.counted(Duration::ZERO),
            jitter = self.counted(false),
            breaker = self.counted("counted"),
            retry_if = self.counted(|_: &String| true),
        )]
        async fn get(&mut self, attempts: &Attempts) -> Result<(), String> {
            Err(attempts.start().to_string())
        }
    }

    let mut client = Client(Cell::new(0));
    assert_eq!(
        (client.get(&Attempts::default()).await.unwrap_err(), client.0.get()),
        ("3".into(), 6)
    );
}

#[tokio::test(start_paused = true)]
async fn every_way_out_of_the_body_is_an_attempt() {
    #[resilient(retries = 3, breaker = "exits")]
    async fn exits(attempts: &Attempts) -> anyhow::Result<Box<dyn Display>> {
        match attempts.start() {
            1 => return Err(anyhow::anyhow!("returned")),
            2 => anyhow::bail!("bailed"),
            3 => drop("x".parse::<u8>()?),
            _ => std::str::from_utf8(b"").map(drop)?,
        }
        Ok(Box::new(7))
    }
    #[resilient(retries = 1)]
    async fn converts(
        text: std::sync::Arc<std::sync::Mutex<u8>>,
    ) -> Result<u64, Box<dyn std::error::Error>> {
        flaky().await?;
        Ok((*text.lock().unwrap()).into())
    }

    let _guard = isolate();
    assert_eq!(exits(&Attempts::default()).await.unwrap().to_string(), "7");
    assert_eq!(resilient::breaker("exits").stats().window().failed(), 3);
    assert_eq!(converts(Arc::new(9.into())).await.unwrap(), 9);
}

#[tokio::test(start_paused = true)]
async fn a_body_need_not_be_send() {
    #[resilient(timeout = "1s", retries = 1)]
    async fn local(value: Rc<u8>) -> io::Result<Rc<u8>> {
        flaky().await?;
        Ok(value)
    }

    assert_eq!(*local(Rc::new(1)).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn macro_rules_can_write_the_function() {
    macro_rules! method {
        ($name:ident($this:ident, $arg:ident: $ty:ty) -> $ret:ty, $limit:literal, $retries:expr, $body:block) => {
            #[resilient(timeout = $limit, retries = $retries, reuse($arg))]
            async fn $name(&mut $this, $arg: $ty) -> $ret $body
        };
    }
    struct Counter {
        runs: u32,
    }
    impl Counter {
        method!(written(self, log: &mut Vec<u32>) -> io::Result<()>, "1S", 1, {
            self.runs += 1;
            log.push(self.runs);
            flaky().await
        });
    }

    let mut log = Vec::new();
    Counter { runs: 0 }.written(&mut log).await.unwrap();
    assert_eq!(log, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_plain_fn_of_one_async_block_works() {
    #[resilient(retries = 1)]
    fn boxed(text: &str) -> Pin<Box<dyn Future<Output = io::Result<usize>> + Send + '_>> {
        Box::pin(async move { flaky().await.map(|()| text.len()) })
    }
    #[resilient(retries = 1)]
    #[expect(clippy::manual_async_fn)]
    fn opaque(text: String) -> impl Future<Output = io::Result<String>> + Send {
        async move { flaky().await.map(|()| text) }
    }

    assert_eq!(boxed(&opaque("abc".into()).await.unwrap()).await.unwrap(), 3);
}

#[tokio::test]
async fn a_hedged_function_may_take_a_callback_that_takes_a_mut() {
    #[resilient(hedge = "1s")]
    async fn signed(sign: &dyn Fn(&mut String), stamp: fn(&mut String)) -> std::io::Result<String> {
        let mut request = String::new();
        sign(&mut request);
        stamp(&mut request);
        Ok(request)
    }

    assert_eq!(signed(&|it| it.push('a'), |it| it.push('b')).await.unwrap(), "ab");
}
