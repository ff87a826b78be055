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
            Ok(Box::new(stream) as _)
        })
    }

    fn first_beat(&self) -> Instant {
        static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
        *FIRST
    }
}
