//! An instance's `DragonflyBackup`s and `DragonflyRestore`s.

use std::sync::{Arc, LazyLock};

use dragonfly_api::job::RESTORE_PREFIX;
use dragonfly_api::{
    BackupsStatus, DragonflyBackup, DragonflyRestore, LastRun, Phase, RunStatus, keys,
};
use dragonfly_planner::Order;
use k8s_openapi::NamespaceResourceScope;
use kube::ResourceExt;
use serde::Serialize;

use super::{Context, Stored};
use crate::k8s::cache::{Cache, Watched};

/// The values of the label [`keys::PURPOSE`].
pub mod purpose {
    pub const SCHEDULE: &str = "schedule";
    pub const SAFETY: &str = "safety";
    pub const TEST: &str = "test";
    pub const BOOTSTRAP: &str = "bootstrap";
    pub const SHARD: &str = "shard";
}

/// A backup or a restore.
pub trait Run: Watched<DynamicType = (), Scope = NamespaceResourceScope> + Serialize {
    fn cache(context: &Context) -> &Cache<Self>;
    fn stored_status(&self) -> Option<&RunStatus>;

    fn status(&self) -> &RunStatus {
        static NONE: LazyLock<RunStatus> = LazyLock::new(RunStatus::default);
        self.stored_status().unwrap_or(&NONE)
    }

    fn purpose(&self) -> Option<&str> {
        self.labels().get(keys::PURPOSE).map(String::as_str)
    }

    /// Whether the operator has more to do for it.
    fn is_open(&self) -> bool {
        !self.status().is_finished() || self.status().cleanup_due
    }

    /// Tells its files and Jobs from those of an earlier one with its name.
    fn tag(&self) -> String {
        self.uid().unwrap_or_default().chars().take(8).collect()
    }

    fn is_for(&self, instance: &Stored) -> bool {
        self.status().instance_uid == instance.metadata.uid
    }
}

impl Run for DragonflyBackup {
    fn cache(context: &Context) -> &Cache<Self> {
        &context.backups
    }

    fn stored_status(&self) -> Option<&RunStatus> {
        self.status.as_ref()
    }
}

impl Run for DragonflyRestore {
    fn cache(context: &Context) -> &Cache<Self> {
        &context.restores
    }

    fn stored_status(&self) -> Option<&RunStatus> {
        self.status.as_ref()
    }
}

#[derive(Default)]
pub struct Runs {
    pub backups: Vec<Arc<DragonflyBackup>>,
    pub restores: Vec<Arc<DragonflyRestore>>,
}

impl Runs {
    fn loads<'a>(
        &'a self,
        instance: &'a Stored,
    ) -> impl Iterator<Item = &'a Arc<DragonflyRestore>> {
        self.restores.iter().filter(|restore| !restore.spec.test && restore.is_for(instance))
    }

    pub fn order(&self, instance: &Stored) -> Option<Order> {
        let restore = self.loads(instance).find(|it| it.status().phase == Some(Phase::Loading))?;
        let (status, backup) = (restore.status(), restore.status().backup.as_ref()?);
        Some(Order {
            uid: restore.uid()?,
            pod: status.pod.clone()?,
            epoch: status.epoch?,
            is_bootstrap: restore.purpose() == Some(purpose::BOOTSTRAP),
            file: backup.file(&format!("{RESTORE_PREFIX}{}", restore.tag())),
            keys: backup.expected_keys(),
        })
    }

    /// A replica loads the backup, so a single pod gets one meanwhile.
    pub fn need_replica(&self, instance: &Stored) -> bool {
        self.loads(instance).any(|restore| {
            let has_source = restore.status().storage.is_some();
            has_source && restore.is_open() && restore.purpose() != Some(purpose::BOOTSTRAP)
        })
    }

    /// What the status had stays, since old resources get deleted.
    pub fn latest(&self, instance: &Stored) -> BackupsStatus {
        let known = instance.status.backups.clone().unwrap_or_default();
        let backups = || self.backups.iter().filter(|it| it.purpose() != Some(purpose::SAFETY));
        let tests = || self.restores.iter().filter(|restore| restore.spec.test);
        BackupsStatus {
            last: last(backups(), instance, Phase::Complete, known.last),
            last_failure: last(backups(), instance, Phase::Failed, known.last_failure),
            last_test: last(tests(), instance, Phase::Complete, known.last_test),
            last_test_failure: last(tests(), instance, Phase::Failed, known.last_test_failure),
        }
    }
}

fn last<'a, K: Run>(
    runs: impl Iterator<Item = &'a Arc<K>>,
    instance: &Stored,
    phase: Phase,
    known: Option<LastRun>,
) -> Option<LastRun> {
    let ended = runs.filter(|run| run.is_for(instance) && run.status().phase == Some(phase));
    let told = ended.filter_map(|run| {
        let status = run.status();
        let id = status.backup.as_ref().map(|backup| backup.id.clone());
        let (time, message) = (status.completion_time.clone()?, status.message().into());
        Some(LastRun { name: run.name_any(), id, time, message })
    });
    // Of equals the last wins, so the status stays as it is.
    told.chain(known).max_by_key(|run| run.time.0)
}
