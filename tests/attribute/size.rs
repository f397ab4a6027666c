use crate::prelude::*;

macro_rules! chain {
    ($inner:ident) => {};
    ($inner:ident $outer:ident $($rest:ident)*) => {
        #[resilient(timeout = "1s", retries = 3, breaker = "chain")]
        #[fallback(Ok(0), on = open)]
        async fn $outer(id: u64) -> io::Result<u64> {
            Ok($inner(id).await? + 1)
        }
        chain!($outer $($rest)*);
    };
}

async fn f0(id: u64) -> io::Result<u64> {
    let buffer = [id; 512];
    yield_now().await;
    Ok(std::hint::black_box(&buffer)[0])
}

chain!(f0 f1 f2 f3 f4 f5 f6 f7 f8 f9 f10 f11 f12 f13 f14 f15 f16 f17 f18 f19 f20);

#[tokio::test]
async fn each_layer_adds_under_512_bytes_and_a_deep_chain_compiles() {
    let [plain, one, twenty] = [size_of_val(&f0(0)), size_of_val(&f1(0)), size_of_val(&f20(0))];
    println!("one layer adds {} bytes, and twenty add {}", one - plain, twenty - plain);
    assert!(one - plain < 512 && twenty - plain < 20 * 512);
    assert_eq!(tokio::spawn(f20(1)).await.unwrap().unwrap(), 21);
}
