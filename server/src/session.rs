//! One connection to one process. A pass reads a report and sends its commands on the same
//! connection, which is never reopened, so no command can reach a process that has restarted since.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use redis::{FromRedisValue, Value};
use tokio::time::{Instant, sleep, timeout};

use crate::clients::{self, Client, FOLLOW_NAME};
use crate::connection::Connection;
use crate::info::Info;
use crate::saving::{FileName, HOLD};
use crate::{CLIENT_NAME, Endpoint, Error, Version};

pub const DEADLINE: Duration = Duration::from_secs(2);
/// A `REPLICAOF` that finds no host takes 20 s to fail.
const FOLLOW_DEADLINE: Duration = Duration::from_secs(25);
pub(crate) const SAVE_DEADLINE: Duration = Duration::from_secs(3600);

/// The user's values for the settings that the operator holds back while a pod may not serve.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Door {
    pub max_clients: u32,
    pub partial_sync: bool,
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
    /// As the last reading had it.
    pub(crate) was_replica: Arc<AtomicBool>,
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
            was_replica: Arc::default(),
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

    pub(crate) async fn ask_within<T: FromRedisValue>(
        &self,
        deadline: Duration,
        words: &[&str],
    ) -> Result<T, Error> {
        let replies =
            self.send(deadline, redis::pipe().add_command(redis::Cmd::new()).arg(words)).await?;
        decode(replies.into_iter().next().unwrap_or_default())
    }

    pub(crate) async fn send(
        &self,
        deadline: Duration,
        batch: &redis::Pipeline,
    ) -> Result<Vec<Value>, Error> {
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

    pub(crate) fn went_round_door(&self, client: &Client) -> bool {
        self.clustered && client.is_stranger_on_admin_port()
    }

    pub async fn open_door(&self, door: Door) -> Result<(), Error> {
        self.set("replica_partial_sync", &door.partial_sync.to_string()).await?;
        self.set("maxclients", &door.max_clients.to_string()).await
    }

    pub async fn fence(&self) -> Result<(), Error> {
        self.set("maxclients", "0").await?;
        // A client whose command is held by a pause stays in the list, although it is closed.
        let mut closed = BTreeSet::new();
        let close_all = async {
            while self.close_clients(&mut closed, |_| true).await? {
                sleep(Duration::from_millis(1)).await;
            }
            Ok(())
        };
        timeout(DEADLINE, close_all).await.map_err(|_| Error::TimedOut)?
    }

    /// Says whether it found any client that is `wanted`, and whose id is not yet in `closed`.
    pub(crate) async fn close_clients(
        &self,
        closed: &mut BTreeSet<String>,
        wanted: impl Fn(&Client) -> bool,
    ) -> Result<bool, Error> {
        let list: String = self.ask(&["CLIENT", "LIST"]).await?;
        let mut filters = BTreeSet::new();
        for client in clients::parse(&list).filter(wanted) {
            let filter = match client.is_behind_door() {
                true => ["LADDR", client.field("laddr")],
                false if self.went_round_door(&client) => ["ID", client.field("id")],
                false => continue,
            };
            filters.extend(closed.insert(client.field("id").into()).then_some(filter));
        }
        for [by, value] in &filters {
            self.run(&["CLIENT", "KILL", by, value]).await?;
        }
        Ok(!filters.is_empty())
    }

    /// Closes the clients that may have come through a Service, and leaves the door open.
    pub async fn disconnect(&self) -> Result<(), Error> {
        self.close_clients(&mut BTreeSet::new(), |client| client.is_remote()).await.map(drop)
    }

    /// Closes every other operator's sessions. Heartbeats change nothing, and stay.
    pub async fn close_other_sessions(&self) -> Result<(), Error> {
        self.close_others(|client| client.is_session()).await
    }

    pub(crate) async fn close_others(&self, wanted: impl Fn(&Client) -> bool) -> Result<(), Error> {
        let (own, list): (u64, String) =
            self.ask_all(redis::pipe().cmd("CLIENT").arg("ID").cmd("CLIENT").arg("LIST")).await?;
        let sessions = clients::parse(&list).filter(wanted);
        for id in sessions.map(|client| client.field("id")).filter(|id| *id != own.to_string()) {
            self.run(&["CLIENT", "KILL", "ID", id]).await?;
        }
        Ok(())
    }

    /// Fails unless the process that this connection was opened to still answers.
    pub async fn ping(&self) -> Result<(), Error> {
        self.run(&["PING"]).await
    }

    pub async fn promote(&self) -> Result<(), Error> {
        self.run(&["REPLICAOF", "NO", "ONE"]).await?;
        self.set_login(&Login::default()).await
    }

    pub(crate) async fn set_login(&self, login: &Login) -> Result<(), Error> {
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
        Self::open(&self.endpoint).await?.save_in_turn(&["SAVE"]).await
    }

    pub(crate) async fn save_in_turn(&self, words: &[&str]) -> Result<(), Error> {
        loop {
            match self.ask_within::<Value>(SAVE_DEADLINE, words).await {
                // That one began before the request.
                Err(error) if error.to_string().contains("SAVING") => sleep(DEADLINE).await,
                outcome => return outcome.map(drop),
            }
        }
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

pub(crate) fn decode<T: FromRedisValue>(reply: Value) -> Result<T, Error> {
    Ok(T::from_redis_value(reply.extract_error()?).map_err(redis::RedisError::from)?)
}
