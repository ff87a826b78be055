//! Carries the `redis` crate's commands, one exchange at a time. That crate's own connection keeps a
//! task and 20 KiB of buffers while it is idle, which for a large fleet is most of the memory.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisFuture, RedisResult, Value};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

use super::endpoint::Stream;

const READ_SIZE: usize = 4096;

#[derive(Clone)]
pub(super) struct Connection(Arc<Mutex<Wire>>);

struct Wire {
    /// None once a request was cut short, since the server would take the next for its rest.
    stream: Option<Box<dyn Stream>>,
    unread: Vec<u8>,
    /// The replies yet to come, with those that nobody waits for any more.
    owed: usize,
}

impl Connection {
    pub(super) fn new(stream: Box<dyn Stream>) -> Self {
        Self(Arc::new(Mutex::new(Wire { stream: Some(stream), unread: Vec::new(), owed: 0 })))
    }

    /// Gives the last `kept` of the request's replies. It may be dropped at any point.
    async fn exchange(
        &self,
        request: Vec<u8>,
        replies: usize,
        kept: usize,
    ) -> RedisResult<Vec<Value>> {
        let Wire { stream, unread, owed } = &mut *self.0.lock().await;
        let mut open = stream.take().ok_or(io::Error::from(ErrorKind::BrokenPipe))?;
        open.write_all(&request).await?;
        open.flush().await?;
        let (stream, mut values) = (stream.insert(open), Vec::new());
        *owed += replies;
        while *owed > 0 {
            if let Some(length) = reply_length(unread) {
                let reply: Vec<_> = unread.drain(..length).collect();
                *owed -= 1;
                values
                    .extend((*owed < kept).then(|| redis::parse_redis_value(&reply)).transpose()?);
                continue;
            }
            unread.reserve(READ_SIZE);
            if stream.read_buf(unread).await? == 0 {
                return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
            }
        }
        unread.shrink_to_fit();
        Ok(values)
    }
}

/// Of the first reply, if all of it is there.
fn reply_length(bytes: &[u8]) -> Option<usize> {
    let (mut length, mut values) = (0_usize, 1_usize);
    while values > 0 {
        let line = bytes.get(length..)?.split_inclusive(|byte| *byte == b'\n').next()?;
        let (kind, rest) = line.strip_suffix(b"\n")?.split_first().unwrap_or((&0, &[]));
        (length, values) = (length + line.len(), values - 1);
        match (kind, str::from_utf8(rest).ok().and_then(|size| size.trim_end().parse::<u32>().ok()))
        {
            (b'$', Some(size)) => length = length.saturating_add(size as usize + 2),
            (b'*', Some(count)) => values = values.saturating_add(count as usize),
            _ => {}
        }
    }
    (length <= bytes.len()).then_some(length)
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async {
            let mut replies = self.exchange(command.get_packed_command(), 1, 1).await?;
            Ok(replies.pop().unwrap_or(Value::Nil))
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        batch: &'a Pipeline,
        skipped: usize,
        kept: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(self.exchange(batch.get_packed_pipeline(), skipped + kept, kept))
    }

    fn get_db(&self) -> i64 {
        0
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_reply_counts_only_when_all_of_it_is_there() {
        for reply in
            ["+OK\r\n", "$-1\r\n", "*0\r\n", "$4\r\n*1\r\n\r\n", "*2\r\n:1\r\n*1\r\n$0\r\n\r\n"]
        {
            assert_eq!(reply_length(format!("{reply}+NEXT\r\n").as_bytes()), Some(reply.len()));
            assert!((0..reply.len()).all(|cut| reply_length(&reply.as_bytes()[..cut]).is_none()));
        }
    }

    #[tokio::test]
    async fn a_late_reply_is_not_taken_for_the_next_commands() {
        let (ours, mut server) = tokio::io::duplex(64);
        let connection = Connection::new(Box::new(ours));
        let ask = async |word: &str| {
            redis::cmd(word).query_async::<String>(&mut connection.clone()).await
        };
        server.write_all(b"$4\r\nla").await.unwrap();
        assert!(ask("ONE").now_or_never().is_none());
        server.write_all(b"te\r\n+second\r\n-ERR third\r\n+fourth\r\n").await.unwrap();
        assert_eq!(ask("TWO").await.unwrap(), "second");
        assert_eq!(ask("THREE").await.unwrap_err().detail(), Some("third"));

        assert!(ask(&"X".repeat(100)).now_or_never().is_none());
        assert!(ask("FOUR").now_or_never().unwrap().unwrap_err().is_io_error());
    }
}
