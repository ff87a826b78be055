//! A client that follows redirections, and one that writes and deletes numbered keys with it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use redis::{FromRedisValue, RedisError};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::eventually;
use crate::server::Connection;

const PATIENCE: Duration = Duration::from_secs(3);
/// A SYN that is sent while kube-proxy rewrites its rules can vanish.
const DIAL: Duration = Duration::from_millis(250);

/// CRC-16, for a key with no hash tag.
pub fn slot(key: &str) -> u16 {
    let shift = |crc: u16, _| (crc << 1) ^ if crc & 0x8000 == 0 { 0 } else { 0x1021 };
    key.bytes().fold(0, |crc, byte| (0..8).fold(crc ^ (u16::from(byte) << 8), shift)) % 16_384
}

pub struct Client {
    start: String,
    pub password: Option<String>,
    /// By slot, as far as it has been redirected.
    hosts: BTreeMap<u16, String>,
    connections: BTreeMap<String, Connection>,
}

impl Client {
    pub fn new(start: &str) -> Self {
        Self {
            start: start.into(),
            password: None,
            hosts: BTreeMap::new(),
            connections: BTreeMap::new(),
        }
    }

    /// For a command whose second word is its key. Also gives the connection that it ran on.
    pub async fn call<T: FromRedisValue>(&mut self, words: &[&str]) -> Result<(T, Connection)> {
        let slot = slot(words[1]);
        for _ in 0..4 {
            let host = self.hosts.get(&slot).unwrap_or(&self.start).clone();
            let error = match timeout(PATIENCE, self.call_on(&host, words)).await {
                Ok(Ok(reply)) => return Ok(reply),
                Ok(Err(error)) => error,
                Err(late) => late.into(),
            };
            let Some((address, _)) = error.downcast_ref().and_then(RedisError::redirect_node)
            else {
                self.connections.remove(&host);
                self.hosts.remove(&slot);
                return Err(error);
            };
            self.hosts.insert(slot, address.trim_end_matches(":6379").into());
        }
        bail!("too many redirections")
    }

    async fn call_on<T: FromRedisValue>(
        &mut self,
        host: &str,
        words: &[&str],
    ) -> Result<(T, Connection)> {
        if !self.connections.contains_key(host) {
            let connection = timeout(DIAL, Connection::open(host, 6379)).await??;
            if let Some(password) = &self.password {
                connection.call::<()>(&["AUTH", password]).await?;
            }
            self.connections.insert(host.into(), connection);
        }
        let connection = self.connections[host].clone();
        Ok((connection.call(words).await?, connection))
    }

    pub async fn write_keys(&mut self, numbers: Range<u64>) -> Result<()> {
        for number in numbers {
            let (key, value) = (format!("key:{number}"), number.to_string());
            eventually("a write is taken", async || self.call::<()>(&["SET", &key, &value]).await)
                .await?;
        }
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct Tally {
    /// A key whose last command got no answer is in neither.
    pub written: BTreeSet<u64>,
    pub deleted: BTreeSet<u64>,
    pub failed: u64,
    pub longest_gap: Duration,
}

impl Tally {
    pub fn of(written: Range<u64>) -> Self {
        Self { written: written.collect(), ..Self::default() }
    }
}

pub struct Load {
    tally: Arc<Mutex<Tally>>,
    task: JoinSet<()>,
}

impl Load {
    /// Every fourth command deletes an earlier key. If it `confirms`, a command counts only once
    /// `WAIT` says that a replica has it.
    pub async fn start(
        client: Client,
        so_far: Tally,
        confirms: bool,
        pause: Duration,
    ) -> Result<Self> {
        let tally = Arc::new(Mutex::new(so_far));
        let load = Self {
            task: JoinSet::from_iter([write(client, tally.clone(), confirms, pause)]),
            tally,
        };
        load.await_writes().await?;
        let mut tally = load.tally.lock().unwrap();
        (tally.failed, tally.longest_gap) = (0, Duration::ZERO);
        drop(tally);
        Ok(load)
    }

    async fn await_writes(&self) -> Result<()> {
        let count = || self.tally.lock().unwrap().deleted.len();
        let wanted = count() + 20;
        eventually("writes are acknowledged", async || {
            ensure!(count() >= wanted);
            Ok(())
        })
        .await
    }

    /// Ends after some more writes, so that a gap that is open now is counted.
    pub async fn finish(mut self) -> Result<Tally> {
        self.await_writes().await?;
        self.task.shutdown().await;
        Ok(self.tally.lock().unwrap().clone())
    }
}

async fn write(mut client: Client, tally: Arc<Mutex<Tally>>, confirms: bool, pause: Duration) {
    let mut last = Instant::now();
    for turn in 0.. {
        let fresh = fastrand::u64(1 << 32..1 << 62);
        let old =
            tally.lock().unwrap().written.range(fresh..).next().copied().filter(|_| turn % 4 == 3);
        let number = old.unwrap_or(fresh);
        tally.lock().unwrap().written.remove(&number);
        let (key, value) = (format!("key:{number}"), number.to_string());
        let attempt = async {
            let words = if old.is_some() { vec!["DEL", &key] } else { vec!["SET", &key, &value] };
            let (_, connection) = client.call::<redis::Value>(&words).await?;
            anyhow::Ok(
                !confirms || timeout(PATIENCE, connection.ask::<u64>("WAIT 1 1000")).await?? > 0,
            )
        };
        let outcome = attempt.await;
        {
            let mut tally = tally.lock().unwrap();
            match outcome {
                Ok(true) if old.is_some() => drop(tally.deleted.insert(number)),
                Ok(true) => drop(tally.written.insert(number)),
                Ok(false) => {}
                Err(_) => tally.failed += 1,
            }
            if outcome.is_ok() {
                tally.longest_gap =
                    tally.longest_gap.max(std::mem::replace(&mut last, Instant::now()).elapsed());
            }
        }
        sleep(pause).await;
    }
}
