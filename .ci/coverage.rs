//! The functions that `.ci/coverage` builds, with and without their attributes.

use std::io;

async fn fetch(id: u8) -> io::Result<u8> {
    Ok(id)
}

#[cfg_attr(annotated, resilient::resilient(timeout = "1s"))]
pub async fn once(id: u8) -> io::Result<u8> {
    let found = fetch(id).await?;
    if found > 1 {
        return Ok(0);
    }
    Ok(found)
}

#[cfg_attr(annotated, resilient::resilient(retries = 3))]
pub async fn retried(id: u8) -> io::Result<u8> {
    let found = fetch(id).await?;
    if found > 1 {
        return Ok(0);
    }
    Ok(found)
}

#[cfg_attr(annotated, resilient::resilient(timeout = "1s"), fallback(Ok(0)))]
pub async fn with_fallback(id: u8) -> io::Result<u8> {
    let found = fetch(id).await?;
    if found > 1 {
        return Ok(0);
    }
    Ok(found)
}

#[cfg_attr(annotated, resilient::resilient(retries = 3), fallback(fetch(id)))]
pub async fn with_both(id: u8) -> io::Result<u8> {
    let found = fetch(id).await?;
    if found > 1 {
        return Ok(0);
    }
    Ok(found)
}

pub struct Client(u8);

impl Client {
    #[cfg_attr(annotated, resilient::resilient(timeout = "1s"))]
    pub async fn once(&mut self, id: u8) -> io::Result<u8> {
        let found = fetch(id).await?;
        if found > 1 {
            return Ok(0);
        }
        self.0 += 1;
        Ok(found)
    }

    #[cfg_attr(annotated, resilient::resilient(retries = 3), fallback(fetch(id)))]
    pub async fn with_both(&mut self, id: u8) -> io::Result<u8> {
        let found = fetch(id).await?;
        if found > 1 {
            return Ok(0);
        }
        self.0 += 1;
        Ok(found)
    }
}

// `#[async_trait]` alone hides a body from coverage, so the plain twin is a native `async fn`.
#[allow(async_fn_in_trait)]
#[cfg_attr(annotated, async_trait::async_trait)]
pub trait Store {
    async fn once(&mut self, id: u8) -> io::Result<u8>;
    async fn with_both(&mut self, id: u8) -> io::Result<u8>;
}

#[cfg_attr(annotated, async_trait::async_trait)]
impl Store for Client {
    #[cfg_attr(annotated, resilient::resilient(timeout = "1s"))]
    async fn once(&mut self, id: u8) -> io::Result<u8> {
        let found = fetch(id).await?;
        if found > 1 {
            return Ok(0);
        }
        self.0 += 1;
        Ok(found)
    }

    #[cfg_attr(annotated, resilient::resilient(retries = 3), fallback(fetch(id)))]
    async fn with_both(&mut self, id: u8) -> io::Result<u8> {
        let found = fetch(id).await?;
        if found > 1 {
            return Ok(0);
        }
        self.0 += 1;
        Ok(found)
    }
}
