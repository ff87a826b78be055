//! One connection to one process. A pass reads a report and sends its commands on the same
//! connection, which is never reopened, so no command can reach a process that has restarted since.

use std::collections::BTreeSet;
use std::time::Duration;

use redis::{FromRedisValue, Value};
use tokio::time::{Instant, sleep, timeout};

use crate::clients::{self, Client, FOLLOW_NAME};
use crate::connection::Connection;
use crate::info::{Info, Memory};
use crate::saving::{FileName, HOLD, Saves};
use crate::{CLIENT_NAME, Endpoint, Error, SHOWS_OFFSET, Version};
use dragonfly_planner::{Role, Server};

pub const DEADLINE: Duration = Duration::from_secs(2);
/// A `REPLICAOF` that finds no host takes 20 s to fail.
const FOLLOW_DEADLINE: Duration = Duration::from_secs(25);
const SAVE_DEADLINE: Duration = Duration::from_secs(3600);
/// Writes are paused meanwhile.
pub(crate) const CATCH_UP_DEADLINE: Duration = Duration::from_secs(1);
/// Before this release, `INFO` hides a replica's offset whenever its link is down.
const SHOWS_OFFSET_UNLINKED: Version = Version(1, 37, 0);
/// Before this release, a replica's own offsets are 0 until its full sync has ended.
const OFFSETS_SURVIVE_FLUSH: Version = Version(1, 35, 0);

/// The user's values for the settings that the operator holds back while a pod may not serve.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Door {
    pub max_clients: u32,
    pub partial_sync: bool,
}

pub struct Reading {
    pub server: Server,
    pub saves: Saves,
    pub client_limit: Option<u32>,
    pub memory: Option<Memory>,
    /// In cluster mode, it has been given no slots, and so refuses every key.
    pub lacks_slots: bool,
}

/// How a replica logs in to its master. Empty text means none.
#[derive(Clone, Default)]
pub struct Login {
    pub username: String,
    pub password: String,
}

impl Login {
    /// A replica sends it as an inline command. Dragonfly reads those without quoting, and Redis
    /// and Valkey with it, so a password that differs between the two is tried both ways.
    pub fn spellings(&self) -> Vec<Self> {
        let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"'\\".contains(byte);
        let mut all =
            Vec::from_iter((!self.password.contains(char::is_whitespace)).then(|| self.clone()));
        if !self.password.as_bytes().iter().all(is_plain) {
            let escaped: String =
                self.password.bytes().map(|byte| format!("\\x{byte:02x}")).collect();
            all.push(Self { password: format!("\"{escaped}\""), ..self.clone() });
        }
        all
    }
}

#[derive(Clone)]
pub struct Session {
    connection: Connection,
    pub endpoint: Endpoint,
    /// When the process started, to a second.
    pub started: Option<Instant>,
    pub version: Option<Version>,
    pub threads: Option<i32>,
    /// Where it listens for clients.
    pub port: Option<u16>,
    /// In a cluster mode, applications can be on the admin port: a replica names it to them.
    pub clustered: bool,
}

impl Session {
    pub async fn open(endpoint: &Endpoint) -> Result<Self, Error> {
        let connect = async { endpoint.log_in(endpoint.connect().await?).await };
        let stream = timeout(DEADLINE, connect).await.map_err(|_| Error::TimedOut)??;
        let session = Self {
            connection: Connection::new(stream),
            endpoint: endpoint.clone(),
            started: None,
            version: None,
            threads: None,
            port: None,
            clustered: false,
        };
        session.run(&["CLIENT", "SETNAME", CLIENT_NAME]).await?;
        let text: String = session.ask(&["INFO", "server"]).await?;
        let info = Info::parse(&text);
        let uptime = info.number("uptime_in_seconds");
        let started =
            uptime.and_then(|seconds| Instant::now().checked_sub(Duration::from_secs(seconds)));
        let (threads, port) = (info.number("thread_count"), info.number("tcp_port"));
        Ok(Self {
            started,
            threads,
            port,
            version: info.version(),
            clustered: info.is_clustered(),
            ..session
        })
    }

    async fn ask_within<T: FromRedisValue>(
        &self,
        deadline: Duration,
        words: &[&str],
    ) -> Result<T, Error> {
        let replies =
            self.send(deadline, redis::pipe().add_command(redis::Cmd::new()).arg(words)).await?;
        decode(replies.into_iter().next().unwrap_or_default())
    }

    async fn send(&self, deadline: Duration, batch: &redis::Pipeline) -> Result<Vec<Value>, Error> {
        Ok(timeout(deadline, self.connection.send(batch)).await.map_err(|_| Error::TimedOut)??)
    }

