use futures_util::Stream;
use resilient::resilient;
use std::pin::Pin;
use tokio::io::AsyncRead;

type Bytes<'a> = &'a mut Vec<u8>;

#[resilient(persist = true)]
pub async fn copy(
    _reader: &mut impl std::io::Read,
    _writer: &mut (dyn std::io::Write + Send),
    _async_reader: &mut (impl AsyncRead + Unpin),
    _async_writer: Option<&mut tokio::io::Sink>,
    _other_reader: &mut impl futures_util::AsyncRead,
    _other_writer: &mut impl futures_util::AsyncWrite,
    _items: &mut std::vec::IntoIter<u8>,
    _stream: Pin<&mut impl Stream>,
    _receiver: &mut tokio::sync::mpsc::Receiver<u8>,
    _alias: Bytes<'_>,
    _queue: &mut std::collections::VecDeque<char>,
    _text: &mut String,
) -> std::io::Result<()> {
    Ok(())
}

fn main() {}
