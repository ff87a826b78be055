//! One restore: a Job puts the files on a pod's volume, the present data is backed up, and then the
//! passes have that pod load them. A test ends with its Job.

use dragonfly_api::job::{Action, Download, Failure, RESTORE_PREFIX, Selection};
use dragonfly_api::{
    BackupStorage, DragonflyBackup, DragonflyBackupSpec, DragonflyRestore, DragonflyRestoreSpec,
    DragonflySpec, Phase, RunStatus, condition, given,
};
use kube::ResourceExt;

use super::progress::Progress;
use super::sharded::called_off;
use super::{Backups, PATIENCE, POLL, Stop, Work, check_volume, has_own_volume, synced_pods};
use crate::instance::state::runs::{Run, purpose};
use crate::instance::state::{KubeState, sizing};

type Restore<'a> = Progress<'a, DragonflyRestore>;

impl Work for DragonflyRestore {
    async fn advance(backups: &Backups<'_>, run: &mut Restore<'_>) -> Result<String, Stop> {
        let (asked, kind) = (run.object.spec.clone(), Kind::of(&run.object));
        if run.phase() == Phase::Pending {
            let (storage, _) = backups
                .wait_until(run, |state, spec| {
                    kind.check(state, spec).and_then(|()| backups.source(&asked, spec))
                })
                .await?;
            backups.check_secrets(&storage).await?;
            run.status.storage = Some(storage);
            let pod = backups
                .wait_until(run, |state, spec| kind.check(state, spec).map(|()| kind.pod(state)))
                .await?;
            (run.status.pod, run.status.cleanup_due) = (Some(pod), kind != Kind::Test);
            let message = match kind {
                Kind::Test => "A pod of its own is fetching the backup, and loading it.".into(),
                _ => {
                    format!("Fetching the files to the volume of {}, and checking them.", run.pod())
                }
            };
            run.enter(Phase::Downloading, message).await?;
        }
        if run.phase() == Phase::Downloading {
            let (_, selection) =
                backups.wait_until(run, |_, spec| backups.source(&asked, spec)).await?;
            let allow_fewer_keys = asked.from.iter().any(|from| from.allows_fewer_keys());
            let (whole, own) =
                (backups.whole(&run.object)?, backups.shard_of().map(|it| it.number));
            let shard = whole.as_ref().map(|whole| whole.number).or(own);
            let slots = match own.filter(|_| kind == Kind::InPlace) {
                Some(_) => backups.cluster()?.still_slots().map(Vec::from).ok_or_else(|| {
                    Failure::new("SlotsMoved", "Slots are moving. Ask again once they have.")
                })?,
                None => Vec::new(),
            };
            let maxmemory = backups.maxmemory(&run.pod());
            let download = Download { selection, maxmemory, allow_fewer_keys, shard, slots };
            let action = if kind == Kind::Test {
                Action::Test(download)
            } else {
                Action::Download(download)
            };
            run.status.backup = backups.run_job(run, RESTORE_PREFIX, action).await?.backup;
            if kind == Kind::InPlace && whole.is_some() {
                run.note("Waiting for the other shards.".into()).await?;
                let is_time = |whole: &RunStatus| whole.phase == Some(Phase::Loading);
                let whole =
                    backups.await_whole(&run.object, |it| is_time(it) || it.is_finished()).await?;
                is_time(&whole).then_some(()).ok_or_else(called_off)?;
            }
        }
        let id = run.status.backup.as_ref().map(|backup| backup.id.clone()).unwrap_or_default();
        if kind == Kind::Test {
            return Ok(format!("{id} was fetched, checked and loaded."));
        }
        if kind == Kind::InPlace && !asked.skip_safety_backup && run.phase() != Phase::Loading {
            backups.back_up_first(run).await?;
        }
        backups.await_load(run, kind, &id).await?;
        Ok(loaded_message(&run.status, "instance"))
    }

    async fn advance_shards(backups: &Backups<'_>, run: &mut Restore<'_>) -> Result<String, Stop> {
        backups.restore_shards(run).await
    }

