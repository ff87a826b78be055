//! Creates the backups, tests and bootstraps that a spec asks for, and deletes old ones. Each has a
//! name that follows from its occasion, so no operator makes it twice.

use std::sync::Arc;
use std::time::Duration;

use dragonfly_api::{
    DragonflyBackup, DragonflyBackupSpec, DragonflyRestore, DragonflyRestoreSpec, DragonflySpec,
    LastRun, Phase, condition, cron, given, keys,
};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, Preconditions};
use kube::{Resource, ResourceExt};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::Backups;
use crate::build::{NO_BACKUP, digest};
use crate::instance::state::Stored;
use crate::instance::state::runs::{Run, purpose};
use crate::instance::status::WAITING_FOR_BOOTSTRAP;
use crate::k8s::request::{APPLY, Error};

const TICK: Duration = Duration::from_secs(10);
/// A scheduled backup is tried this often, this far apart.
const ATTEMPTS: u32 = 3;
const BACKUP_PAUSE: Duration = Duration::from_secs(120);
/// A bootstrap is tried for good. The pause grows by the first of these, up to the second.
const BOOTSTRAP_PAUSES: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(120));
/// How many resources stay: of complete backups, and of each other sort. Their files stay anyway.
const KEPT_BACKUPS: usize = 50;
const KEPT_OTHERS: usize = 3;

impl Backups<'_> {
    /// Never returns.
    pub(super) async fn keep_schedules(&self) {
        let mut changes = self.changes.subscribe();
        loop {
            let instance = self.subject();
            let spec =
                instance.as_ref().and_then(|it| it.spec.as_ref().ok()).filter(|spec| !spec.paused);
            let has_work = |spec: &&DragonflySpec| {
                spec.backup.is_some()
                    || spec.bootstrap.is_some()
                    || !self.context.restores.of(self.key).is_empty()
            };
            let Some((instance, spec)) = instance.as_deref().zip(spec.filter(has_work)) else {
                changes.changed().await.ok();
                continue;
            };
            let round = async {
                self.bootstrap(instance, spec).await?;
                self.create_due(instance, spec).await?;
                self.delete_old().await
            };
            if let Err(error) = Box::pin(round).await {
                warn!(%error, "cannot keep the backups' schedule; trying on");
                sleep(TICK).await;
            }
            timeout(TICK, changes.changed()).await.ok();
        }
    }

    /// Times that were missed give one run. A time before the instance's own creation gives none,
    /// or a new, empty instance would at once have the newest backup.
    async fn create_due(&self, instance: &Stored, spec: &DragonflySpec) -> Result<(), Error> {
        let Some(backup) = spec.backup.as_ref().filter(|_| spec.replicas > 0) else {
            return Ok(());
        };
        let (runs, name) = (self.context.runs(self.key), self.key.name.clone());
        let latest = runs.latest(instance);
        let due = |cron, ended: &[&Option<LastRun>]| {
            let time = cron::last_due(given(cron)?, Timestamp::now())?;
            let is_met = ended.iter().copied().flatten().any(|run| run.time.0 >= time);
            (!is_met && time >= instance.creation_timestamp()?.0)
                .then(|| time.strftime("%Y%m%d-%H%M").to_string())
        };
        if runs.backups.iter().any(|run| !run.status().is_finished()) {
            return Ok(());
        }
        if let Some(time) = due(&backup.schedule, &[&latest.last]) {
            let pause = |failed| (failed < ATTEMPTS).then_some(BACKUP_PAUSE);
            if let Some(own) = next_attempt(&runs.backups, &format!("{name}-{time}"), pause) {
                return self
                    .create(
                        DragonflyBackup::new(&own, DragonflyBackupSpec { instance: name }),
                        purpose::SCHEDULE,
                    )
                    .await;
            }
        }
        let may_test = latest.last.is_some()
            && !runs.restores.iter().any(|run| run.spec.test && run.is_open());
        let time = due(&backup.test_schedule, &[&latest.last_test, &latest.last_test_failure])
            .filter(|_| may_test);
        let Some(own) = time.and_then(|time| {
            next_attempt(&runs.restores, &format!("{name}-test-{time}"), |_| None)
        }) else {
            return Ok(());
        };
        let test = DragonflyRestoreSpec { instance: name, test: true, ..Default::default() };
        self.create(self.owned(DragonflyRestore::new(&own, test), instance), purpose::TEST).await
    }

    async fn bootstrap(&self, instance: &Stored, spec: &DragonflySpec) -> Result<(), Error> {
        let (name, all) = (self.key.name.clone(), self.context.restores.of(self.key));
        let stem = format!("{name}-bootstrap-{:.6}", digest(&json!([self.uid, spec.bootstrap])));
        let is_waiting = instance
            .status
            .condition(condition::AVAILABLE)
            .is_some_and(|it| it.reason == WAITING_FOR_BOOTSTRAP);
        for earlier in all.iter().filter(|run| run.purpose() == Some(purpose::BOOTSTRAP)) {
            let is_obsolete = !earlier.name_any().starts_with(&stem)
                && (is_waiting || !earlier.status().is_finished());
            if is_obsolete {
                self.delete(&**earlier).await?;
            }
        }
        let (first, longest) = BOOTSTRAP_PAUSES;
        let next = next_attempt(&all, &stem, |failed| Some((first * failed).min(longest)));
        let Some(own) = next.filter(|_| is_waiting && spec.bootstrap.is_some()) else {
            return Ok(());
        };
        let restore = DragonflyRestoreSpec {
            confirm: Some(name.clone()),
            instance: name,
            from: spec.bootstrap.clone(),
            test: false,
            skip_safety_backup: true,
        };
        self.create(self.owned(DragonflyRestore::new(&own, restore), instance), purpose::BOOTSTRAP)
            .await
    }

    async fn delete_old(&self) -> Result<(), Error> {
        let runs = self.context.runs(self.key);
        for (phase, kept) in [(Phase::Complete, KEPT_BACKUPS), (Phase::Failed, KEPT_OTHERS)] {
            for old in surplus(&runs.backups, purpose::SCHEDULE, phase, kept) {
                self.delete(&*old).await?;
            }
            for purpose in [purpose::TEST, purpose::BOOTSTRAP] {
                for old in surplus(&runs.restores, purpose, phase, KEPT_OTHERS) {
                    self.delete(&*old).await?;
                }
            }
        }
        Ok(())
    }

    /// Backups have no owner, so that they can be named after their instance is deleted.
    fn owned(&self, mut restore: DragonflyRestore, instance: &Stored) -> DragonflyRestore {
        let owner = match self.cluster() {
            Ok(cluster) if self.is_cluster => cluster.controller_owner_ref(&()),
            _ => instance.controller_owner_ref(&()),
        };
        restore.owner_references_mut().extend(owner);
        restore.labels_mut().insert(NO_BACKUP.into(), "true".into());
        restore
    }

    pub(super) async fn create<K: Run>(&self, mut run: K, purpose: &str) -> Result<(), Error> {
        run.labels_mut().insert(keys::PURPOSE.into(), purpose.into());
        let api = self.context.api::<K>(self.key);
        unless_stale(APPLY.write(api.create(&Default::default(), &run)).await)
    }

    pub(super) async fn delete<K: Run>(&self, run: &K) -> Result<(), Error> {
        let only = Preconditions { uid: run.uid(), resource_version: None };
        let (api, params) =
            (self.context.api::<K>(self.key), DeleteParams::background().preconditions(only));
        unless_stale(APPLY.write(api.delete(&run.name_any(), &params)).await)
    }
}

