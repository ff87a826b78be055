//! Has one pod load a backup, beside the passes.

use dragonfly_api::job::check_keys;
use dragonfly_api::{PodId, Record};
use dragonfly_planner::{Load, Order};
use dragonfly_server::{self as server, Session};
use tracing::warn;

use super::Actor;
use crate::instance::error::Error;
use crate::instance::reconcile::background::Background;
use crate::instance::reconcile::environment::Environment;
use crate::instance::state::snapshot_location;

/// A server that ends in each of this many loads is taken to be ended by them.
const ATTEMPTS: u32 = 3;

#[derive(Default)]
pub struct RestoreLoad {
    /// Of the restore.
    uid: String,
    attempts: u32,
    running: Option<Background<Load>>,
    outcome: Load,
}

impl RestoreLoad {
    /// To be called before the servers are asked, so that their reports show what has finished.
    pub fn collect(&mut self) {
        if let Some(outcome) = Background::collect(&mut self.running) {
            self.outcome = outcome;
        }
    }

    pub fn progress(&self, record: &Record) -> Load {
        match &record.restore {
            Some(restore) if restore.uid != self.uid => Load::Due,
            _ if self.running.is_some() => Load::Pending,
            _ => self.outcome.clone(),
        }
    }
}

impl<E: Environment> Actor<'_, E> {
    pub(super) fn start_load(&mut self, pod: &PodId) -> Result<(), Error> {
        let changed = || Error::Changed(pod.name.clone());
        let order = self.seen.restore.order.clone().ok_or_else(changed)?;
        let (dir, _) = snapshot_location::folder(self.pod(pod)?).ok_or_else(changed)?;
        let maxmemory = self.loading_maxmemory(pod);
        let session = self.connections.take_session(&pod.uid).ok_or_else(changed)?;
        if self.load.uid != order.uid {
            *self.load = RestoreLoad { uid: order.uid.clone(), ..RestoreLoad::default() };
        }
        self.load.attempts += 1;
        if self.load.attempts > ATTEMPTS {
            let why = "its server ended each time; look at its log, and at its memory limit";
            self.load.outcome = Load::Failed(why.into());
            return Ok(());
        }
        let work = async move {
            let loaded = load(&session, &dir, &order, maxmemory).await;
            loaded.or_else(|error| error.into_refusal().map(Load::Failed)).unwrap_or_else(|error| {
                warn!(%error, "a load was cut short");
                Load::Due
            })
        };
        self.load.running = Some(Background::start(self.connections.wake(), work));
        Ok(())
    }
}

async fn load(
    session: &Session,
    dir: &str,
    order: &Order,
    maxmemory: Option<u64>,
) -> Result<Load, server::Error> {
    session.fence().await?;
    session.allow_saving(false).await?;
    // A replica would flush, refuse, and stay linked as if it had the data.
    session.promote().await?;
    if let Some(bytes) = maxmemory {
        session.set("maxmemory", &bytes.to_string()).await?;
    }
    let server = session.load(&format!("{dir}/{}", order.file)).await?;
    if let Err(why) = check_keys(&order.keys, server.keys) {
        return Ok(Load::Failed(why));
    }
    // Or a crash would bring back what the volume had before, or nothing.
    if server.may_save.is_some() {
        session.allow_saving(true).await?;
        session.save().await?;
        session.allow_saving(false).await?;
    }
    Ok(Load::Done(server.replid))
}
