//! `--cluster_mode=yes`: configs, redirections, and the deletion of the slots that a config takes.

pub mod migration;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;

use crate::Server;
use crate::resp::{self, bulk, simple};
use migration::Job;

const UNCONFIGURED: &str = "-ERR Cluster is not yet configured";

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub struct Range {
    start: u16,
    end: u16,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Node {
    #[serde(alias = "node_id")]
    id: String,
    ip: String,
    port: u16,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Entry {
    #[serde(flatten)]
    target: Node,
    slot_ranges: Vec<Range>,
}

#[derive(Clone, Deserialize)]
struct Shard {
    slot_ranges: Vec<Range>,
    master: Node,
    replicas: Vec<Node>,
    #[serde(default)]
    migrations: Vec<Entry>,
}

#[derive(Default)]
pub struct Cluster {
    config: Option<Vec<Shard>>,
    job: Option<Job>,
}

/// CRC-16 of the key, or of its hash tag.
fn slot(key: &[u8]) -> u16 {
    let tagged = key.splitn(2, |byte| *byte == b'{').nth(1).filter(|rest| rest.contains(&b'}'));
    let tag = tagged.and_then(|rest| rest.split(|byte| *byte == b'}').next());
    let shift = |crc: u16, _| (crc << 1) ^ if crc & 0x8000 == 0 { 0 } else { 0x1021 };
    let bytes = tag.filter(|tag| !tag.is_empty()).unwrap_or(key).iter();
    bytes.fold(0, |crc, byte| (0..8).fold(crc ^ (u16::from(*byte) << 8), shift)) % 16_384
}

fn has(ranges: &[Range], slot: u16) -> bool {
    ranges.iter().any(|range| (range.start..=range.end).contains(&slot))
}

impl Cluster {
    fn owner(&self, id: &str, slot: u16) -> Option<&Node> {
        let mut shards = self.config.iter().flatten();
        let moved =
            self.job.as_ref().filter(|job| job.is_finished && has(&job.entry.slot_ranges, slot));
        let shard = match moved {
            Some(job) => shards.find(|shard| shard.master.id == job.entry.target.id),
            None => shards.find(|shard| has(&shard.slot_ranges, slot)),
        }?;
        shard.replicas.iter().find(|replica| replica.id == id).or(Some(&shard.master))
    }

    /// Before its first config, it holds every slot.
    fn owned(&self, id: &str) -> Vec<bool> {
        (0..16_384).map(|slot| self.owner(id, slot).is_none_or(|owner| owner.id == id)).collect()
    }
}

pub fn id(server: &Server) -> Option<&str> {
    let is_on = server.flags.get("cluster_mode") == Some("yes");
    is_on.then(|| server.flags.get("cluster_node_id").unwrap_or(&server.replid))
}

async fn list(server: &Server, words: &[impl AsRef<[u8]>]) -> Result<resp::Words> {
    let reply = server.valkey.ask(words).await?;
    if reply.starts_with(b"*") { resp::read_request(&mut &reply[..]).await } else { Ok(Vec::new()) }
}

async fn delete(server: &Server, is_lost: impl Fn(u16) -> bool) -> Result<()> {
    let mut keys = list(server, &["KEYS", "*"]).await?;
    keys.retain(|key| is_lost(slot(key)));
    server.valkey.ask(&[vec![b"DEL".to_vec()], keys].concat()).await.map(drop)
}

/// The refusal, unless the command's keys are served here.
pub async fn route(server: &Server, words: &resp::Words) -> Result<Option<Vec<u8>>> {
    let Some(id) = id(server) else { return Ok(None) };
    let keys =
        list(server, &[&[b"COMMAND".to_vec(), b"GETKEYS".to_vec()], &words[..]].concat()).await?;
    let Some(first) = keys.first().map(|key| slot(key)) else { return Ok(None) };
    let cluster = &mut server.state().cluster;
    let refusal = match cluster.owner(id, first) {
        None => UNCONFIGURED.into(),
        _ if keys.iter().any(|key| slot(key) != first) => {
            "-CROSSSLOT Keys in request don't hash to the same slot".into()
        }
        Some(owner) if owner.id != id => format!("-MOVED {first} {}:{}", owner.ip, owner.port),
        Some(_) => {
            cluster.job.iter_mut().for_each(|job| job.touch(&keys));
            return Ok(None);
        }
    };
    Ok(Some(simple(refusal)))
}

/// `None` is for a command that is not one of cluster mode.
pub async fn answer(server: &Arc<Server>, lower: &[&str], last: &str) -> Result<Option<Vec<u8>>> {
    let Some(id) = id(server) else { return Ok(None) };
    let config = || server.state().cluster.config.clone();
    Ok(Some(match *lower {
        ["readonly"] => simple("+OK"),
        ["select", number] if number != "0" => simple("-ERR SELECT is not allowed in cluster mode"),
        ["cluster", "myid"] => simple(format!("+{id}")),
        ["cluster", "info"] => {
            let (state, slots) = config().map_or(("fail", 0), |_| ("ok", 16_384));
            bulk(format!("cluster_state:{state}\r\ncluster_slots_assigned:{slots}\r\n"))
        }
        ["cluster", "nodes"] => config().map_or(simple(UNCONFIGURED), |all| bulk(nodes(&all, id))),
        ["cluster", "slots"] => config().map_or(simple(UNCONFIGURED), |all| slots(&all)),
        ["dflycluster", "config", _] => configure(server, id, last).await?,
        ["dflycluster", "slot-migration-status"] => migration::status(server).await?,
        ["dflycluster", "getslotinfo", "slots", ref ranges @ ..] => usage(server, ranges).await?,
        ["dflymigrate", "init", source] => migration::begin(server, source).await?,
        ["dflymigrate", "ack"] => migration::finalize(server),
        _ => return Ok(None),
    }))
}

fn nodes(shards: &[Shard], own: &str) -> String {
    let line = |Node { id, ip, port }: &Node, role: &str, ranges: &[Range]| {
        let own = if id == own { "myself," } else { "" };
        let ranges: String = ranges.iter().map(|it| format!(" {}-{}", it.start, it.end)).collect();
        format!("{id} {ip}:{port}@{port} {own}{role} 0 0 0 connected{ranges}\n")
    };
    let lines = |shard: &Shard| {
        let role = format!("slave {}", shard.master.id);
        let replicas: String = shard.replicas.iter().map(|node| line(node, &role, &[])).collect();
        line(&shard.master, "master -", &shard.slot_ranges) + &replicas
    };
    shards.iter().map(lines).collect()
}

fn slots(shards: &[Shard]) -> Vec<u8> {
    let node =
        |it: &Node| resp::nested([bulk(&it.ip), simple(format!(":{}", it.port)), bulk(&it.id)]);
    resp::nested(shards.iter().flat_map(|shard| {
        shard.slot_ranges.iter().map(move |range| {
            let ends = [range.start, range.end].map(|slot| simple(format!(":{slot}")));
            resp::nested(
                ends.into_iter()
                    .chain([&shard.master].into_iter().chain(&shard.replicas).map(node)),
            )
        })
    }))
}

async fn configure(server: &Arc<Server>, id: &str, json: &str) -> Result<Vec<u8>> {
    let is_whole = |shards: &Vec<Shard>| {
        (0..16_384).all(|slot| shards.iter().filter(|it| has(&it.slot_ranges, slot)).count() == 1)
    };
    let Some(shards) = serde_json::from_str(json).ok().filter(is_whole) else {
        return Ok(simple("-ERR Invalid cluster configuration."));
    };
    let _pause = server.commands.write().await;
    let own = shards.iter().find_map(|Shard { master, migrations, .. }| {
        let entry = migrations.iter().find(|entry| master.id == id || entry.target.id == id)?;
        Some((master.clone(), entry.clone()))
    });
    let (is_master, lost) = {
        let mut state = server.state();
        let (is_master, cluster) = (state.upstream.is_none(), &mut state.cluster);
        let before = cluster.owned(id);
        let is_kept =
            |job: &Job| own.as_ref().is_some_and(|it| (&it.0, &it.1) == (&job.source, &job.entry));
        let ended = cluster.job.take_if(|job| !is_kept(job));
        cluster.config = Some(shards);
        if let Some((source, entry)) = own.filter(|_| cluster.job.is_none()) {
            cluster.job = Some(Job::start(server, source, entry));
        }
        let is_lost = |(slot, (before, after)): (u16, (bool, bool))| {
            let ended = ended.as_ref().filter(|job| has(&job.entry.slot_ranges, slot));
            ended.is_some_and(|job| !after || (job.source.id != id && !before))
                || (before && !after)
        };
        (
            is_master,
            Vec::from_iter((0..).zip(before.into_iter().zip(cluster.owned(id))).map(is_lost)),
        )
    };
    if is_master && lost.contains(&true) {
        delete(server, |slot| lost.get(usize::from(slot)) == Some(&true)).await?;
    }
    Ok(simple("+OK"))
}

/// Every key counts as the average one.
async fn usage(server: &Server, ranges: &[&str]) -> Result<Vec<u8>> {
    let (keys, mut counts) = (list(server, &["KEYS", "*"]).await?, BTreeMap::<u16, usize>::new());
    keys.iter().for_each(|key| *counts.entry(slot(key)).or_default() += 1);
    let bytes = server.valkey.info("memory").await?.remove("used_memory_dataset");
    let size = bytes.unwrap_or_default().parse::<usize>()? / keys.len().max(1);
    let mut rows = Vec::new();
    for range in ranges {
        let (start, end) = range.split_once('-').unwrap_or((range, range));
        rows.extend((start.parse()?..=end.parse()?).map(|slot: u16| {
            let count = counts.get(&slot).copied().unwrap_or(0);
            let counts =
                format!("+key_count\r\n:{count}\r\n+total_reads\r\n:0\r\n+total_writes\r\n:0");
            simple(format!("*9\r\n:{slot}\r\n{counts}\r\n+memory_bytes\r\n:{}", count * size))
        }));
    }
    Ok(resp::nested(rows))
}
