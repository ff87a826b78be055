//! What a pass runs in outside the simulation: the API server, the pods' ports and the real time.

use std::sync::Arc;
use std::time::Duration;

use dragonfly_api::{DragonflyStatus, Record, keys};
use dragonfly_planner::{Cause, Observed, Plan};
use dragonfly_server::{Endpoint, Session};
use k8s_openapi::api::core::v1::{Pod, SecretKeySelector};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, Preconditions};
use kube::runtime::events::Event;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};

use super::reconcile::environment::{Clock, Kubernetes, Reporter, Servers, Write};
use super::server_config::ServerConfig;
use super::state::reports::{Applied, Configured};
use super::state::runs::Runs;
use super::state::{Context, KubeState, Stored, cluster, live_read, references, status_store};
use super::status::permissions;
use crate::build::{Kind, merge};
use crate::k8s::Key;
use crate::k8s::condition::Finding;
use crate::k8s::lease::Term;
use crate::k8s::request::{Error, FAILOVER, Lane};
use crate::telemetry::metrics::Metrics;

pub struct InCluster {
    pub context: Arc<Context>,
    pub metrics: Arc<Metrics>,
    pub key: Key,
    pub uid: String,
    pub applied: watch::Receiver<Option<Applied>>,
    pub server_config: ServerConfig,
}

impl Clock for InCluster {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn slowdown(&self) -> u32 {
        self.context.slowdown()
    }

    fn turns(&self) -> &Semaphore {
        &self.context.pass_turns
    }
}

impl Kubernetes for InCluster {
    fn is_leading(&self) -> bool {
        self.context.leadership.is_held()
    }

    fn term(&self) -> Term {
        self.context.leadership.term()
    }

    fn cached(&self) -> Option<KubeState> {
        self.context.cached(&self.key)
    }

    fn runs(&self) -> Runs {
        self.context.runs(&self.key)
    }

    fn applied(&self) -> Option<Applied> {
        self.applied.borrow().clone()
    }

    async fn read(&self, cached: &KubeState, lane: &Lane) -> Result<KubeState, Error> {
        // On the heap, or each pass would have room for it several times over.
        Box::pin(live_read::read(&self.context, &self.key, cached, lane)).await
    }

    async fn secret(&self, selector: &SecretKeySelector) -> Result<Option<String>, Error> {
        let secret = references::secret(&self.context, &self.key, &selector.name).await?;
        Ok(secret.and_then(|secret| secret.text(&selector.key)))
    }

    async fn write_status(
        &self,
        seen: &Stored,
        status: &DragonflyStatus,
        lane: &Lane,
    ) -> Result<Stored, Error> {
        status_store::write(&self.context, &self.key, seen, status, lane).await
    }

