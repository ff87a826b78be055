//! Cluster mode: configs, slot migrations, and what each slot holds.

use std::time::Duration;

use dragonfly_api::Slots;
use dragonfly_planner::cluster::{FINALIZATION_TIMEOUT, Job, JobState, Server, SlotUsage};
use redis::Value;
use serde_json::json;

use crate::info::Info;
use crate::session::decode;
use crate::{ADMIN_PORT, CLIENT_PORT, Endpoint, Error, Login, Session};

/// The name of the one connection to a pod on which configs are sent.
const CONFIG_NAME: &str = "dragonfly-operator-slots";
/// At 0, a target refuses a migration's last step, and the source goes on streaming.
const TIMEOUT: &str = "migration_finalization_timeout_ms";
const REFUSED_LAST_STEP: &str = "Can't join migration in time";
/// A config waits for running commands and for a migration's links.
const CONFIG_DEADLINE: Duration = Duration::from_secs(10);

/// Slots. A longer reply would keep the operator from its heartbeats while it is parsed.
const COUNTED_AT_ONCE: usize = 1024;

/// All pods of a shard have one id, so a config holds for whichever is the master.
#[derive(Clone, Debug, PartialEq)]
pub struct ShardAddress {
    pub id: String,
    pub host: String,
    /// Listed as its one replica.
    pub read_host: Option<String>,
}

/// A map, as servers take it.
#[derive(Clone, Copy)]
pub struct Config<'a> {
    pub addresses: &'a [ShardAddress],
    pub slots: &'a [Slots],
    pub migration: Option<ConfigMigration<'a>>,
}

#[derive(Clone, Copy)]
pub struct ConfigMigration<'a> {
    pub slots: &'a Slots,
    pub source: usize,
    pub target: usize,
    /// That of the target's pod.
    pub ip: std::net::IpAddr,
}

impl Config<'_> {
    /// Clients hear of no shard that has no slots, since it may be about to go.
    fn json(&self) -> String {
        let ranges = |slots: &Slots| {
            Vec::from_iter(slots.ranges().map(|it| json!({"start": it.start, "end": it.end - 1})))
        };
        let node = |id: &str, host| json!({"id": id, "ip": host, "port": CLIENT_PORT});
        let shards = self.addresses.iter().enumerate().filter_map(|(at, address)| {
            let slots = self.slots.get(at).map(ranges).unwrap_or_default();
            let migration = self.migration.filter(|it| it.source == at).and_then(|it| {
                let id = &self.addresses.get(it.target)?.id;
                Some(json!({"node_id": id, "ip": it.ip, "port": ADMIN_PORT, "slot_ranges": ranges(it.slots)}))
            });
            let read = address.read_host.iter().map(|host| node(&format!("{}.read", address.id), host));
            let is_listed = !slots.is_empty() || self.migration.is_some_and(|it| it.target == at);
            is_listed.then(|| {
                json!({
                    "slot_ranges": slots, "master": node(&address.id, &address.host),
                    "replicas": Vec::from_iter(read), "migrations": Vec::from_iter(migration),
                })
            })
        });
        serde_json::Value::from_iter(shards).to_string()
    }
}

pub struct ShardReading {
    pub server: Server,
    pub is_loading: bool,
    /// Those in databases other than 0, which cluster mode hides.
    pub keys_elsewhere: u64,
}

impl Session {
    /// Closes every other such session, so that an operator which has been replaced sends no map
    /// after this one has. `id` is the one that the server must have, if it is in cluster mode.
    pub async fn open_for_configs(endpoint: &Endpoint, id: Option<&str>) -> Result<Self, Error> {
        let session = Self::open(endpoint).await?;
        if let Some(id) = id
            && session.ask::<String>(&["CLUSTER", "MYID"]).await? != id
        {
            return Err(Error::Rejected("its shard's node id"));
        }
        session.run(&["CLIENT", "SETNAME", CONFIG_NAME]).await?;
        session.close_others(|client| client.is_named(CONFIG_NAME)).await?;
        Ok(session)
    }

    /// `ids` are the shards'. `moving` are slots whose keys are to be counted.
    pub async fn read_shard(
        &self,
        is_sharded: bool,
        ids: &[String],
        moving: Option<&Slots>,
    ) -> Result<ShardReading, Error> {
        let mut batch = redis::pipe();
        for section in ["persistence", "replication", "keyspace", "memory"] {
            batch.cmd("INFO").arg(section);
        }
        let text = self.ask_all::<Vec<String>>(&batch).await?.join("\n");
        let info = Info::parse(&text);
        let (memory, is_loading) = (info.memory(), info.is_loading()?);
        let mut server = Server {
            replid: info.require("master_replid")?.into(),
            is_master: info.require("role")? == "master",
            is_sharded,
            slots: (!is_sharded).then(Slots::all),
            keys: info.count("keys")?,
            used_memory: memory.map_or(0, |memory| memory.used),
            max_memory: memory.map_or(0, |memory| memory.max),
            ..Server::default()
        };
        if is_sharded && !is_loading {
            let mut batch = redis::pipe();
            batch.cmd("CLUSTER").arg("NODES").cmd("DFLYCLUSTER").arg("SLOT-MIGRATION-STATUS");
            batch.cmd("CONFIG").arg("GET").arg(TIMEOUT);
            let mut replies = self.send(CONFIG_DEADLINE, &batch).await?.into_iter();
            let mut next = || replies.next().unwrap_or_default();
            server.slots = own_slots(decode(next()))?;
            let jobs: Vec<JobStatus> = decode(next())?;
            server.job = jobs.into_iter().next().map(|status| job(status, ids)).transpose()?;
            server.is_held = decode::<Vec<String>>(next())?.get(1).is_some_and(|it| it == "0");
            if let Some(slots) = moving.filter(|_| server.job.is_none()) {
                let usage = if server.keys == 0 { Vec::new() } else { self.usage(slots).await? };
                server.moving_keys = Some(usage.iter().map(|it| it.keys).sum());
            }
        }
        let keys_elsewhere = server.keys.saturating_sub(info.keys_in_first_database());
        Ok(ShardReading { server, is_loading, keys_elsewhere })
    }