    async fn clean(backups: &Backups<'_>, run: &mut Restore<'_>) -> Result<(), Stop> {
        backups.run_job(run, RESTORE_PREFIX, Action::Clean(None)).await.map(drop)
    }
}

pub(super) fn loaded_message(status: &RunStatus, subject: &str) -> String {
    let id = status.backup.as_ref().map_or("", |backup| &backup.id);
    let safety = status.safety_backup.as_ref();
    let undo = safety.map(|name| format!(" The data from before is in the backup {name}."));
    format!("The {subject} has the data of {id}.{}", undo.unwrap_or_default())
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    InPlace,
    Bootstrap,
    Test,
}

impl Kind {
    fn of(restore: &DragonflyRestore) -> Self {
        match restore.purpose() {
            _ if restore.spec.test => Self::Test,
            Some(purpose::BOOTSTRAP) => Self::Bootstrap,
            _ => Self::InPlace,
        }
    }

    fn check(self, state: &KubeState, spec: &DragonflySpec) -> Result<(), Failure> {
        match self {
            Self::Test => Ok(()),
            Self::Bootstrap if state.resource.status.has_served() => Err(Failure::new(
                "HasServed",
                "The instance has served, so spec.bootstrap is ignored.",
            )),
            _ if spec.replica_of.is_some() => Err(Failure::new(
                "Standby",
                "A standby has its master's data. Remove spec.replicaOf, and ask again.",
            )),
            _ => check_volume(spec),
        }
    }

    /// The one that is to load, or for a test to be taken after. Otherwise, what is awaited.
    fn pod(self, state: &KubeState) -> Result<String, String> {
        let mut all = state.pods.iter().map(|(_, pod)| &**pod);
        let serves = state.resource.status.holds(condition::AVAILABLE);
        let (pod, awaited) = match self {
            Self::Test => (all.next(), "a pod of the instance"),
            // One that is about to change has the wrong memory limit.
            Self::Bootstrap => (
                all.next().filter(|pod| {
                    has_own_volume(pod) && !state.is_outdated(pod) && !state.can_resize(pod)
                }),
                "the first pod to be up to date",
            ),
            // The last, since a backup takes the first.
            Self::InPlace => (
                synced_pods(state)
                    .rfind(|(_, is_replica)| *is_replica && serves)
                    .map(|(pod, _)| pod),
                "a master that serves, and a synced replica with a volume of its own",
            ),
        };
        pod.map(ResourceExt::name_any).ok_or(awaited.into())
    }
}

