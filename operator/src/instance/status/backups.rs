//! What an instance's status says about its backups, and about the one that it starts with.

use dragonfly_api::{BackupsStatus, LastRun, Phase, cron};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::Facts;
use crate::instance::state::Stored;
use crate::instance::state::runs::{Run, Runs, purpose};
use crate::k8s::condition::{Finding, no, yes};

/// None for an instance without `spec.backup`.
pub fn condition(
    resource: &Stored,
    runs: &Runs,
    latest: &BackupsStatus,
    now: Timestamp,
) -> Option<Finding> {
    let backup = resource.spec.as_ref().ok()?.backup.as_ref()?;
    for (field, cron) in [("schedule", &backup.schedule), ("testSchedule", &backup.test_schedule)] {
        if dragonfly_api::given(cron).is_some_and(|cron| cron::last_due(cron, now).is_none()) {
            let message = format!(
                "spec.backup.{field}: that time never comes. Name a date that exists, and let each range ascend."
            );
            return Some(no("InvalidSchedule", message));
        }
    }
    let failure = |reason, failed: &Option<LastRun>, worked: &Option<LastRun>| {
        let is_last = |run: &&LastRun| worked.as_ref().is_none_or(|worked| worked.time < run.time);
        failed
            .as_ref()
            .filter(is_last)
            .map(|run| no(reason, format!("{} failed: {}", run.name, run.message)))
    };
    let cleanup = || {
        let is_last = |name| latest.last.as_ref().is_some_and(|last| last.name == name);
        let last = runs.backups.iter().find(|backup| is_last(backup.name_any()))?;
        let error = last.status().cleanup_error.as_ref()?;
        Some(no("CleanupFailed", format!("The cleanup after {} failed: {error}", last.name_any())))
    };
    let fine = || match latest.last {
        Some(_) => yes("BackedUp", "The last backup is complete."),
        None => yes("NoBackupYet", "No backup has been made, and none has failed."),
    };
    let failed = failure("BackupFailed", &latest.last_failure, &latest.last)
        .or_else(|| failure("TestFailed", &latest.last_test_failure, &latest.last_test));
    Some(failed.or_else(cleanup).unwrap_or_else(fine))
}

/// Until another attempt is loading, the last failure says more than the progress.
pub fn bootstrap(facts: &Facts) -> Finding {
    let mut attempts: Vec<_> = (facts.runs.restores.iter())
        .filter(|run| {
            run.purpose() == Some(purpose::BOOTSTRAP) && run.is_for(&facts.state.resource)
        })
        .collect();
    attempts.sort_by_key(|run| {
        let is_in = |phase| run.status().phase == Some(phase);
        (is_in(Phase::Loading), is_in(Phase::Failed), run.creation_timestamp())
    });
    let message = match attempts.last().map(|run| run.status()) {
        Some(status) if status.phase == Some(Phase::Failed) => format!(
            "spec.bootstrap: {} Nothing is served until an attempt works. To start empty, remove the field.",
            status.message()
        ),
        status => format!(
            "Nothing is served until the data of spec.bootstrap is loaded. {}",
            status.map_or("", |it| it.message())
        ),
    };
    no(super::WAITING_FOR_BOOTSTRAP, message.trim_end())
}
