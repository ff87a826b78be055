//! A backup or a restore of a cluster. It gives each shard a part, which runs as an instance's does.
//! No slots move meanwhile, so all parts have one map.

use std::sync::Arc;

use dragonfly_api::job::{Failure, id_time};
use dragonfly_api::{
    BackupInfo, DragonflyBackup, DragonflyBackupSpec, DragonflyRestore, DragonflyRestoreSpec,
    DragonflySpec, Phase, RestoreSource, RunStatus, ShardOf, Slots,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::{Instant, timeout};

use super::progress::Progress;
use super::{Backups, PATIENCE, POLL, Stop, backup, instance_gone};
use crate::build::NO_BACKUP;
use crate::instance::state::cluster::StoredCluster;
use crate::instance::state::pods;
use crate::instance::state::runs::{Run, purpose};
use crate::k8s::Key;

/// A shard's view of the run that its own is a part of.
pub(super) struct Whole<K> {
    pub run: Arc<K>,
    /// Of the shard in the backup. A test may run it on another.
    pub number: usize,
}

fn stem(run: &impl Run) -> String {
    format!("{:.40}-{}", run.name_any(), run.tag())
}

impl Backups<'_> {
    /// The cluster itself, or the one that this instance is a shard of.
    pub(super) fn cluster(&self) -> Result<Arc<StoredCluster>, Failure> {
        let key = self.owner_key();
        self.context.clusters.get(&key, &key.name).ok_or_else(instance_gone)
    }

    pub(super) fn shard_of(&self) -> Option<ShardOf> {
        self.subject()?.spec.as_ref().ok()?.shard_of.clone()
    }

    /// A shard's backups are its cluster's.
    pub(super) fn owner_key(&self) -> Key {
        let name = self.shard_of().map_or(self.key.name.clone(), |shard| shard.cluster);
        Key { name, ..self.key.clone() }
    }

    /// None if `part` is a run by itself.
    pub(super) fn whole<K: Run>(&self, part: &K) -> Result<Option<Whole<K>>, Failure> {
        if part.purpose() != Some(purpose::SHARD) {
            return Ok(None);
        }
        let all = K::cache(self.context).of(&self.owner_key());
        let whole = all.into_iter().find_map(|run| {
            let number = pods::ordinal(&part.name_any(), &stem(&*run))?.try_into().ok()?;
            Some(Whole { run, number })
        });
        whole.map(Some).ok_or_else(called_off)
    }

    /// Until the whole's status is as `is_awaited` wants it, and gives that.
    pub(super) async fn await_whole<K: Run>(
        &self,
        part: &K,
        is_awaited: impl Fn(&RunStatus) -> bool,
    ) -> Result<RunStatus, Failure> {
        loop {
            let status = self.whole(part)?.ok_or_else(called_off)?.run.status().clone();
            if is_awaited(&status) {
                return Ok(status);
            }
            tokio::time::sleep(POLL / 10).await;
        }
    }

    fn parts<K: Run>(&self, whole: &K) -> Vec<Arc<K>> {
        let (cache, stem) = (K::cache(self.context), stem(whole));
        let near = cache.keys().into_iter().filter(|key| key.namespace == self.key.namespace);
        let mut parts: Vec<_> = near.flat_map(|key| cache.of(&key)).collect();
        parts.retain(|part| pods::ordinal(&part.name_any(), &stem).is_some());
        parts.sort_by_key(|part| pods::ordinal(&part.name_any(), &stem));
        parts
    }

    /// Creates the parts that are missing, and waits until `is_done` holds for each.
    async fn run_parts<K: Run>(
        &self,
        whole: &K,
        count: usize,
        make: impl Fn(usize, &str) -> K,
        is_done: impl Fn(&RunStatus) -> bool,
    ) -> Result<Vec<RunStatus>, Stop> {
        let mut changes = self.changes.subscribe();
        loop {
            let parts = self.parts(whole);
            let mut statuses = Vec::new();
            for number in 0..count {
                let name = format!("{}-{number}", stem(whole));
                let Some(part) = parts.iter().find(|part| part.name_any() == name) else {
                    let mut part = make(number, &name);
                    part.owner_references_mut().extend(whole.controller_owner_ref(&()));
                    part.labels_mut().insert(NO_BACKUP.into(), "true".into());
                    self.create(part, purpose::SHARD).await?;
                    continue;
                };
                let status = part.status();
                if let Some(found) =
                    status.progress().filter(|_| status.phase == Some(Phase::Failed))
                {
                    return Err(Failure::new(
                        &found.reason,
                        format!("Shard {number}: {}", found.message),
                    )
                    .into());
                }
                statuses.extend(is_done(status).then(|| status.clone()));
            }
            if statuses.len() == count {
                return Ok(statuses);
            }
            timeout(POLL, changes.changed()).await.ok();
        }
    }

    pub(super) async fn remove_parts<K: Run>(&self, whole: &K) -> Result<(), Stop> {
        let mut changes = self.changes.subscribe();
        let has_shard = |part: &Arc<K>| {
            self.cluster().is_ok_and(|cluster| {
                let mut shards = (0..dragonfly_api::limits::SHARDS).map(|at| cluster.shard_key(at));
                shards.any(|key| {
                    K::cache(self.context).get(&key, &part.name_any()).is_some()
                        && self.context.instances.get(&key, &key.name).is_some()
                })
            })
        };
        while self.parts(whole).iter().any(|part| part.is_open() && has_shard(part)) {
            timeout(POLL, changes.changed()).await.ok();
        }
        let parts = self.parts(whole);
        for part in &parts {
            self.delete(&**part).await?;
        }
        let error = parts.iter().find_map(|part| part.status().cleanup_error.clone());
        error.map_or(Ok(()), |error| Err(Failure::new("CleanupFailed", error).into()))
    }

    /// No migration begins while a run is open, so this waits for one at most.
    async fn await_still<K: Run>(
        &self,
        run: &mut Progress<'_, K>,
    ) -> Result<(DragonflySpec, Vec<Slots>), Stop> {
        let (began, mut before) = (Instant::now(), None);
        loop {
            let cluster = self.cluster()?;
            let now = cluster.spec.template.clone().ok().zip(cluster.still_slots().map(Vec::from));
            // Twice, since one may have been decided just before this was created.
            match now.clone().filter(|_| now == before) {
                Some(still) => return Ok(still),
                None if began.elapsed() > PATIENCE => {
                    let message = "It waited for 10 minutes for slots to stop moving. Ask again, or set spec.pauseResharding.";
                    return Err(Failure::new("TimedOut", message).into());
                }
                None if now.is_none() => {
                    run.note("Waiting for a slot map with no migration.".into()).await?
                }
                None => {}
            }
            before = now;
            tokio::time::sleep(POLL / 2).await;
        }
    }

    fn check_still(&self, slots: &[Slots]) -> Result<(), Failure> {
        let moved = || Failure::new("SlotsMoved", "Slots have moved meanwhile. Ask again.");
        (self.cluster()?.still_slots() == Some(slots)).then_some(()).ok_or_else(moved)
    }

    pub(super) async fn back_up_shards(
        &self,
        run: &mut Progress<'_, DragonflyBackup>,
    ) -> Result<String, Stop> {
        if run.phase() == Phase::Pending {
            let (template, slots) = self.await_still(run).await?;
            let cure =
                "The cluster has no bucket. Set its spec.template.backup.storage, and ask again.";
            let storage = template.backup.ok_or_else(|| Failure::new("NoStorage", cure))?.storage;
            let now = Timestamp::now();
            let mut backup = BackupInfo {
                id: id_time(now),
                time: Some(Time(now)),
                shards: Some(slots.len()),
                slots,
                ..Default::default()
            };
            self.name_backup(&mut backup, &run.object);
            (run.status.storage, run.status.backup, run.status.cleanup_due) =
                (Some(storage), Some(backup), true);
            run.enter(Phase::Uploading, "Each shard is saving, and uploading that.".into()).await?;
        }
        let (cluster, mut backup) =
            (self.cluster()?, run.status.backup.clone().unwrap_or_default());
        let make = |number, name: &str| {
            DragonflyBackup::new(
                name,
                DragonflyBackupSpec { instance: cluster.shard_key(number).name },
            )
        };
        let parts =
            self.run_parts(&run.object, backup.slots.len(), make, RunStatus::is_finished).await?;
        self.check_still(&backup.slots)?;
        add_up(&mut backup, &parts);
        run.status.backup = Some(backup);
        Ok(backup::stored_message(&run.status))
    }

    pub(super) async fn restore_shards(
        &self,
        run: &mut Progress<'_, DragonflyRestore>,
    ) -> Result<String, Stop> {
        let asked = run.object.spec.clone();
        if run.phase() == Phase::Pending {
            self.await_still(run).await?;
            run.status.cleanup_due = true;
            run.enter(
                Phase::Downloading,
                "Each shard is fetching its files, and checking them.".into(),
            )
            .await?;
        }
        let cluster = self.cluster()?;
        let shards = cluster.status.slot_map.as_ref().map_or(1, |map| map.slots.len().max(1));
        let part = |from: &Option<RestoreSource>, number: usize, name: &str| {
            let instance = cluster.shard_key(number % shards).name;
            let (confirm, from) = (Some(instance.clone()), from.clone());
            DragonflyRestore::new(
                name,
                DragonflyRestoreSpec {
                    instance,
                    confirm,
                    from,
                    test: asked.test,
                    skip_safety_backup: true,
                },
            )
        };
        // The first part chooses the backup.
        let is_fetched = |status: &RunStatus| status.backup.is_some();
        let first = self
            .run_parts(&run.object, 1, |number, name| part(&asked.from, number, name), is_fetched)
            .await?;
        let (storage, mut backup) =
            first.into_iter().find_map(|it| it.storage.zip(it.backup)).unwrap_or_default();
        let from = Some(asked.from.clone().unwrap_or_default().resolved(&storage, &backup.id));
        let count = backup.shards.unwrap_or(1);
        let make = |number, name: &str| part(&from, number, name);
        let parts = self.run_parts(&run.object, count, make, is_fetched).await?;
        add_up(&mut backup, &parts);
        backup.folder.truncate(backup.folder.rfind('/').unwrap_or(0));
        let id = backup.id.clone();
        (run.status.storage, run.status.backup) = (Some(storage), Some(backup));
        if asked.test {
            self.run_parts(&run.object, count, make, RunStatus::is_finished).await?;
            return Ok(format!("{id} was fetched, checked and loaded."));
        }
        if run.phase() != Phase::Loading && !asked.skip_safety_backup {
            self.back_up_first(run).await?;
        }
        run.enter(Phase::Loading, format!("Each shard is loading {id}.")).await?;
        let loaded = self.run_parts(&run.object, count, make, RunStatus::is_finished).await;
        match loaded {
            Err(Stop::Failed(Failure { reason, message })) => {
                let message =
                    format!("{message} Other shards may have the backup's data by now; ask again.");
                Err(Failure { reason, message }.into())
            }
            loaded => loaded.map(|_| super::restore::loaded_message(&run.status, "cluster")),
        }
    }
}

fn add_up(backup: &mut BackupInfo, parts: &[RunStatus]) {
    let parts = || parts.iter().filter_map(|part| part.backup.as_ref());
    backup.keys = parts().map(|it| it.keys).sum();
    backup.least_keys = parts().map(|it| it.least_keys).sum();
    backup.bytes = parts().map(|it| it.bytes).sum();
    backup.used_memory = parts().map(|it| it.used_memory).sum();
    backup.server_version = parts().find_map(|it| it.server_version.clone());
}

pub(super) fn called_off() -> Failure {
    Failure::new(
        "CalledOff",
        "The cluster's backup or restore, of which this is a part, has ended.",
    )
}
