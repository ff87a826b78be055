//! All that a pass reads or changes outside itself. `instance/in_cluster.rs` implements it for a cluster,
//! and the simulation for its model.

use std::time::Duration;

use dragonfly_api::{DragonflyStatus, PodId, Record};
use dragonfly_planner::{Cause, Marks, Observed, Plan};
use dragonfly_server::{Endpoint, Session};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, SecretKeySelector, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::Event;
use tokio::sync::Semaphore;

use crate::instance::state::reports::{Applied, Configured};
use crate::instance::state::runs::Runs;
use crate::instance::state::{KubeState, Stored};
use crate::k8s::condition::Finding;
use crate::k8s::lease::Term;
use crate::k8s::request::{Error, Lane};

pub trait Environment: Clock + Kubernetes + Servers + Reporter + Send + Sync + 'static {}
impl<T: Clock + Kubernetes + Servers + Reporter + Send + Sync + 'static> Environment for T {}

/// Durations are measured with tokio's clock, which a test can pause and advance.
pub trait Clock {
    fn now(&self) -> Timestamp;
    /// How many times longer than usual the pauses between routine checks are.
    fn slowdown(&self) -> u32;
    /// Shared by all instances.
    fn turns(&self) -> &Semaphore;
}

pub trait Kubernetes {
    /// An operator may have been frozen since it last asked, and replaced meanwhile.
    fn is_leading(&self) -> bool;
    fn term(&self) -> Term;
    /// As the watches have it, which may be late.
    fn cached(&self) -> Option<KubeState>;
    /// Likewise.
    fn runs(&self) -> Runs;
    /// None until the owned objects have been looked at once.
    fn applied(&self) -> Option<Applied>;
    fn read(&self, cached: &KubeState, lane: &Lane) -> impl Call<KubeState>;
    fn secret(&self, key: &SecretKeySelector) -> impl Call<Option<String>>;
    /// Fails if the resource has changed since it was `seen`.
    fn write_status(
        &self,
        seen: &Stored,
        status: &DragonflyStatus,
        lane: &Lane,
    ) -> impl Call<Stored>;
    fn write(&self, write: Write<'_>, lane: &Lane) -> impl Call<()>;
}

pub trait Call<T>: Future<Output = Result<T, Error>> + Send {}
impl<T, F: Future<Output = Result<T, Error>> + Send> Call<T> for F {}

/// Each fails if its object has changed since it was seen. A stamp, a readiness gate and a pod's
/// term fail only if another object has taken the name.
#[derive(Clone, Copy, Debug)]
pub enum Write<'a> {
    Route { service: &'a Service, pod: &'a PodId, record: &'a Record },
    Resize { stateful_set: &'a StatefulSet, replicas: u32 },
    BlockEvictions { pdb: &'a PodDisruptionBudget, blocked: bool },
    Stamp { pvc: &'a PersistentVolumeClaim, record: &'a Record },
    Label { pod: &'a Pod, marks: &'a Marks },
    ReadinessGate { pod: &'a PodId, synced: bool },
    Delete { pod: &'a Pod, grace_seconds: Option<u32> },
    ServiceTerm { service: &'a Service, term: i64 },
    PodTerm { pod: &'a PodId, term: i64 },
}

pub trait Servers {
    /// None while the pod has no address.
    fn endpoint(&self, pod: &Pod) -> Option<Endpoint>;
    /// Whether this process has had a reply from the pod lately, even before it led.
    fn was_reached(&self, uid: &str) -> bool;
    fn note_reached(&self, uid: &str);
    /// Has users and settings put on the pods, at once on those that have just `returned`.
    fn configure(&self, state: &KubeState, returned: &[String]) -> Option<Configured>;
    /// Ends when the pod has them, or says why it must not take clients.
    fn prepare(
        &self,
        uid: &str,
        generation: Option<i64>,
    ) -> impl Future<Output = Result<(), String>> + Send;
    /// For a shard's pod, ends when it has its slots and none is about to move.
    fn await_slots(
        &self,
        pod: &Pod,
        session: &Session,
        patience: Duration,
    ) -> impl Future<Output = Result<(), String>> + Send;
    /// The `maxclients` of `spec.config`. The outer None says that it is not known yet.
    fn client_limit(&self) -> Option<Option<u32>>;
}

pub trait Reporter {
    /// Told of each plan that is about to be carried out.
    fn decided(&self, seen: &Observed, plan: &Plan);
    fn publish(&self, event: Event);
    fn count_master_change(&self, cause: Cause);
    fn count_failed_pass(&self);
    /// The `Permitted` condition.
    fn permitted(&self, state: &KubeState, applied: Option<&Applied>) -> Option<Finding>;
}
