//! The steps of a handover that move the clients, and keep the other replicas' data.
//!
//! The pauses only spare clients an error. Each ends by itself, and no guarantee rests on one.

use std::time::Duration;

use dragonfly_api::{Failover, PodId};
use dragonfly_server::{self as server, Held, Login, Session};
use futures::channel::oneshot;
use futures::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::Actor;
use crate::instance::error::{Error, on};
use crate::instance::reconcile::environment::Environment;
use crate::instance::state::pods;

/// The successor's pause is short and renewed, so that it does not outlast an operator by much.
const SUCCESSOR_PAUSE: Duration = Duration::from_secs(1);
const RENEWAL: Duration = Duration::from_millis(250);
/// The master gets one for all the steps: keys expire again when the first of two pauses ends.
const MASTER_PAUSE: Duration = Duration::from_secs(4);
/// How often both pods are checked while the nodes apply the route.
const CHECK: Duration = Duration::from_millis(50);
/// Writes wait this long for a sibling to catch up, and this long for it to be streamed to. The
/// backlog may be too short for the writes that would pass meanwhile.
const SIBLING_CATCH_UP: Duration = Duration::from_millis(100);
const SIBLING_SYNC: Duration = Duration::from_millis(300);

/// What one step of a handover leaves for a later one.
#[derive(Default)]
pub struct Handover {
    renewal: JoinSet<()>,
    paused_master: Option<Session>,
    /// The master's, as the successor last caught up with them.
    offsets: Vec<u64>,
}

impl Handover {
    /// The successor's pause is left to run out, so that the next pass can close or serve its clients.
    pub async fn end(&mut self) {
        self.renewal.shutdown().await;
        if let Some(master) = self.paused_master.take() {
            timeout(CHECK, master.unpause()).await.ok();
        }
    }
}

impl<E: Environment> Actor<'_, E> {
    pub(super) async fn pause(&mut self, successor: &PodId, held: Held) -> Result<(), Error> {
        let session = self.session(successor)?;
        // A reader that takes no replies makes the server refuse. That must hold up no handover.
        if let Err(error) = session.pause(held, SUCCESSOR_PAUSE).await {
            error.unless_refusal().map_err(on(successor))?;
            session.disconnect().await.map_err(on(successor))?;
        }
        self.handover.renewal.shutdown().await;
        self.handover.renewal.spawn(async move {
            loop {
                sleep(RENEWAL).await;
                session.pause(held, SUCCESSOR_PAUSE).await.ok();
            }
        });
        Ok(())
    }

    pub(super) async fn move_clients(
        &mut self,
        master: &PodId,
        successor: &PodId,
    ) -> Result<(), Error> {
        let (old, new) = (self.session(master)?, self.session(successor)?);
        // It may lack the last writes, so reads wait too, but not for a webhook that holds the route.
        self.pause(successor, Held::All).await?;
        let asked =
            self.resource.spec.as_ref().ok().and_then(|spec| spec.failover.as_ref()?.delay());
        let routed = Instant::now() + asked.or(Failover::default().delay()).unwrap_or_default();
        while Instant::now() < routed {
            old.ping().await.map_err(on(master))?;
            new.ping().await.map_err(on(successor))?;
            sleep(CHECK.min(routed - Instant::now())).await;
        }
        self.check_lease()?;
        debug!(pod = master.name, "pausing");
        self.handover.paused_master = Some(old.clone());
        // If a long command makes it refuse, the fence alone stops the writes.
        let paused = old.pause(Held::Writes, MASTER_PAUSE).await;
        paused.or_else(server::Error::unless_refusal).map_err(on(master))?;
        // Before the fence too, so that a successor that lags costs the clients only a wait.
        self.catch_up(master, successor).await?;
        self.check_lease()?;
        old.send_clients_away().await.map_err(on(master))
    }

    pub(super) async fn catch_up(
        &mut self,
        master: &PodId,
        successor: &PodId,
    ) -> Result<(), Error> {
        let reached = self.session(successor)?.reach(&self.session(master)?).await;
        self.handover.offsets = reached.map_err(on(successor))?;
        Ok(())
    }

    pub(super) async fn resume(
        &mut self,
        master: &PodId,
        successor: &PodId,
        siblings: &[PodId],
    ) -> Result<(), Error> {
        let (old, new) = (self.session(master)?, self.session(successor)?);
        let offsets = &self.handover.offsets;
        let stands = async |sibling| {
            let Ok(session) = self.session(sibling) else { return None };
            let may = self.may_sync_partially(sibling) && old.threads == new.threads;
            (may && session.stands_at(offsets, SIBLING_CATCH_UP).await).then_some(sibling)
        };
        let level: Vec<_> =
            join_all(siblings.iter().map(stands)).await.into_iter().flatten().collect();
        self.check_lease()?;
        let password = new.endpoint.password().map_err(on(successor))?.unwrap_or_default();
        let mut proofs = Vec::new();
        for sibling in level {
            let ((tell, proof), old) = (oneshot::channel(), old.clone());
            let (host, offsets) =
                (new.endpoint.address.ip().to_string(), self.handover.offsets.clone());
            let (login, pod) =
                (Login { password: password.clone(), ..Login::default() }, sibling.name.clone());
            self.connections.start_following(&sibling.uid, |session| async move {
                let outcome = session.follow_successor(&host, &login, &old, &offsets).await;
                if !matches!(outcome, Ok(true)) {
                    warn!(
                        pod,
                        ?outcome,
                        "its partial sync is not proven exact, so it syncs in full"
                    );
                }
                tell.send(outcome.is_ok()).ok();
                true
            });
            proofs.push(proof);
        }
        let synced = async {
            let following = join_all(proofs).await.into_iter().filter(|it| *it == Ok(true));
            new.await_replicas(following.count()).await
        };
        timeout(SIBLING_SYNC, synced).await.ok();
        self.handover.renewal.shutdown().await;
        debug!(pod = successor.name, "resuming");
        new.unpause().await.map_err(on(successor))
    }

    fn may_sync_partially(&self, pod: &PodId) -> bool {
        // The mark of an unproven copy would be put right like any setting.
        let spec = self.resource.spec.as_ref();
        spec.is_ok_and(|spec| !spec.config.contains_key("replica_priority"))
            && self.pod(pod).is_ok_and(|pod| pods::door(pod).partial_sync)
    }
}