    pub(crate) async fn ask<T: FromRedisValue>(&self, words: &[&str]) -> Result<T, Error> {
        self.ask_within(DEADLINE, words).await
    }

    pub(crate) async fn run(&self, words: &[&str]) -> Result<(), Error> {
        self.ask::<Value>(words).await.map(drop)
    }

    pub(crate) async fn ask_all<T: FromRedisValue>(
        &self,
        batch: &redis::Pipeline,
    ) -> Result<T, Error> {
        decode(Value::Array(self.send(DEADLINE, batch).await?))
    }

    /// None if the server has no such setting.
    pub async fn setting(&self, name: &str) -> Result<Option<String>, Error> {
        Ok(self.ask::<Vec<String>>(&["CONFIG", "GET", name]).await?.into_iter().nth(1))
    }

    pub async fn set(&self, name: &str, value: &str) -> Result<(), Error> {
        self.run(&["CONFIG", "SET", name, value]).await
    }

    /// The digest of the client CA in the pod's files, if its script tells.
    pub async fn delivered_authority(&self) -> Result<Option<String>, Error> {
        let list: String = self.ask(&["CLIENT", "LIST"]).await?;
        let mut scripts = clients::parse(&list).filter(|client| client.is_own_script());
        Ok(scripts
            .find_map(|client| client.field("name").strip_prefix("delivered-ca="))
            .map(String::from))
    }

