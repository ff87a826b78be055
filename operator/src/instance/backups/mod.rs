//! Runs an instance's backups and restores. The servers never talk to the bucket: a Job moves the
//! files between it and a pod's volume. Each phase is in the status before it begins and is safe to
//! repeat, so another operator can go on from there.

mod backup;
mod job;
mod orphans;
mod progress;
mod restore;
mod schedule;
mod sharded;

use std::sync::Arc;
use std::time::Duration;

use dragonfly_api::job::Failure;
use dragonfly_api::{DragonflyBackup, DragonflyRestore, DragonflySpec};
use dragonfly_planner::Place;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::state::runs::{Run, purpose};
use super::state::{Context, KubeState, Stored, pods, snapshot_location};
use crate::k8s::Key;
use crate::k8s::request::{self, APPLY};
use crate::k8s::retry::Retry;
pub use orphans::fail_orphans;
use progress::Progress;

/// How long a backup or a restore waits for its instance. Any later, nobody would expect it to run.
const PATIENCE: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_secs(2);

pub struct Backups<'a> {
    pub context: &'a Context,
    pub key: &'a Key,
    /// Of the `Dragonfly`, or the cluster.
    pub uid: &'a str,
    /// Told whenever one of the instance's objects changes.
    pub changes: &'a watch::Sender<()>,
    pub is_cluster: bool,
}