    /// Whether it has had a config.
    pub async fn has_slot_map(&self) -> Result<bool, Error> {
        let state: String = self.ask(&["CLUSTER", "INFO"]).await?;
        Ok(!state.contains("cluster_slots_assigned:0\r"))
    }

    /// Of those slots that have keys.
    pub async fn usage(&self, slots: &Slots) -> Result<Vec<SlotUsage>, Error> {
        let (mut left, mut usage) = (slots.clone(), Vec::new());
        while !left.is_empty() {
            let part = left.last(COUNTED_AT_ONCE);
            let ranges = part.ranges().map(|it| format!("{}-{}", it.start, it.end - 1));
            let ranges: Vec<_> = ranges.collect();
            // Unless another command waits, the server sends each of a row's nine fields in a packet
            // of its own, which takes a hundred times as long.
            let mut batch = redis::pipe();
            batch.cmd("DFLYCLUSTER").arg("GETSLOTINFO").arg("SLOTS").arg(ranges).cmd("PING");
            type Row = (u16, Value, u64, Value, Value, Value, Value, Value, u64);
            let replies = self.send(CONFIG_DEADLINE, &batch).await?;
            let rows: Vec<Row> = decode(replies.into_iter().next().unwrap_or_default())?;
            let rows =
                rows.into_iter().map(|(slot, _, keys, .., bytes)| SlotUsage { slot, keys, bytes });
            usage.splice(..0, rows.filter(|usage| usage.keys > 0));
            left = &left - &part;
        }
        Ok(usage)
    }

    /// **A master deletes the keys of every slot that this takes from it**, and what it has got of a
    /// migration that this does not have. Ending a migration needs the timeout, so that is set
    /// in the same round trip.
    pub async fn configure(&self, config: Config<'_>, is_held: bool) -> Result<(), Error> {
        let mut batch = redis::pipe();
        batch.cmd("CONFIG").arg("SET").arg(TIMEOUT).arg(timeout(is_held));
        batch.cmd("DFLYCLUSTER").arg("CONFIG").arg(config.json());
        decode::<Value>(Value::Array(self.send(CONFIG_DEADLINE, &batch).await?)).map(drop)
    }

    pub async fn hold_migration(&self, is_held: bool) -> Result<(), Error> {
        self.set(TIMEOUT, &timeout(is_held)).await
    }

    /// A source logs in as a replica would. With a password that is not asked for, it fails.
    pub async fn log_in_to_target(&self, password: Option<String>) -> Result<(), Error> {
        self.set_login(&Login { password: password.unwrap_or_default(), ..Login::default() }).await
    }
}

fn timeout(is_held: bool) -> String {
    if is_held { 0 } else { FINALIZATION_TIMEOUT.as_millis() }.to_string()
}

/// From the reply to `CLUSTER NODES`.
fn own_slots(nodes: Result<String, Error>) -> Result<Option<Slots>, Error> {
    let nodes = match nodes {
        Err(error) if error.to_string().contains("not yet configured") => return Ok(None),
        nodes => nodes?,
    };
    let own = nodes.lines().find(|line| line.contains(" myself,")).unwrap_or_default();
    let ranges = own.split(' ').skip(8).collect::<Vec<_>>().join(",");
    ranges.parse().map(Some).map_err(|_| Error::Unreadable("slots"))
}

/// The direction, the peer's id, the state, the keys, the last error or 0, and the slots.
type JobStatus = (String, String, String, u64, String, String);

fn job(
    (direction, peer, state, keys, error, slots): JobStatus,
    ids: &[String],
) -> Result<Job, Error> {
    let is_incoming = direction == "in";
    let slots = slots.replace("], [", ";").replace(", ", "-").replace(';', ",");
    Ok(Job {
        is_incoming,
        peer: ids
            .iter()
            .position(|id| *id == peer)
            .ok_or(Error::Unreadable("shard of this cluster"))?,
        slots: slots.trim_matches(['[', ']']).parse().map_err(|_| Error::Unreadable("slots"))?,
        state: match &*state {
            "FINISHED" => JobState::Finished,
            "FATAL" => JobState::OutOfMemory,
            _ if is_incoming && error.contains(REFUSED_LAST_STEP) => JobState::Copied,
            _ => JobState::Copying,
        },
        error: Some(error).filter(|error| error != "0" && !is_incoming),
        keys,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_slots_of_a_config_and_of_a_migration() {
        let nodes = "a h:1@1 master - 0 0 0 connected 0-6\nb h:1@1 myself,master - 0 0 0 connected 7 9-20\n";
        assert_eq!(own_slots(Ok(nodes.into())).unwrap(), "7,9-20".parse().ok());
        assert_eq!(own_slots(Ok(nodes.replace("myself,", ""))).unwrap(), Some(Slots::default()));
        let [direction, peer, state, error, slots] =
            ["in", "b", "SYNC", REFUSED_LAST_STEP, "[7, 7], [9, 20]"].map(String::from);
        let job =
            job((direction, peer, state, 5, error, slots), &["a".into(), "b".into()]).unwrap();
        assert_eq!(
            (job.peer, job.slots.to_string(), job.state),
            (1, "7,9-20".into(), JobState::Copied)
        );
    }
}