    fn went_round_door(&self, client: &Client) -> bool {
        self.clustered && client.is_stranger_on_admin_port()
    }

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
        // One round trip: after a crash the node is busy, and each costs a wait for the CPU.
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
        let offset = match role {
            _ if loading => None,
            Role::Master { .. } => self.master_offset().await.ok(),
            Role::Replica { linked, .. }
                if predates(if linked { SHOWS_OFFSET } else { SHOWS_OFFSET_UNLINKED }) =>
            {
                // Where the numbers cannot show a flush, the door does: it is shut for a resync.
                let provable = open || predates(OFFSETS_SURVIVE_FLUSH);
                self.hidden_offset().await?.filter(|_| provable)
            }
            Role::Replica { .. } => info.replica_offset()?,
        };
        // The list is long only on a serving master, where nothing in it matters.
        let serving = open && matches!(role, Role::Master { .. });
        let mut batch = redis::pipe();
        batch.cmd("CLIENT").arg("LIST").cmd("INFO").arg("errorstats");
        let (list, errors): (String, String) = match serving {
            true => Default::default(),
            false => match self.ask_all(&batch).await {
                Err(error) if loading && error.is_answer() => Default::default(),
                replies => replies?,
            },
        };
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
        let lacks_slots = self.clustered
            && serving
            && (self.ask::<String>(&["CLUSTER", "INFO"]).await)
                .is_ok_and(|state| state.contains("cluster_slots_assigned:0\r"));
        let (saves, memory) = (Saves::read(&info), info.memory());
        Ok(Reading { server, saves, client_limit, memory, lacks_slots })
    }

    async fn master_offset(&self) -> Result<u64, Error> {
        Ok(self.ask::<Vec<u64>>(&["DFLY", "REPLICAOFFSET"]).await?.iter().sum())
    }

    async fn hidden_offset(&self) -> Result<Option<u64>, Error> {
        let (_sync_id, shards): (String, Vec<u64>) =
            self.ask(&["DEBUG", "REPLICA", "OFFSET"]).await?;
        Ok((!shards.is_empty() && !shards.contains(&0)).then(|| shards.iter().sum()))
    }

    pub async fn open_door(&self, door: Door) -> Result<(), Error> {
        self.set("replica_partial_sync", &door.partial_sync.to_string()).await?;
        self.set("maxclients", &door.max_clients.to_string()).await
    }

    pub async fn fence(&self) -> Result<(), Error> {
        self.set("maxclients", "0").await?;
        let close_all = async {
            loop {
                let list: String = self.ask(&["CLIENT", "LIST"]).await?;
                for stranger in clients::parse(&list).filter(|client| self.went_round_door(client))
                {
                    self.run(&["CLIENT", "KILL", "ID", stranger.field("id")]).await?;
                }
                let behind_door = clients::parse(&list).filter(|client| client.is_behind_door());
                let addresses: BTreeSet<_> =
                    behind_door.map(|client| client.field("laddr")).collect();
                if addresses.is_empty() {
                    return Ok(());
                }
                for address in addresses {
                    self.run(&["CLIENT", "KILL", "LADDR", address]).await?;
                }
                sleep(Duration::from_millis(1)).await;
            }
        };
        timeout(DEADLINE, close_all).await.map_err(|_| Error::TimedOut)?
    }

    /// Closes the clients that may have come through a Service, and leaves the door open.
    pub async fn disconnect(&self) -> Result<(), Error> {
        let list: String = self.ask(&["CLIENT", "LIST"]).await?;
        let remote =
            clients::parse(&list).filter(|client| client.is_behind_door() && !client.is_local());
        for address in remote.map(|client| client.field("laddr")).collect::<BTreeSet<_>>() {
            self.run(&["CLIENT", "KILL", "LADDR", address]).await?;
        }
        Ok(())
    }

    /// Waits until this replica has all that the fenced `master` acknowledged.
    pub async fn catch_up(&self, master: &Self) -> Result<(), Error> {
        let wait = async {
            let target = master.master_offset().await?;
            loop {
                let text: String = self.ask(&["INFO", "replication"]).await?;
                if Info::parse(&text).replica_offset()?.is_some_and(|offset| offset >= target) {
                    return Ok(());
                }
                sleep(Duration::from_millis(2)).await;
            }
        };
        timeout(CATCH_UP_DEADLINE, wait).await.map_err(|_| Error::Lagging)?
    }

    /// Fails unless the process that this connection was opened to still answers.
    pub async fn ping(&self) -> Result<(), Error> {
        self.run(&["PING"]).await
    }

    pub async fn promote(&self) -> Result<(), Error> {
        self.run(&["REPLICAOF", "NO", "ONE"]).await?;
        self.set_login(&Login::default()).await
    }

    async fn set_login(&self, login: &Login) -> Result<(), Error> {
        // Old servers do not know the first, and it is rarely needed.
        let named = self.set("masteruser", &login.username).await;
        let set = self.set("masterauth", &login.password).await;
        if login.password.is_empty() && login.username.is_empty() {
            return Ok(());
        }
        set.and(if login.username.is_empty() { Ok(()) } else { named })
            .map_err(|error| error.without_words("the master's login"))
    }

    pub async fn allow_saving(&self, allowed: bool) -> Result<(), Error> {
        match self.setting("dbfilename").await?.as_deref().and_then(FileName::parse) {
            Some(name) if name.is_held == allowed => {
                let hold = if allowed { "" } else { HOLD };
                self.set("dbfilename", &format!("{}{hold}", name.own)).await
            }
            _ => Ok(()),
        }
    }

    /// On a connection of its own. A process that has restarted meanwhile is held, and refuses.
    pub async fn save(&self) -> Result<(), Error> {
        let own = Self::open(&self.endpoint).await?;
        loop {
            match own.ask_within::<Value>(SAVE_DEADLINE, &["SAVE"]).await {
                // That one began before the request.
                Err(error) if error.to_string().contains("SAVING") => sleep(DEADLINE).await,
                outcome => return outcome.map(drop),
            }
        }
    }

    /// With a write held by `CLIENT PAUSE`, a server that is told to end saves only after the pause.
    pub async fn unpause(&self) -> Result<(), Error> {
        self.run(&["CLIENT", "UNPAUSE"]).await.or_else(|error| error.into_refusal().map(drop))
    }

    /// `keeps_snapshots` has its saves held, since a full sync may be cut short.
    pub async fn prepare_to_follow(
        &self,
        login: &Login,
        keeps_snapshots: bool,
    ) -> Result<(), Error> {
        self.run(&["CLIENT", "SETNAME", FOLLOW_NAME]).await?;
        self.fence().await?;
        if keeps_snapshots {
            self.allow_saving(false).await?;
        }
        self.set_login(login).await?;
        // A sibling that is ahead of the new master would get a partial sync, and diverge silently.
        self.set("replica_partial_sync", "false").await?;
        // Demoting a master empties the replicas that are still attached to it.
        let list: String = self.ask(&["CLIENT", "LIST"]).await?;
        for replica in clients::parse(&list).filter(|client| client.is_replica()) {
            self.run(&["CLIENT", "KILL", "ID", replica.field("id")]).await?;
        }
        Ok(())
    }

    pub async fn follow(&self, host: &str, port: i32) -> Result<(), Error> {
        let words = ["REPLICAOF", host, &port.to_string()];
        let outcome = self.ask_within::<Value>(FOLLOW_DEADLINE, &words).await;
        if !matches!(outcome, Err(Error::TimedOut)) {
            self.run(&["CLIENT", "SETNAME", CLIENT_NAME]).await?;
        }
        outcome.map(drop)
    }

    /// An empty `cron` stops the scheduled snapshots.
    pub async fn schedule(&self, cron: &str) -> Result<(), Error> {
        self.set("snapshot_cron", cron).await
    }
}

fn decode<T: FromRedisValue>(reply: Value) -> Result<T, Error> {
    Ok(T::from_redis_value(reply.extract_error()?).map_err(redis::RedisError::from)?)
}