#[derive(Debug, thiserror::Error)]
enum Stop {
    /// For good.
    #[error(transparent)]
    Failed(#[from] Failure),
    /// It goes on from its status.
    #[error(transparent)]
    Api(#[from] request::Error),
}

/// The phases of one kind.
trait Work: Run {
    /// Gives the message for its completion.
    fn advance(
        backups: &Backups,
        run: &mut Progress<Self>,
    ) -> impl Future<Output = Result<String, Stop>> + Send;
    /// The same for a cluster, whose shards each do a part.
    fn advance_shards(
        backups: &Backups,
        run: &mut Progress<Self>,
    ) -> impl Future<Output = Result<String, Stop>> + Send;
    fn clean(
        backups: &Backups,
        run: &mut Progress<Self>,
    ) -> impl Future<Output = Result<(), Stop>> + Send;
}

impl Backups<'_> {
    /// Never returns. No kind waits for another: a restore needs a backup, and is more urgent than a test.
    pub async fn run(&self) {
        fn is_bootstrap(restore: &DragonflyRestore) -> bool {
            restore.purpose() == Some(purpose::BOOTSTRAP)
        }
        tokio::join!(
            self.take_in_turn::<DragonflyBackup>(|_| true),
            self.take_in_turn::<DragonflyRestore>(|it| it.spec.test),
            self.take_in_turn::<DragonflyRestore>(|it| !it.spec.test && is_bootstrap(it)),
            self.take_in_turn::<DragonflyRestore>(|it| !it.spec.test && !is_bootstrap(it)),
            self.keep_schedules(),
        );
    }

    async fn take_in_turn<K: Work>(&self, is_of_kind: fn(&K) -> bool) {
        let mut retry = Retry::new(Duration::from_millis(100), Duration::from_secs(10));
        let (cache, mut changes) = (K::cache(self.context), self.changes.subscribe());
        loop {
            let is_due =
                |run: &Arc<K>| run.is_open() && is_of_kind(run) && self.subject().is_some();
            let open = cache.of(self.key).into_iter().filter(is_due);
            let next = open
                .min_by_key(|run| (run.status().instance_uid.is_none(), run.creation_timestamp()));
            let Some(run) = next else {
                changes.changed().await.ok();
                continue;
            };
            let deleted = async {
                while cache.get(self.key, &run.name_any()).is_some_and(|it| it.uid() == run.uid()) {
                    changes.changed().await.ok();
                }
            };
            // On the heap, so that an instance with no backups does not hold the room.
            let outcome = tokio::select! {
                outcome = Box::pin(self.carry_out::<K>(run.name_any())) => outcome,
                () = deleted => Ok(()),
            };
            match outcome {
                Ok(()) => retry.reset(),
                Err(error) if error.is_stale_view() => {}
                Err(error) => {
                    warn!(%error, name = run.name_any(), "cannot go on with a {}; trying on", K::kind(&()))
                }
            }
            sleep(retry.next_delay()).await;
        }
    }

    async fn carry_out<K: Work>(&self, name: String) -> Result<(), request::Error> {
        let object: K = APPLY.read(self.context.api(self.key).get(&name)).await?;
        let mut run = Progress::new(self.context, self.key, object);
        if !run.status.is_finished() && !run.close_if_copy().await? {
            let outcome = match run.status.instance_uid.get_or_insert(self.uid.into()) == self.uid {
                true if self.is_cluster => K::advance_shards(self, &mut run).await,
                true => K::advance(self, &mut run).await,
                false => Err(instance_gone().into()),
            };
            run.finish(failure_of(outcome)?).await?;
        }
        if run.status.cleanup_due {
            let cleaned = match self.is_cluster {
                true => self.remove_parts(&run.object).await,
                false => K::clean(self, &mut run).await,
            };
            run.note_cleanup(failure_of(cleaned)?.err()).await?;
        }
        Ok(())
    }

    /// Until `look` finds what it needs, or gives up. What it is waiting for goes in the status.
    async fn wait_until<K: Run, T>(
        &self,
        run: &mut Progress<'_, K>,
        look: impl Fn(&KubeState, &DragonflySpec) -> Result<Result<T, String>, Failure>,
    ) -> Result<T, Stop> {
        let (began, mut changes) = (tokio::time::Instant::now(), self.changes.subscribe());
        loop {
            let state = self.state()?;
            let awaited = match &state.resource.spec {
                Err(problem) => format!("a spec that can be read: {problem}"),
                Ok(spec) if spec.paused => "spec.paused to be unset".into(),
                Ok(spec) => match look(&state, spec)? {
                    Ok(found) => return Ok(found),
                    Err(awaited) => awaited,
                },
            };
            if began.elapsed() > PATIENCE {
                let message =
                    format!("It waited for 10 minutes for {awaited}. Ask again once that is so.");
                return Err(Failure::new("TimedOut", message).into());
            }
            run.note(format!("Waiting for {awaited}.")).await?;
            timeout(POLL, changes.changed()).await.ok();
        }
    }

    /// The instance or the cluster. If one of each has the name, the runs are the instance's.
    fn subject(&self) -> Option<Arc<Stored>> {
        let Self { context, key, .. } = self;
        match (self.is_cluster, context.instances.get(key, &key.name)) {
            (true, None) => Some(context.clusters.get(key, &key.name)?.as_instance().into()),
            (true, Some(_)) => None,
            (false, instance) => instance,
        }
    }

    fn state(&self) -> Result<KubeState, Failure> {
        self.context.cached(self.key).ok_or_else(instance_gone)
    }
}

fn failure_of<T>(outcome: Result<T, Stop>) -> Result<Result<T, Failure>, request::Error> {
    match outcome {
        Ok(done) => Ok(Ok(done)),
        Err(Stop::Failed(failure)) => Ok(Err(failure)),
        Err(Stop::Api(error)) => Err(error),
    }
}

fn instance_gone() -> Failure {
    Failure::new(
        "NoInstance",
        "spec.instance: there is no such Dragonfly or DragonflyCluster in this namespace, or it was deleted meanwhile.",
    )
}

/// The pods that have a volume of their own and all of the data, with whether each is a replica.
fn synced_pods(state: &KubeState) -> impl DoubleEndedIterator<Item = (&Pod, bool)> {
    state.pods.iter().filter_map(|(_, pod)| {
        let known = state.resource.status.pods.iter().find(|known| known.name == pod.name_any())?;
        let is_fit = known.sync == "Synced" && has_own_volume(pod);
        is_fit.then(|| (&**pod, known.role.as_deref() == Some("replica")))
    })
}

fn has_own_volume(pod: &Pod) -> bool {
    !pods::is_terminating(pod) && snapshot_location::place(pod) == Some(Place::OwnClaim)
}

/// The files pass through a pod's volume, which a Job must be able to mount too.
fn check_volume(spec: &DragonflySpec) -> Result<(), Failure> {
    let claim = spec.snapshot.as_ref().and_then(|it| it.persistent_volume_claim_spec.as_ref());
    let is_exclusive = |mode: &String| mode == "ReadWriteOncePod";
    let is_usable =
        claim.is_some_and(|claim| !claim.access_modes.iter().flatten().any(is_exclusive));
    let cure = "The files pass through a pod's volume, which a Job mounts too. Set spec.snapshot.persistentVolumeClaimSpec, with the access mode ReadWriteOnce.";
    is_usable.then_some(()).ok_or_else(|| Failure::new("NoVolume", cure))
}
