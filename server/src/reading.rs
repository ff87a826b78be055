//! Asks a server what it is.

use std::sync::atomic::Ordering;
use std::time::Duration;

use dragonfly_planner::{Role, Server};
use redis::Value;

use crate::info::{Info, Memory};
use crate::saving::{FileName, Saves};
use crate::session::{DEADLINE, decode};
use crate::{Error, OLDEST_VERSION, SHOWS_OFFSET, Session, Version, clients};

/// Before this release, `INFO` hides a replica's offset whenever its link is down.
const SHOWS_OFFSET_UNLINKED: Version = Version(1, 37, 0);
/// Before this release, a replica's own offsets are 0 until its full sync has ended.
const OFFSETS_SURVIVE_FLUSH: Version = Version(1, 35, 0);

pub struct Reading {
    pub server: Server,
    pub saves: Saves,
    pub client_limit: Option<u32>,
    pub memory: Option<Memory>,
    /// In cluster mode, it has been given no slots, and so refuses every key.
    pub lacks_slots: bool,
}

impl Session {
    pub async fn read(&self) -> Result<Reading, Error> {
        let predates = |release| self.version.is_some_and(|version| version < release);
        // Old servers take one section at a time. The keys come after `loading`, so that a load
        // which ends in between does not pass for a small, complete copy.
        let mut batch = redis::pipe();
        for section in ["persistence", "replication", "keyspace", "memory"] {
            batch.cmd("INFO").arg(section);
        }
        for setting in ["maxclients", "snapshot_cron", "dbfilename", "replication_timeout"] {
            batch.cmd("CONFIG").arg("GET").arg(setting);
        }
        let add_details = |batch: &mut redis::Pipeline, is_replica| {
            batch.cmd("CLIENT").arg("LIST").cmd("INFO").arg("errorstats");
            if is_replica {
                batch.cmd("DEBUG").arg("REPLICA").arg("OFFSET");
            }
        };
        // One round trip: after a crash the node is busy, and each costs a wait for the CPU.
        let was_replica = self.was_replica.load(Ordering::Relaxed);
        if was_replica {
            add_details(&mut batch, true);
        }
        let mut replies = self.send(DEADLINE, &batch).await?.into_iter();
        let sections = replies.by_ref().take(4).map(decode::<String>);
        let text = sections.collect::<Result<Vec<_>, _>>()?.join("\n");
        let info = Info::parse(&text);
        let (role, loading) = (info.role()?, info.is_loading()?);
        // Before v1.33.0, a server that is loading takes little but INFO. Nothing opens it meanwhile.
        let mut setting = || match replies.next().map(decode::<Vec<String>>).transpose() {
            Err(_) if loading => Ok(None),
            pair => pair.map(|pair| pair.into_iter().flatten().nth(1)),
        };
        let (max_clients, cron, file_name, timeout) =
            (setting()?, setting()?, setting()?, setting()?);
        let open = max_clients.as_ref().map_or(!loading, |limit| limit != "0");
        // The list is long only on a serving master, where nothing in it matters.
        let is_master = matches!(role, Role::Master { .. });
        let serving = open && is_master;
        self.was_replica.store(!is_master && !loading, Ordering::Relaxed);
        if serving {
            replies = Vec::new().into_iter();
        } else if !was_replica {
            let mut batch = redis::pipe();
            add_details(&mut batch, !is_master && !loading);
            replies = self.send(DEADLINE, &batch).await?.into_iter();
        }
        let mut text = || match replies.next().map(decode::<String>).transpose() {
            Err(_) if loading => Ok(String::new()),
            text => text.map(Option::unwrap_or_default),
        };
        let (list, errors) = (text()?, text()?);
        let threads = thread_offsets(replies.next());
        let offset = match role {
            _ if loading => None,
            Role::Master { .. } => self.master_offsets().await.ok().map(|all| all.iter().sum()),
            Role::Replica { linked, .. }
                if predates(if linked { SHOWS_OFFSET } else { SHOWS_OFFSET_UNLINKED }) =>
            {
                // Where the numbers cannot show a flush, the door does: it is shut for a resync.
                let provable = open || predates(OFFSETS_SURVIVE_FLUSH);
                (provable && !threads.is_empty() && !threads.contains(&0))
                    .then(|| threads.iter().sum())
            }
            Role::Replica { .. } => info.replica_offset()?,
        };
        // The offset does not tell: it also leaves 0 when a new process gets a replica.
        let was_promoted = is_master && !open && offset > Some(0) && self.ran_replicaof().await?;
        let keys = info.count("keys")?;
        let file_name = file_name.as_deref().and_then(FileName::parse);
        let source = info.get("master_host").zip(info.get("master_port"));
        let server = Server {
            may_save: file_name.as_ref().map(|name| !name.is_held),
            // Once it has served or replicated, its data is no longer that snapshot's.
            damaged: file_name.as_ref().is_some_and(|name| name.is_damaged)
                && !open
                && source.is_none()
                && offset == Some(0),
            saved_at: file_name.and_then(|name| name.loaded).filter(|_| source.is_none()),
            source: source.map(|(host, port)| format!("{host}:{port}")),
            replid: info.require("master_replid")?.into(),
            role,
            offset,
            thread_offsets: threads,
            unproven: info.number::<i32>("slave_priority").is_some_and(i32::is_negative),
            was_promoted,
            can_pause: !predates(OLDEST_VERSION),
            loading,
            keys,
            lasting_keys: keys.saturating_sub(info.count("expires")?),
            open,
            has_clients: clients::parse(&list)
                .any(|client| client.is_behind_door() || self.went_round_door(&client)),
            has_subscribers: clients::parse(&list).any(|client| client.is_subscriber()),
            refused_writes: Info::parse(&errors).refused_writes(),
            replication_timeout: timeout.and_then(|ms| ms.parse().ok()).map(Duration::from_millis),
            saves_on_schedule: cron.is_some_and(|cron| !cron.is_empty()),
            pending_follow: clients::parse(&list)
                .filter_map(|client| client.pending_follow())
                .max(),
        };
        let client_limit = max_clients.and_then(|limit| limit.parse().ok());
        let lacks_slots =
            self.clustered && serving && self.has_slot_map().await.is_ok_and(|has_one| !has_one);
        let (saves, memory) = (Saves::read(&info), info.memory());
        Ok(Reading { server, saves, client_limit, memory, lacks_slots })
    }

    async fn ran_replicaof(&self) -> Result<bool, Error> {
        let calls: String = self.ask(&["INFO", "commandstats"]).await?;
        Ok(Info::parse(&calls).get("cmdstat_replicaof").is_some())
    }

    pub(crate) async fn master_offsets(&self) -> Result<Vec<u64>, Error> {
        self.ask(&["DFLY", "REPLICAOFFSET"]).await
    }
}

/// From the reply to `DEBUG REPLICA OFFSET`. A master refuses that.
pub(crate) fn thread_offsets(reply: Option<Value>) -> Vec<u64> {
    let offsets = reply.and_then(|reply| decode::<(String, Vec<u64>)>(reply).ok());
    offsets.map(|(_sync_id, threads)| threads).unwrap_or_default()
}
