//! Writes the status of a backup or a restore. Each write names the version that it was decided on.

use dragonfly_api::job::Failure;
use dragonfly_api::{Phase, RunStatus, condition, keys};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::Patch;
use kube::runtime::events::Event;
use serde_json::json;

use crate::instance::state::Context;
use crate::instance::state::runs::Run;
use crate::k8s::condition::{Finding, no, stamp, yes};
use crate::k8s::request::{APPLY, Error};
use crate::k8s::{Key, events};

/// Velero puts it on all that it restores.
const RESTORED: &str = "velero.io/restore-name";

pub struct Progress<'a, K> {
    context: &'a Context,
    key: &'a Key,
    pub object: K,
    /// As it is to be written.
    pub status: RunStatus,
}

impl<'a, K: Run> Progress<'a, K> {
    pub fn new(context: &'a Context, key: &'a Key, object: K) -> Self {
        Self { context, key, status: object.status().clone(), object }
    }

    pub fn phase(&self) -> Phase {
        self.status.phase.unwrap_or(Phase::Pending)
    }

    pub fn pod(&self) -> String {
        self.status.pod.clone().unwrap_or_default()
    }

    pub async fn enter(&mut self, phase: Phase, message: String) -> Result<(), Error> {
        self.status.phase = Some(phase);
        self.set(condition::COMPLETE, no(&format!("{phase:?}"), message));
        self.write().await
    }

    pub async fn note(&mut self, message: String) -> Result<(), Error> {
        self.enter(self.phase(), message).await
    }

    pub async fn finish(&mut self, outcome: Result<String, Failure>) -> Result<(), Error> {
        self.status.completion_time = Some(Time(Timestamp::now()));
        let event = match outcome {
            Ok(message) => {
                self.status.phase = Some(Phase::Complete);
                self.set(condition::COMPLETE, yes("Complete", &message));
                events::normal("Complete", message)
            }
            Err(Failure { reason, message }) => {
                self.status.phase = Some(Phase::Failed);
                self.set(condition::COMPLETE, no(&reason, &message));
                self.set(condition::FAILED, yes(&reason, &message));
                events::warning(&reason, message)
            }
        };
        self.close().await?;
        self.publish(event);
        Ok(())
    }

    pub async fn expire(&mut self) -> Result<(), Error> {
        self.status.phase = Some(Phase::Expired);
        self.set(
            condition::COMPLETE,
            no("Expired", "Its files were past spec.backup.retention, and are deleted."),
        );
        self.close().await
    }

    pub async fn note_cleanup(&mut self, failure: Option<Failure>) -> Result<(), Error> {
        self.status.cleanup_due = false;
        self.status.cleanup_error = failure.map(|failure| failure.message);
        self.write().await?;
        if let Some(error) = self.status.cleanup_error.clone() {
            self.publish(events::warning("CleanupFailed", error));
        }
        Ok(())
    }

    /// Says whether it has run before, under this UID or another, and so must not again.
    pub async fn close_if_copy(&mut self) -> Result<bool, Error> {
        let copy = self.object.annotations().get(keys::OUTCOME);
        let copy = copy.and_then(|copy| serde_json::from_str::<RunStatus>(copy).ok());
        if let Some(copy) = copy.filter(RunStatus::is_finished) {
            self.status = RunStatus { cleanup_due: self.status.cleanup_due, ..copy };
            self.write().await?;
        } else if self.object.labels().contains_key(RESTORED) {
            self.status = RunStatus::default();
            let message =
                "Velero restored this before it had ended, so it does not run. Create another.";
            self.finish(Err(Failure::new("Interrupted", message))).await?;
        }
        Ok(self.status.is_finished())
    }

    /// The copy first, so that no backup of this resource has an outcome in its status alone.
    async fn close(&mut self) -> Result<(), Error> {
        let copy = json!({keys::OUTCOME: json!(self.status).to_string()});
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": self.object.resource_version(), "annotations": copy}}),
        );
        let (api, name) = (self.context.api::<K>(self.key), self.object.name_any());
        self.object = APPLY.write(api.patch(&name, &Default::default(), &patch)).await?;
        self.write().await
    }

    pub async fn write(&mut self) -> Result<(), Error> {
        if self.status == *self.object.status() {
            return Ok(());
        }
        let api = self.context.api::<K>(self.key);
        self.object = APPLY.write_status(&api, self.object.meta(), &self.status).await?;
        // Times come back in whole seconds.
        self.status = self.object.status().clone();
        K::cache(self.context).written(self.key, self.object.clone());
        Ok(())
    }

    fn set(&mut self, type_: &str, finding: Finding) {
        let all = &mut self.status.conditions;
        let before = all.iter().position(|known| known.type_ == type_).map(|at| all.remove(at));
        all.push(stamp(
            type_,
            finding,
            before.as_ref(),
            self.object.meta().generation,
            Timestamp::now(),
        ));
    }

    fn publish(&self, event: Event) {
        self.context.events.publish(&self.object.object_ref(&()), event);
    }
}