fn unless_stale<T>(outcome: Result<T, Error>) -> Result<(), Error> {
    outcome.map(drop).or_else(|error| if error.is_stale_view() { Ok(()) } else { Err(error) })
}

/// The name for the next one, if it is due. `pause` takes the number of those that have failed.
fn next_attempt<K: Run>(
    all: &[Arc<K>],
    stem: &str,
    pause: impl Fn(u32) -> Option<Duration>,
) -> Option<String> {
    let numbered = all.iter().filter_map(|run| match run.name_any().strip_prefix(stem)? {
        "" => Some((1, run)),
        rest => Some((rest.strip_prefix('-')?.parse::<u32>().ok()?, run)),
    });
    let Some((number, last)) = numbered.max_by_key(|(number, _)| *number) else {
        return Some(stem.into());
    };
    let failed = last
        .status()
        .completion_time
        .as_ref()
        .filter(|_| last.status().phase == Some(Phase::Failed))?;
    let is_due = failed.0.checked_add(pause(number)?).ok()? <= Timestamp::now();
    is_due.then(|| format!("{stem}-{}", number.saturating_add(1)))
}

fn surplus<K: Run>(all: &[Arc<K>], purpose: &str, phase: Phase, kept: usize) -> Vec<Arc<K>> {
    let is_of_sort = |run: &&Arc<K>| {
        run.purpose() == Some(purpose) && run.status().phase == Some(phase) && !run.is_open()
    };
    let mut sort: Vec<_> = all.iter().filter(is_of_sort).cloned().collect();
    sort.sort_by_key(|run| run.status().completion_time.clone());
    sort.truncate(sort.len().saturating_sub(kept));
    sort
}
