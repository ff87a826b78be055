//! Watches the cluster and runs one task for each instance and each `DragonflyCluster`.
//! It acts only while this process leads.
//!
//! kube's `Controller` is not used: its one store cannot span a list of namespaces, its triggers
//! share one back-off, and a panic in one reconcile ends them all.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::{UnboundedReceiver, unbounded};
use kube::runtime::scheduler::ScheduleRequest;
use kube::{Client, ResourceExt};
use prometheus_client::collector::Collector;
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use crate::instance::backups;
use crate::instance::state::Context;
use crate::instance::state::reports::UserReports;
pub use crate::instance::state::{Settings, Stored, pods};
use crate::instance::task::Task;
use crate::k8s::Key;
use crate::k8s::cache::Watches;
use crate::k8s::lease::Leadership;
use crate::k8s::secrets::Secrets;
pub use crate::released::storage;
use crate::telemetry::gauges::Gauges;
use crate::telemetry::metrics::Metrics;
use crate::{cluster, user};

pub struct Controller {
    context: Arc<Context>,
    metrics: Arc<Metrics>,
    changes: mpsc::UnboundedReceiver<Key>,
    due_users: UnboundedReceiver<ScheduleRequest<String>>,
    /// How many watches lack their first list. An unfilled cache looks like no pods.
    unfilled: watch::Receiver<usize>,
}

impl Controller {
    /// Starts the watches. A follower keeps them too, so that it can act as soon as it leads.
    pub fn start(
        client: Client,
        settings: Settings,
        leadership: Leadership,
        metrics: Arc<Metrics>,
    ) -> Self {
        let (changed, changes) = mpsc::unbounded_channel();
        let secrets = Secrets::watch(&client, &settings.namespaces, changed.clone());
        let watches = Watches::new(client.clone(), &settings.namespaces, changed);
        let (queue, due_users) = unbounded();
        let context = Context::watch(
            client,
            settings,
            leadership,
            &watches,
            secrets,
            UserReports::new(queue),
        );
        Self {
            context: Arc::new(context),
            metrics,
            changes,
            due_users,
            unfilled: watches.unfilled(),
        }
    }

    pub fn gauges(&self) -> Box<dyn Collector> {
        Box::new(Gauges(self.context.clone()))
    }

    pub fn readiness(&self) -> impl Fn() -> bool + Clone + Send + Sync + use<> {
        let unfilled = self.unfilled.clone();
        move || *unfilled.borrow() == 0
    }

    pub fn synced(&self) -> impl Future<Output = ()> + use<> {
        let mut unfilled = self.unfilled.clone();
        async move { drop(unfilled.wait_for(|count| *count == 0).await) }
    }

    /// Returns only if the watches end.
    pub async fn run(mut self) {
        self.synced().await;
        let mut leadership = self.context.leadership.clone();
        loop {
            let term = async {
                leadership.gained().await;
                info!("leading");
                self.metrics.leader.set(1);
                tokio::select! {
                    () = leadership.lost() => warn!("lost the Lease; standing by"),
                    () = user::write_statuses(&self.context, &mut self.due_users) => {}
                    () = backups::fail_orphans(&self.context) => {}
                }
            };
            tokio::select! {
                () = term => {}
                () = run_tasks(&self.context, &self.metrics, &mut self.changes) => return,
            }
            self.metrics.leader.set(0);
        }
    }
}

/// Dropping this ends every instance's task, wherever it is. Each step is safe to stop after.
async fn run_tasks(
    context: &Arc<Context>,
    metrics: &Arc<Metrics>,
    changes: &mut mpsc::UnboundedReceiver<Key>,
) {
    let mut tasks = HashMap::<Key, Task>::new();
    let mut clusters = HashMap::<Key, cluster::Task>::new();
    let mut wake = |key: Key| {
        let uid = context.clusters.get(&key, &key.name).and_then(|cluster| cluster.uid());
        if clusters.get(&key).is_some_and(|task| Some(&task.uid) != uid.as_ref()) {
            clusters.remove(&key);
        }
        if let Some(uid) = uid {
            let start = || cluster::Task::start(context.clone(), key.clone(), uid);
            clusters.entry(key.clone()).or_insert_with(start);
        }
        for (own, task) in clusters.iter().filter(|(own, _)| own.namespace == key.namespace) {
            if context.clusters.get(own, &own.name).is_some_and(|it| it.is_concerned_by(&key.name))
            {
                task.wake();
            }
        }
        if key == key.whole_namespace() {
            context.user_reports.enqueue(&key.namespace, Duration::ZERO);
            let concerned =
                tasks.iter().filter(|(instance, _)| instance.namespace == key.namespace);
            return concerned.for_each(|(_, task)| task.wake_for_namespace());
        }
        let uid = context.instances.get(&key, &key.name).and_then(|instance| instance.uid());
        if tasks.get(&key).is_some_and(|task| Some(&task.uid) != uid.as_ref()) {
            tasks.remove(&key);
        }
        if let Some(uid) = uid {
            let start = || Task::start(context.clone(), metrics.clone(), key.clone(), uid);
            tasks.entry(key.clone()).or_insert_with(start).wake();
        }
    };
    let known = [context.instances.keys(), context.clusters.keys(), context.users.keys()];
    known.into_iter().flatten().for_each(&mut wake);
    while let Some(key) = changes.recv().await {
        wake(key);
    }
}
