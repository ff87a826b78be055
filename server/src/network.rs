//! How connections are made. The simulation has a network of its own.

use std::io;
use std::net::SocketAddr;
use std::sync::LazyLock;

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::Instant;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for T {}

pub trait Network: Send + Sync {
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Stream>>>;

    /// All heartbeats keep in step with this moment.
    fn first_beat(&self) -> Instant;
}

pub(crate) struct Tcp;

impl Network for Tcp {
    fn connect(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            // Or the kernel would go on sending a command that was given up, for minutes, and a
            // promotion could arrive in the middle of a later change.
            stream.set_zero_linger()?;
            Ok(Box::new(stream) as _)
        })
    }

    fn first_beat(&self) -> Instant {
        static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
        *FIRST
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_connection_that_is_dropped_is_reset_and_not_drained() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let ours = Tcp.connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut theirs, _) = listener.accept().await.unwrap();
        drop(ours);
        assert_eq!(theirs.read_u8().await.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    }
}
