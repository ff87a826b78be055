//! Slot migrations. The source sends the keys that have changed since its last attempt to finish,
//! with its clients paused.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::{Entry, Node, delete, has, id, list, slot};
use crate::Server;
use crate::resp::{self, bulk, simple};

pub const TIMEOUT: &str = "migration_finalization_timeout_ms";
const RETRY: Duration = Duration::from_millis(500);
const REFUSED: &str = "Can't join migration in time";

pub struct Job {
    pub(super) source: Node,
    pub(super) entry: Entry,
    pub(super) is_finished: bool,
    has_begun: bool,
    error: &'static str,
    unsent: BTreeSet<Vec<u8>>,
    /// Dropping it ends the source's work.
    task: JoinSet<()>,
}

impl Job {
    pub(super) fn start(server: &Arc<Server>, source: Node, entry: Entry) -> Self {
        let mut task = JoinSet::new();
        if Some(&*source.id) == id(server) {
            let (server, entry) = (server.clone(), entry.clone());
            task.spawn(async move {
                while send(&server, &entry).await.is_err() {
                    with_job(&server, |job| job.error = "Couldn't connect to source.");
                    tokio::time::sleep(RETRY).await;
                }
            });
        }
        Self {
            source,
            entry,
            is_finished: false,
            has_begun: false,
            error: "0",
            unsent: BTreeSet::new(),
            task,
        }
    }

    pub(super) fn touch(&mut self, keys: &[Vec<u8>]) {
        let moving = keys
            .iter()
            .filter(|key| !self.task.is_empty() && has(&self.entry.slot_ranges, slot(key)));
        self.unsent.extend(moving.cloned());
    }
}

fn with_job<T>(server: &Server, change: impl FnOnce(&mut Job) -> T) -> Option<T> {
    server.state().cluster.job.as_mut().map(change)
}

async fn call(
    link: &mut (impl AsyncBufRead + AsyncWrite + Unpin),
    words: &[&[u8]],
) -> Result<Vec<u8>> {
    link.write_all(&resp::array(words)).await?;
    resp::read_reply(link).await
}

async fn send(server: &Server, Entry { target, .. }: &Entry) -> Result<()> {
    let stream = TcpStream::connect((&*target.ip, target.port));
    let stream = tokio::time::timeout(4 * RETRY, stream).await??;
    stream.set_nodelay(true)?;
    let (link, own) = (&mut BufReader::new(stream), &mut server.valkey.connect().await?);
    let password = server.state().settings.get("masterauth").cloned().unwrap_or_default();
    if !password.is_empty() {
        ensure!(call(link, &[b"AUTH", password.as_bytes()]).await?.starts_with(b"+"));
    }
    let id = id(server).context("no id")?.as_bytes();
    ensure!(call(link, &[b"DFLYMIGRATE", b"INIT", id]).await? == simple("+OK"));
    let all = list(server, &["KEYS", "*"]).await?;
    with_job(server, |job| {
        job.has_begun = true;
        job.touch(&all);
    });
    loop {
        let pause = server.commands.write().await;
        for key in with_job(server, |job| std::mem::take(&mut job.unsent)).unwrap_or_default() {
            let dump = [b"*1\r\n", &call(own, &[b"DUMP", &key]).await?[..]].concat();
            let expiry = call(own, &[b"PEXPIRETIME", &key]).await?;
            let expiry = String::from_utf8(expiry)?
                .trim_matches([':', '\r', '\n'])
                .parse::<u64>()
                .unwrap_or(0);
            match resp::read_request(&mut &dump[..]).await.ok().and_then(|mut words| words.pop()) {
                Some(value) => {
                    call(
                        link,
                        &[
                            b"RESTORE",
                            &key,
                            expiry.to_string().as_bytes(),
                            &value,
                            b"REPLACE",
                            b"ABSTTL",
                        ],
                    )
                    .await?
                }
                None => call(link, &[b"DEL", &key]).await?,
            };
        }
        if call(link, &[b"DFLYMIGRATE", b"ACK"]).await?.starts_with(b":") {
            return with_job(server, |job| job.is_finished = true).context("it was cancelled");
        }
        drop(pause);
        tokio::time::sleep(RETRY).await;
    }
}

/// Only a second attempt flushes.
pub async fn begin(server: &Server, source: &str) -> Result<Vec<u8>> {
    let begun = with_job(server, |job| {
        (job.source.id == source)
            .then(|| (std::mem::replace(&mut job.has_begun, true), job.entry.slot_ranges.clone()))
    });
    let Some((is_again, ranges)) = begun.flatten() else { return Ok(simple("+UNKNOWN_MIGRATION")) };
    delete(server, |slot| is_again && has(&ranges, slot)).await?;
    Ok(simple("+OK"))
}

pub fn finalize(server: &Server) -> Vec<u8> {
    let is_held = server.state().settings.get(TIMEOUT).is_some_and(|millis| millis == "0");
    let finish = |job: &mut Job| {
        (job.is_finished, job.error) = (!is_held, if is_held { REFUSED } else { job.error });
        job.is_finished
    };
    simple(if with_job(server, finish) == Some(true) { ":1" } else { "-ERR Join timeout happened" })
}

/// Whether a link's writes are still taken.
pub fn is_receiving(server: &Server) -> bool {
    with_job(server, |job| job.has_begun && job.task.is_empty()) == Some(true)
}

pub async fn status(server: &Server) -> Result<Vec<u8>> {
    let keys = list(server, &["KEYS", "*"]).await?;
    let row = |job: &mut Job| {
        let (direction, peer) =
            if job.task.is_empty() { ("in", &job.source) } else { ("out", &job.entry.target) };
        let state = match job.has_begun {
            _ if job.is_finished => "FINISHED",
            true => "SYNC",
            false => "CONNECTING",
        };
        let ranges = &job.entry.slot_ranges;
        let count = keys.iter().filter(|key| has(ranges, slot(key))).count();
        let ranges: Vec<_> =
            ranges.iter().map(|it| format!("[{}, {}]", it.start, it.end)).collect();
        let count = simple(format!(":{count}"));
        resp::nested([
            bulk(direction),
            bulk(&peer.id),
            bulk(state),
            count,
            bulk(job.error),
            bulk(ranges.join(", ")),
        ])
    };
    Ok(resp::nested(with_job(server, row)))
}
