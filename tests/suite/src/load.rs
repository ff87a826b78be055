//! A client that writes numbered keys without pause, and reconnects at once when one fails.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::eventually;
use crate::server::Connection;

/// A SYN that is sent while kube-proxy rewrites its rules can vanish.
const DIAL: Duration = Duration::from_millis(20);
const OK: &str = "+OK\r\n";
const PAUSE: Duration = Duration::from_millis(1);
/// For a client that gives a silent server up, and for one that waits for it.
pub const HASTY: Duration = Duration::from_millis(100);
pub const PATIENT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub enum Target {
    Address(String),
    /// With a new connection for each write, as PHP has.
    Anew(String),
    /// It reads the string `fill0:0`, and each reply counts as a write would.
    Reads(String),
    /// With the password that clients log in with at the time.
    Guarded(String, Arc<Mutex<String>>),
    /// Asks this Sentinel for the master before each connection.
    Sentinel(Connection),
}

impl Target {
    async fn connect(&self, patience: Duration) -> Result<TcpStream> {
        let mut stream = timeout(DIAL, TcpStream::connect((self.address().await?, 6379))).await??;
        if let Self::Guarded(_, password) = self {
            let request = format!("AUTH {}\r\n", password.lock().unwrap());
            exchange(&mut stream, &request, OK, patience).await?;
        }
        Ok(stream)
    }

    pub async fn address(&self) -> Result<String> {
        match self {
            Self::Address(ip) | Self::Anew(ip) | Self::Reads(ip) | Self::Guarded(ip, _) => {
                Ok(ip.clone())
            }
            Self::Sentinel(sentinel) => Ok(sentinel
                .ask::<(String, String)>("SENTINEL GET-MASTER-ADDR-BY-NAME bench")
                .await?
                .0),
        }
    }
}

#[derive(Clone, Default)]
pub struct Tally {
    pub acknowledged: Vec<u64>,
    pub failed: u64,
    /// The failures that were the server's words, and not a closed or silent connection.
    pub error_replies: u64,
    pub longest_gap: Duration,
    last: Option<Instant>,
}

pub struct Load {
    tally: Arc<Mutex<Tally>>,
    task: JoinHandle<()>,
}

impl Load {
    /// Returns once writes flow. Only what happens from then on counts as a failure or a gap.
    pub async fn start(target: Target, patience: Duration) -> Result<Self> {
        let tally = Arc::<Mutex<Tally>>::default();
        let load = Self { task: tokio::spawn(write(target, patience, tally.clone())), tally };
        load.await_writes(50).await?;
        let mut tally = load.tally.lock().unwrap();
        (tally.failed, tally.error_replies, tally.longest_gap) = (0, 0, Duration::ZERO);
        drop(tally);
        Ok(load)
    }

    pub async fn await_writes(&self, more: usize) -> Result<()> {
        let count = || self.tally.lock().unwrap().acknowledged.len();
        let wanted = count() + more;
        eventually("writes are acknowledged", async || {
            ensure!(count() >= wanted);
            Ok(())
        })
        .await
    }

    pub fn tally(&self) -> Tally {
        self.tally.lock().unwrap().clone()
    }

    /// Ends after some more writes, so that a gap that is open now is counted.
    pub async fn finish(self) -> Result<Tally> {
        self.await_writes(100).await?;
        Ok(self.tally())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Debug)]
struct ErrorReply;

impl std::fmt::Display for ErrorReply {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("an error reply")
    }
}

async fn exchange(
    stream: &mut TcpStream,
    request: &str,
    wanted: &str,
    patience: Duration,
) -> Result<()> {
    stream.write_all(request.as_bytes()).await?;
    let mut reply = vec![0; wanted.len()];
    timeout(patience, stream.read_exact(&mut reply)).await??;
    ensure!(reply == wanted.as_bytes(), ErrorReply);
    Ok(())
}

async fn write(target: Target, patience: Duration, tally: Arc<Mutex<Tally>>) {
    let mut connection = None;
    // Apart from every other load's, or an earlier write could pass for a lost one.
    for number in fastrand::u64(1 << 32..1 << 62).. {
        let attempt = async {
            let mut stream = match connection.take() {
                Some(stream) => stream,
                None => target.connect(patience).await?,
            };
            let (request, reply) = match target {
                Target::Reads(_) => ("TYPE fill0:0\r\n".into(), "+string\r\n"),
                _ => (format!("SET key:{number} {number}\r\n"), OK),
            };
            exchange(&mut stream, &request, reply, patience).await?;
            anyhow::Ok(stream)
        };
        let outcome = attempt.await;
        {
            let (mut tally, now) = (tally.lock().unwrap(), Instant::now());
            tally.error_replies +=
                u64::from(outcome.as_ref().is_err_and(|it| it.is::<ErrorReply>()));
            if outcome.is_ok() {
                tally.longest_gap = tally.longest_gap.max(now - tally.last.unwrap_or(now));
                tally.last = Some(now);
                tally.acknowledged.push(number);
            } else {
                tally.failed += 1;
            }
        }
        connection = outcome.ok().filter(|_| !matches!(target, Target::Anew(_)));
        sleep(if connection.is_some() { PAUSE } else { 3 * PAUSE }).await;
    }
}
