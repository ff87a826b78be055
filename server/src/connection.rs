//! Sends batches of commands over one stream, in turn. The redis crate encodes and parses them. Its
//! own connection keeps 19 KiB while idle, which is 57 MiB for a thousand instances.

use std::io::ErrorKind;
use std::sync::Arc;

use redis::{RedisResult, Value};
use tokio::io::AsyncWriteExt;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::Stream;

struct Request {
    bytes: Vec<u8>,
    count: usize,
    replies: oneshot::Sender<RedisResult<Vec<Value>>>,
}

#[derive(Clone)]
pub struct Connection {
    requests: mpsc::UnboundedSender<Box<Request>>,
    /// Ends the connection with the last clone, even while a reply is owed.
    _task: Arc<JoinSet<()>>,
}

impl Connection {
    pub fn new(mut stream: Box<dyn Stream>) -> Self {
        let (requests, mut due) = mpsc::unbounded_channel::<Box<Request>>();
        // A task of its own reads each reply, so a caller that gives up leaves none for the next.
        let task = async move {
            while let Some(request) = due.recv().await {
                if request.replies.is_closed() {
                    continue;
                }
                let outcome = Box::pin(exchange(&mut stream, &request)).await;
                let is_broken = outcome.is_err();
                request.replies.send(outcome).ok();
                if is_broken {
                    return;
                }
            }
        };
        Self { requests, _task: Arc::new(JoinSet::from_iter([task])) }
    }

    /// One reply for each command, which may be the server's refusal.
    pub async fn send(&self, batch: &redis::Pipeline) -> RedisResult<Vec<Value>> {
        let (replies, outcome) = oneshot::channel();
        let request = Request { bytes: batch.get_packed_pipeline(), count: batch.len(), replies };
        self.requests.send(Box::new(request)).ok();
        outcome.await.map_err(|_| std::io::Error::from(ErrorKind::BrokenPipe))?
    }
}

async fn exchange(stream: &mut Box<dyn Stream>, request: &Request) -> RedisResult<Vec<Value>> {
    stream.write_all(&request.bytes).await?;
    stream.flush().await?;
    let (mut decoder, mut replies) = (Default::default(), Vec::new());
    for _ in 0..request.count {
        replies.push(redis::parse_redis_value_async(&mut decoder, stream).await?);
    }
    Ok(replies)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::AsyncReadExt;
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_late_reply_is_not_the_next_ones_and_a_command_that_was_given_up_is_not_sent() {
        let (ours, mut theirs) = tokio::io::duplex(1024);
        let connection = Connection::new(Box::new(ours));
        let ask = async |word| connection.send(redis::pipe().cmd(word)).await;
        for word in ["SLOW", "QUEUED"] {
            assert!(timeout(Duration::from_millis(10), ask(word)).await.is_err());
        }
        let serve = async {
            let mut received = [0; 28];
            theirs.write_all(b":1\r\n").await.unwrap();
            theirs.read_exact(&mut received).await.unwrap();
            assert_eq!(&received, b"*1\r\n$4\r\nSLOW\r\n*1\r\n$4\r\nNEXT\r\n");
            theirs.write_all(b":2\r\n").await.unwrap();
        };
        assert_eq!(tokio::join!(ask("NEXT"), serve).0.unwrap(), [Value::Int(2)]);
        drop(theirs);
        assert!(ask("A").await.is_err() && ask("B").await.is_err());
    }
}