    async fn write(&self, write: Write<'_>, lane: &Lane) -> Result<(), Error> {
        let Self { context, key, .. } = self;
        let (pods, params) = (context.api::<Pod>(key), PatchParams::default());
        let copy = |record: &Record| json!({keys::RECORD: json!(record).to_string()});
        match write {
            Write::Route { service, pod, record } => {
                let patch = json!({"metadata": {"annotations": copy(record)}, "spec": {"selector": {keys::POD_NAME: pod.name}}});
                self.patch(Kind::Service, &service.metadata, patch, lane).await?;
            }
            Write::Resize { stateful_set, replicas } => {
                let patch = json!({"spec": {"replicas": replicas}});
                self.patch(Kind::StatefulSet, &stateful_set.metadata, patch, lane).await?;
            }
            Write::BlockEvictions { pdb, blocked } => {
                let annotations = json!({keys::SOLE_COPY: blocked.then_some("true")});
                let patch = json!({"metadata": {"annotations": annotations}, "spec": {"maxUnavailable": u8::from(!blocked)}});
                self.patch(Kind::PodDisruptionBudget, &pdb.metadata, patch, lane).await?;
            }
            Write::Stamp { pvc, record } => {
                let patch = Patch::Merge(
                    json!({"metadata": {"uid": pvc.uid(), "annotations": copy(record)}}),
                );
                let (api, name) = (context.api(key), pvc.name_any());
                context.pvcs.written(key, lane.write(api.patch(&name, &params, &patch)).await?);
            }
            Write::Label { pod, marks } => {
                let labels = json!({keys::ROLE: marks.role.map(|role| role.as_str()), keys::SYNCED_REPLICA: marks.synced.then_some("true"), "master-ip": Value::Null});
                let patch = Patch::Merge(
                    json!({"metadata": {"resourceVersion": pod.resource_version(), "labels": labels, "annotations": {keys::MASTER_IP: marks.master_ip}}}),
                );
                context
                    .pods
                    .written(key, lane.write(pods.patch(&pod.name_any(), &params, &patch)).await?);
            }
            Write::ServiceTerm { service, term } => {
                let patch = json!({"metadata": {"annotations": {keys::TERM: term.to_string()}}});
                self.patch(Kind::Service, &service.metadata, patch, lane).await?;
            }
            Write::PodTerm { pod, term } => {
                let patch = Patch::Merge(
                    json!({"metadata": {"uid": pod.uid, "annotations": {keys::TERM: term.to_string()}}}),
                );
                context
                    .pods
                    .written(key, lane.write(pods.patch(&pod.name, &params, &patch)).await?);
            }
            Write::ReadinessGate { pod, synced } => {
                let (status, now) =
                    (if synced { "True" } else { "False" }, format!("{:.0}", self.now()));
                let condition = json!({"type": keys::REPLICATION_READY, "status": status, "lastTransitionTime": now});
                let patch = Patch::Strategic(
                    json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}),
                );
                context
                    .pods
                    .written(key, lane.write(pods.patch_status(&pod.name, &params, &patch)).await?);
            }
            Write::Delete { pod, grace_seconds: grace_period_seconds } => {
                let preconditions = Some(Preconditions {
                    uid: pod.uid(),
                    resource_version: pod.resource_version(),
                });
                let params =
                    DeleteParams { grace_period_seconds, preconditions, ..Default::default() };
                lane.write(pods.delete(&pod.name_any(), &params)).await?;
            }
        }
        Ok(())
    }
}

impl InCluster {
    async fn patch(
        &self,
        kind: Kind,
        seen: &ObjectMeta,
        mut patch: Value,
        lane: &Lane,
    ) -> Result<(), Error> {
        merge::put(&mut patch, "/metadata/resourceVersion", Some(json!(seen.resource_version)));
        let (api, params) = (self.context.owned_api(kind, &self.key), PatchParams::default());
        let name = seen.name.as_deref().unwrap_or_default();
        let written = lane.write(api.patch(name, &params, &Patch::Merge(patch))).await?;
        self.context.written(kind, &self.key, written);
        Ok(())
    }
}

impl Servers for InCluster {
    fn endpoint(&self, pod: &Pod) -> Option<Endpoint> {
        live_read::endpoint(
            self.context.api(&self.key),
            pod,
            self.server_config.keyring(),
            &FAILOVER,
        )
    }

    fn was_reached(&self, uid: &str) -> bool {
        self.context.reached.contains(uid)
    }

    fn note_reached(&self, uid: &str) {
        self.context.reached.note(uid);
    }

    fn configure(&self, state: &KubeState, returned: &[String]) -> Option<Configured> {
        self.server_config.attend(state, returned);
        self.server_config.report(state)
    }

    async fn prepare(&self, uid: &str, generation: Option<i64>) -> Result<(), String> {
        self.server_config.prepare(uid, generation).await
    }

    async fn await_slots(
        &self,
        pod: &Pod,
        session: &Session,
        patience: Duration,
    ) -> Result<(), String> {
        let Some(name) = pod.labels().get(keys::CLUSTER).cloned() else { return Ok(()) };
        let key = Key { name, ..self.key.clone() };
        cluster::await_slots(&self.context, &key, &pod.uid().unwrap_or_default(), session, patience)
            .await
    }

    fn client_limit(&self) -> Option<Option<u32>> {
        self.server_config.client_limit()
    }
}

impl Reporter for InCluster {
    fn decided(&self, seen: &Observed, plan: &Plan) {
        tracing::trace!(?seen, ?plan);
    }

    fn publish(&self, event: Event) {
        self.context.publish(&self.key, &self.uid, event);
    }

    fn count_master_change(&self, cause: Cause) {
        cause.change().inspect(|cause| self.metrics.count_master_change(cause));
    }

    fn count_failed_pass(&self) {
        self.metrics.failed_passes.inc();
    }

    fn permitted(&self, state: &KubeState, applied: Option<&Applied>) -> Option<Finding> {
        permissions::condition(&self.context, &self.key, state, applied)
    }
}
