//! Points a pod at its master, beside the passes.

use std::sync::Arc;
use std::time::Duration;

use dragonfly_api::{PodId, ReplicaOf};
use dragonfly_planner::Storage;
use dragonfly_server::{self as server, ADMIN_PORT, Login, Session};
use tokio::time::sleep;
use tracing::warn;

use super::Actor;
use crate::instance::error::Error;
use crate::instance::reconcile::environment::Environment;
use crate::instance::state::{pods, sizing};
use crate::instance::status::events;

const FOLLOW_RETRY: Duration = Duration::from_millis(500);
const OUTSIDE_RETRY: Duration = Duration::from_secs(3);

impl<E: Environment> Actor<'_, E> {
    /// With no `master`, the replica follows the outside one.
    pub fn start_following(
        &mut self,
        replica: &PodId,
        master: Option<&PodId>,
    ) -> Result<(), Error> {
        self.check_lease()?;
        let outside = self.resource.spec.as_ref().ok().and_then(|spec| spec.replica_of.clone());
        let (source, name) = match (master, outside) {
            (Some(master), _) => {
                let ip = pods::ip(self.pod(master)?)
                    .ok_or_else(|| Error::Changed(master.name.clone()))?;
                let own = ReplicaOf {
                    host: ip.to_string(),
                    port: ADMIN_PORT.into(),
                    username: None,
                    password_from_secret: None,
                    tls: false,
                };
                (own, master.name.clone())
            }
            (None, Some(outside)) => (outside.clone(), outside.address()),
            (None, None) => return Ok(()),
        };
        let own = master
            .and_then(|master| self.connections.get(&master.uid))
            .map(|master| master.endpoint.password());
        let following = Following {
            maxmemory: self.loading_maxmemory(replica),
            master: master.map(|pod| self.session(pod)).transpose()?,
            password: own
                .transpose()
                .map_err(|error| Error::Server(name.clone(), error))?
                .flatten(),
            source,
            keeps_snapshots: self
                .seen
                .member(replica)
                .is_some_and(|member| member.storage != Storage::None),
        };
        let (environment, event, pod) =
            (Arc::clone(self.environment), events::following(replica, &name), replica.name.clone());
        let retry = if master.is_some() { FOLLOW_RETRY } else { OUTSIDE_RETRY };
        self.connections.start_following(&replica.uid, |session| async move {
            let outcome = following.run(&*environment, &pod, session).await;
            match &outcome {
                Ok(()) => environment.publish(event),
                Err(error) => {
                    warn!(%error, "REPLICAOF failed");
                    sleep(retry).await;
                }
            }
            outcome.is_ok()
        });
        Ok(())
    }

    pub(super) fn loading_maxmemory(&self, pod: &PodId) -> Option<u64> {
        let now = self.connections.get(&pod.uid)?.details.memory?.max;
        sizing::loading_maxmemory(self.resource.spec.as_ref().ok()?, self.state.pod(&pod.uid)?, now)
    }
}

/// A resync, which may outlast many passes.
struct Following {
    source: ReplicaOf,
    /// To an own master, as the pass saw it.
    master: Option<Session>,
    /// That of an own master's admin port.
    password: Option<String>,
    keeps_snapshots: bool,
    /// For the full sync, which fails if the master uses more than the replica's.
    maxmemory: Option<u64>,
}

impl Following {
    async fn run(
        self,
        environment: &impl Environment,
        pod: &str,
        session: Session,
    ) -> Result<(), Error> {
        let Self { source, master, password, keeps_snapshots, maxmemory } = self;
        let password = match &source.password_from_secret {
            Some(selector) => environment.secret(selector).await?,
            None => password,
        };
        let login = Login {
            username: source.username.unwrap_or_default(),
            password: password.unwrap_or_default(),
        };
        let failed = |error| Error::Server(pod.into(), error);
        let mut outcome = Ok(());
        for login in login.spellings() {
            session.prepare_to_follow(&login, keeps_snapshots).await.map_err(failed)?;
            if let Some(bytes) = maxmemory {
                session.set("maxmemory", &bytes.to_string()).await.map_err(failed)?;
            }
            // One that has restarted has the same address, and would hand on its emptiness.
            if let Some(master) = &master {
                master.ping().await.map_err(|error| Error::Server(source.host.clone(), error))?;
            }
            environment.is_leading().then_some(()).ok_or(Error::NotLeading)?;
            outcome = session.follow(&source.host, source.port).await;
            if !outcome.as_ref().is_err_and(server::Error::is_answer) {
                break;
            }
        }
        outcome.map_err(failed)?;
        session.unmark().await.map_err(failed)
    }
}
