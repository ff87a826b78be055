//! The commands of a handover: pauses, catching up, and a partial sync that is known to be exact.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::clients::FOLLOW_NAME;
use crate::info::Info;
use crate::reading::thread_offsets;
use crate::session::{DEADLINE, decode};
use crate::{ADMIN_PORT, Error, Login, Session};

/// Writes are stopped meanwhile.
pub(crate) const CATCH_UP_DEADLINE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(2);
/// Clients that reconnect at once are back within this time.
const RECONNECT: Duration = Duration::from_millis(20);
/// While they come back here, they are closed again this often, and for this long.
const CLOSE_AGAIN: Duration = Duration::from_millis(250);
const LATE_ROUTE: Duration = Duration::from_secs(1);
/// Its bits are flipped while a replica's copy is unproven, which makes it negative. It is on the
/// server, so that any operator sees it, and only Sentinel reads it.
const PRIORITY: &str = "replica_priority";

#[derive(Clone, Copy)]
pub enum Held {
    /// Keys stop expiring too.
    Writes,
    All,
}

impl Session {
    /// The server refuses if a running command takes over a second. The admin port is exempt.
    pub async fn pause(&self, held: Held, length: Duration) -> Result<(), Error> {
        let mode = match held {
            Held::Writes => "WRITE",
            Held::All => "ALL",
        };
        self.run(&["CLIENT", "PAUSE", &length.as_millis().to_string(), mode]).await
    }

    /// With a write held by `CLIENT PAUSE`, a server that is told to end saves only after the pause.
    pub async fn unpause(&self) -> Result<(), Error> {
        self.run(&["CLIENT", "UNPAUSE"]).await.or_else(Error::unless_refusal)
    }

    /// Closes the clients until none comes back. One that does has a node whose route is late, and
    /// waits here, where a shut door would give it an error.
    pub async fn send_clients_away(&self) -> Result<(), Error> {
        let (began, mut closed, mut wait) = (Instant::now(), BTreeSet::new(), RECONNECT);
        while self.close_clients(&mut closed, |client| client.is_remote()).await?
            && began.elapsed() < LATE_ROUTE
        {
            sleep(std::mem::replace(&mut wait, CLOSE_AGAIN)).await;
        }
        Ok(())
    }

    /// Waits until this replica has all that `master` has acknowledged by now, on every thread.
    /// Gives the master's offsets.
    pub async fn reach(&self, master: &Self) -> Result<Vec<u64>, Error> {
        let wait = async {
            let target = master.master_offsets().await?;
            self.await_offsets(&target).await.map(|_| target)
        };
        timeout(CATCH_UP_DEADLINE, wait).await.map_err(|_| Error::Lagging)?
    }

    /// The same, without the offsets.
    pub async fn catch_up(&self, master: &Self) -> Result<(), Error> {
        self.reach(master).await.map(drop)
    }

    async fn await_offsets(&self, target: &[u64]) -> Result<Vec<u64>, Error> {
        let mut batch = redis::pipe();
        batch.cmd("INFO").arg("replication").cmd("DEBUG").arg("REPLICA").arg("OFFSET");
        loop {
            let mut replies = self.send(DEADLINE, &batch).await?.into_iter();
            let text: String = decode(replies.next().unwrap_or_default())?;
            let (is_synced, own) =
                (Info::parse(&text).replica_offset()?.is_some(), thread_offsets(replies.next()));
            let has_all = own.iter().zip(target).all(|(own, target)| own >= target);
            if is_synced && own.len() == target.len() && has_all {
                return Ok(own);
            }
            sleep(POLL).await;
        }
    }

    /// Whether this replica is at `offsets`, or gets there within `patience`.
    pub async fn stands_at(&self, offsets: &[u64], patience: Duration) -> bool {
        matches!(timeout(patience, self.await_offsets(offsets)).await, Ok(Ok(own)) if own == offsets)
    }

    /// Follows the successor of `old`, which was promoted at `offsets`, and keeps its data. The
    /// server compares only numbers, so that is exact only if `old` has journalled nothing since.
    /// Says whether that was proven. If not, the replica stays marked for a full sync.
    pub async fn follow_successor(
        &self,
        host: &str,
        login: &Login,
        old: &Self,
        offsets: &[u64],
    ) -> Result<bool, Error> {
        let priority = self.priority().await?.ok_or(Error::Unreadable(PRIORITY))?;
        self.run(&["CLIENT", "SETNAME", FOLLOW_NAME]).await?;
        self.set(PRIORITY, &(!priority).to_string()).await?;
        self.set_login(login).await?;
        self.follow(host, ADMIN_PORT.into()).await?;
        if old.master_offsets().await? != offsets {
            return Ok(false);
        }
        self.set(PRIORITY, &priority.to_string()).await.map(|()| true)
    }

    /// For when a full sync has begun.
    pub async fn unmark(&self) -> Result<(), Error> {
        match self.priority().await {
            Ok(Some(marked @ ..0)) => self.set(PRIORITY, &(!marked).to_string()).await,
            // Old servers refuse to tell while they load, and are never marked.
            other => other.map(drop).or_else(Error::unless_refusal),
        }
    }

    async fn priority(&self) -> Result<Option<i32>, Error> {
        Ok(self.setting(PRIORITY).await?.and_then(|priority| priority.parse().ok()))
    }

    /// Waits until this master streams to so many replicas.
    pub async fn await_replicas(&self, count: usize) -> Result<(), Error> {
        loop {
            let text: String = self.ask(&["INFO", "replication"]).await?;
            match Info::parse(&text).role()? {
                dragonfly_planner::Role::Master { online } if online.len() >= count => {
                    return Ok(());
                }
                _ => sleep(POLL).await,
            }
        }
    }
}
