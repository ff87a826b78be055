//! What an instance's loops tell one another, so that none needs to import another.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use dragonfly_api::{Problem, UserOnPod};
use dragonfly_planner::Revision;
use dragonfly_server::{Memory, Saves, Version};
use futures::channel::mpsc::UnboundedSender;
use kube::runtime::scheduler::ScheduleRequest;
use tokio::time::Instant;

use super::{KubeState, Stored};
use crate::k8s::Key;
use crate::k8s::condition::Finding;

/// How the last round of applying the owned objects went.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    pub generation: Option<i64>,
    pub problems: Vec<Problem>,
    /// The StatefulSet is not as this generation asks.
    pub pods_held_back: bool,
    /// The zones of the pods' nodes, if a rollout may need them.
    pub zones: BTreeMap<String, String>,
    /// What the operator may not read, and what follows from that.
    pub lacks: Vec<&'static str>,
    /// What the pods were to be made from, when it was checked that the cluster admits such a pod.
    pub revision: Option<Revision>,
    /// The connection Secret, if it is as the spec asks.
    pub binding: Option<String>,
}

impl Applied {
    /// A request for a restart changes no generation, but needs that check too.
    pub fn vouches_for(&self, state: &KubeState) -> bool {
        self.revision.is_none() || self.revision == state.revision
    }

    pub fn is_for(&self, resource: &Stored) -> bool {
        self.generation == resource.metadata.generation
    }
}

/// How far the users, passwords, certificates and settings have come, once every pod has reported.
pub struct Configured {
    pub configured: Finding,
    /// None for an instance that has no password.
    pub secured: Option<Finding>,
    /// What each pod lacks, by its name.
    pub behind: BTreeMap<String, Vec<String>>,
}

/// What the status shows of a server, and the planner does not need.
#[derive(Clone, Default)]
pub struct ServerDetails {
    pub version: Option<Version>,
    pub saves: Saves,
    pub memory: Option<Memory>,
    pub threads: Option<i32>,
    /// Where it listens for clients.
    pub port: Option<u16>,
    pub is_clustered: bool,
    pub lacks_slots: bool,
    /// Its last `REPLICAOF` failed.
    pub cannot_follow: bool,
    /// Why a server that replies gave no report.
    pub complaint: Option<String>,
}

/// How far a `DragonflyUser` has come on one instance.
#[derive(Clone, PartialEq)]
pub struct UserReport {
    pub generation: Option<i64>,
    pub pods: Vec<UserOnPod>,
    /// A reason and a message, if the input is at fault.
    pub fault: Option<(&'static str, String)>,
    pub warning: Option<String>,
    /// Changes with the instance and with its Secrets, which a connection Secret must follow.
    pub serial: u64,
}

/// By the user's UID.
pub type ByUser = BTreeMap<String, UserReport>;

pub struct UserReports {
    by_instance: Mutex<HashMap<Key, ByUser>>,
    /// Takes the namespaces whose users' statuses are due.
    queue: UnboundedSender<ScheduleRequest<String>>,
}

impl UserReports {
    pub fn new(queue: UnboundedSender<ScheduleRequest<String>>) -> Self {
        Self { by_instance: Mutex::default(), queue }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Key, ByUser>> {
        crate::k8s::lock(&self.by_instance)
    }

    pub fn get(&self, instance: &Key, user: &str) -> Option<UserReport> {
        self.lock().get(instance)?.get(user).cloned()
    }

    pub fn set(&self, instance: &Key, reports: ByUser) {
        let mut all = self.lock();
        if all.remove(instance).unwrap_or_default() != reports {
            self.enqueue(&instance.namespace, Duration::ZERO);
        }
        all.extend((!reports.is_empty()).then(|| (instance.clone(), reports)));
    }

    pub fn enqueue(&self, namespace: &str, after: Duration) {
        let request = ScheduleRequest { message: namespace.into(), run_at: Instant::now() + after };
        // The receiver goes only when the process does.
        self.queue.unbounded_send(request).ok();
    }
}
