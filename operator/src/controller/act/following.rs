//! Points a pod at its master, beside the passes.

use std::sync::Arc;
use std::time::Duration;

use dragonfly_api::{PodId, ReplicaOf};
use tokio::time::sleep;
use tracing::{Instrument, warn};

use super::{Actor, Error};
use crate::controller::notice::Notice;
use crate::controller::{Context, Key, lookup, pods};
use crate::election::Storage;
use crate::server::{self, ADMIN_PORT, Login, Session};

const FOLLOW_RETRY: Duration = Duration::from_millis(500);
const OUTSIDE_RETRY: Duration = Duration::from_secs(3);

impl Actor<'_> {
    /// With no `master`, the replica follows the outside one.
    pub(super) fn start_following(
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
                };
                (own, master.name.clone())
            }
            (None, Some(outside)) => (outside.clone(), outside.address()),
            (None, None) => return Ok(()),
        };
        let own = master
            .and_then(|master| self.peers.get(&master.uid))
            .map(|master| master.endpoint.password());
        let following = Following {
            master: master.map(|pod| self.session(pod)).transpose()?,
            password: own
                .transpose()
                .map_err(|error| Error::Server(name.clone(), error))?
                .flatten(),
            context: self.context.clone(),
            key: self.key.clone(),
            source,
            keeps_snapshots: self
                .seen
                .member(replica)
                .is_some_and(|member| member.storage != Storage::None),
        };
        let (events, notice, pod) =
            (self.events.clone(), Notice::following(replica, &name), replica.name.clone());
        let retry = if master.is_some() { FOLLOW_RETRY } else { OUTSIDE_RETRY };
        self.peers.start_following(&replica.uid, |session| {
            async move {
                let outcome = following.run(&pod, session).await;
                match &outcome {
                    Ok(()) => events.publish(notice),
                    Err(error) => {
                        warn!(%error, "REPLICAOF failed");
                        sleep(retry).await;
                    }
                }
                outcome.is_ok()
            }
            .in_current_span()
        });
        Ok(())
    }
}

/// A resync, which may outlast many passes.
struct Following {
    context: Arc<Context>,
    key: Key,
    source: ReplicaOf,
    /// To an own master, as the pass saw it.
    master: Option<Session>,
    /// That of an own master's admin port.
    password: Option<String>,
    keeps_snapshots: bool,
}

impl Following {
    async fn run(self, pod: &str, session: Session) -> Result<(), Error> {
        let Self { context, key, source, master, password, keeps_snapshots } = self;
        let password = match &source.password_from_secret {
            Some(selector) => lookup::secret(&context, &key, &selector.name)
                .await?
                .and_then(|secret| secret.text(&selector.key)),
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
            // One that has restarted has the same address, and would hand on its emptiness.
            if let Some(master) = &master {
                master.ping().await.map_err(|error| Error::Server(source.host.clone(), error))?;
            }
            context.leadership.is_held().then_some(()).ok_or(Error::NotLeading)?;
            outcome = session.follow(&source.host, source.port).await;
            if !outcome.as_ref().is_err_and(server::Error::is_answer) {
                break;
            }
        }
        outcome.map_err(failed)
    }
}
