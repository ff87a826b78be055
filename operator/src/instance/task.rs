//! Runs one instance's loops side by side, so that a failover waits for none of the others.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tracing::{Instrument, error, info_span};

use super::backups::Backups;
use super::in_cluster::InCluster;
use super::reconcile::Reconciler;
use super::resources::{Resources, endpoint_slices};
use super::server_config::ServerConfig;
use super::state::Context;
use crate::k8s::Key;
use crate::telemetry::metrics::Metrics;

pub const AFTER_PANIC: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Wakes {
    reconcile: Arc<Notify>,
    resources: Notify,
    server_config: Notify,
    endpoint_slices: Notify,
    backups: watch::Sender<()>,
}

pub struct Task {
    pub uid: String,
    context: Arc<Context>,
    key: Key,
    wakes: Arc<Wakes>,
    handle: JoinHandle<()>,
}

impl Task {
    pub fn start(context: Arc<Context>, metrics: Arc<Metrics>, key: Key, uid: String) -> Self {
        let wakes = Arc::<Wakes>::default();
        let span = info_span!("instance", namespace = key.namespace, name = key.name);
        let loops = run(context.clone(), metrics, key.clone(), uid.clone(), wakes.clone());
        Self { uid, context, key, wakes, handle: tokio::spawn(loops.instrument(span)) }
    }

    pub fn wake(&self) {
        self.wakes.reconcile.notify_one();
        self.wakes.endpoint_slices.notify_one();
        self.wakes.backups.send_replace(());
        self.wake_for_namespace();
    }

    /// A user or a NetworkPolicy has changed.
    pub fn wake_for_namespace(&self) {
        self.wakes.resources.notify_one();
        self.wakes.server_config.notify_one();
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
        self.context.shards.set_keyring(&self.key, None);
        self.context.secrets.forget(&self.key);
        self.context.user_reports.set(&self.key, Default::default());
    }
}

async fn run(
    context: Arc<Context>,
    metrics: Arc<Metrics>,
    key: Key,
    uid: String,
    wakes: Arc<Wakes>,
) {
    loop {
        let (report, applied) = watch::channel(None);
        let environment = Arc::new(InCluster {
            context: context.clone(),
            metrics: metrics.clone(),
            key: key.clone(),
            uid: uid.clone(),
            applied,
            server_config: ServerConfig::new(&context, &key, wakes.reconcile.clone()),
        });
        context.shards.set_keyring(&key, Some(environment.server_config.keyring()));
        let report = |latest| {
            report.send_replace(Some(latest));
            wakes.reconcile.notify_one();
        };
        let while_leading = async {
            context.leadership.clone().gained().await;
            wakes.reconcile.notify_one();
            let backups = Backups {
                context: &context,
                key: &key,
                uid: &uid,
                changes: &wakes.backups,
                is_cluster: false,
            };
            tokio::join!(
                backups.run(),
                endpoint_slices::remove_restored(&context, &key, &uid, &wakes.endpoint_slices),
                Resources::new(&context, &key, &uid).run(&wakes.resources, report),
            )
        };
        // A follower runs these too, so that it has the heartbeats and the passwords when it leads.
        let loops = async {
            tokio::join!(
                Reconciler::new(environment.clone(), &uid, wakes.reconcile.clone()).run(),
                environment.server_config.run(&wakes.server_config),
                while_leading,
            )
        };
        if AssertUnwindSafe(loops).catch_unwind().await.is_err() {
            error!("starting afresh after a panic");
        }
        sleep(AFTER_PANIC).await;
    }
}