impl Backups<'_> {
    /// Where the files are, or else what is awaited.
    fn source(
        &self,
        asked: &DragonflyRestoreSpec,
        spec: &DragonflySpec,
    ) -> Result<Result<(BackupStorage, Selection), String>, Failure> {
        let own = spec.backup.as_ref().map(|backup| backup.storage.clone());
        if own.is_none() && !asked.test && !asked.skip_safety_backup {
            let cure = "The present data cannot be backed up first. Set the instance's spec.backup.storage, or skipSafetyBackup.";
            return Err(Failure::new("NoStorage", cure));
        }
        let from = asked.from.clone().unwrap_or_default();
        let is_shard = spec.shard_of.is_some();
        if let Some(file) = from.rdb {
            if is_shard {
                return Err(Failure::other_kind(true));
            }
            return Ok(Ok((file, Selection::Rdb)));
        }
        let choice = from.backup.unwrap_or_default();
        let Some(name) = given(&choice.name) else {
            let cure = "It names no bucket. Set the backup's storage, or the instance's spec.backup.storage.";
            let storage =
                choice.storage.clone().or(own).ok_or_else(|| Failure::new("NoStorage", cure))?;
            let instance = format!("{}/{}", self.key.namespace, self.owner_key().name);
            return Ok(Ok((storage, Selection::Newest(choice.into(), instance))));
        };
        let near = self
            .context
            .backups
            .keys()
            .into_iter()
            .filter(|key| key.namespace == self.key.namespace);
        let found = near.filter_map(|key| self.context.backups.get(&key, name)).next();
        let missing = |why: &str| {
            Failure::new(
                "BackupNotFound",
                format!("The DragonflyBackup {name:?} {why}; name another."),
            )
        };
        let status =
            found.ok_or_else(|| missing("does not exist in this namespace"))?.status().clone();
        match (status.phase, status.is_finished(), status.storage.zip(status.backup)) {
            (.., Some((_, backup))) if backup.shards.is_some() != is_shard => {
                Err(Failure::other_kind(is_shard))
            }
            (Some(Phase::Complete), _, Some((storage, backup))) => {
                Ok(Ok((storage, Selection::Folder(backup.folder))))
            }
            (_, true, _) => Err(missing("has failed or expired")),
            _ => Ok(Err(format!("the backup {name} to be complete"))),
        }
    }

    /// The most that the pod can load, if that is known.
    pub(super) fn maxmemory(&self, name: &str) -> Option<i64> {
        let instance = self.context.instances.get(self.key, &self.key.name)?;
        let (spec, pod) = (instance.spec.as_ref().ok()?, self.context.pods.get(self.key, name)?);
        let now = instance.status.pods.iter().find(|known| known.name == name)?.maxmemory?;
        let raised = sizing::loading_maxmemory(spec, &pod, now.unsigned_abs());
        raised.map_or(Some(now), |bytes| bytes.try_into().ok())
    }

    pub(super) async fn back_up_first(&self, run: &mut Restore<'_>) -> Result<(), Stop> {
        let key = self.owner_key();
        let name = format!("{}-safety-{}", key.name, run.object.tag());
        run.status.safety_backup = Some(name.clone());
        run.enter(Phase::SafetyBackup, format!("Backing the present data up first, as {name}."))
            .await?;
        let spec = DragonflyBackupSpec { instance: key.name.clone() };
        let mut changes = self.changes.subscribe();
        loop {
            match self.context.backups.get(&key, &name).map(|backup| backup.status().clone()) {
                None => {
                    self.create(DragonflyBackup::new(&name, spec.clone()), purpose::SAFETY).await?
                }
                Some(status) if status.phase == Some(Phase::Complete) => return Ok(()),
                Some(status) if status.is_finished() => {
                    let message = format!(
                        "The data is as it was, since the safety backup failed: {}",
                        status.message()
                    );
                    return Err(Failure::new("SafetyBackupFailed", message).into());
                }
                Some(_) => {}
            }
            tokio::time::timeout(POLL, changes.changed()).await.ok();
        }
    }

    /// The phase `Loading` is the passes' order to begin, and the record has their answer.
    async fn await_load(&self, run: &mut Restore<'_>, kind: Kind, id: &str) -> Result<(), Stop> {
        let (pod, began, mut changes) =
            (run.pod(), tokio::time::Instant::now(), self.changes.subscribe());
        let failed = |why: &str| {
            let rest =
                if kind == Kind::InPlace { " The instance's data is as it was." } else { "" };
            Stop::from(Failure::new("LoadFailed", format!("{pod} did not load {id}: {why}.{rest}")))
        };
        loop {
            let state = self.state()?;
            let record = state.resource.status.record.clone().unwrap_or_default();
            match record.restore.filter(|own| Some(&own.uid) == run.object.metadata.uid.as_ref()) {
                Some(own) if own.ended => return own.error.map_or(Ok(()), |why| Err(failed(&why))),
                Some(_) => {}
                None if record.master.is_some_and(|master| master.name == pod) => {
                    return Err(failed("it has become the master meanwhile; ask again"));
                }
                None if began.elapsed() > PATIENCE => {
                    return Err(failed("the instance did not settle within 10 minutes"));
                }
                None => {
                    state.resource.spec.as_ref().map_or(Ok(()), |spec| kind.check(&state, spec))?;
                    run.status.epoch = Some(record.epoch);
                    run.enter(Phase::Loading, format!("{pod} is loading {id}.")).await?;
                }
            }
            tokio::time::timeout(POLL, changes.changed()).await.ok();
        }
    }
}
