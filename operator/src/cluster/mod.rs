//! One `DragonflyCluster`. Each shard is an instance with loops of its own. Three more serve the
//! cluster: [`pass`] keeps the slot map on the pods and moves slots, [`objects`] keeps the shards and
//! the Service, and the third runs its backups and restores.

mod act;
mod first_shard;
mod links;
mod objects;
mod pass;
mod running;
mod shards;
mod state;
mod status;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tracing::{Instrument, error, info_span};

use crate::instance::backups::Backups;
use crate::instance::state::Context;
use crate::instance::task::AFTER_PANIC;
use crate::k8s::Key;
use objects::Objects;
use pass::Passes;

pub struct Task {
    pub uid: String,
    context: Arc<Context>,
    key: Key,
    changes: watch::Sender<()>,
    handle: JoinHandle<()>,
}

impl Task {
    pub fn start(context: Arc<Context>, key: Key, uid: String) -> Self {
        let changes = watch::Sender::default();
        let span = info_span!("cluster", namespace = key.namespace, name = key.name);
        let loops = run(context.clone(), key.clone(), uid.clone(), changes.clone());
        Self { uid, context, key, changes, handle: tokio::spawn(loops.instrument(span)) }
    }

    pub fn wake(&self) {
        self.changes.send_replace(());
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
        self.context.shards.forget(&self.key);
        if self.context.instances.get(&self.key, &self.key.name).is_none() {
            self.context.secrets.forget(&self.key);
        }
    }
}

async fn run(context: Arc<Context>, key: Key, uid: String, changes: watch::Sender<()>) {
    context.leadership.clone().gained().await;
    loop {
        let ((needs, needed), (report, applied)) = (watch::channel(None), watch::channel(None));
        let backups = Backups {
            context: &context,
            key: &key,
            uid: &uid,
            changes: &changes,
            is_cluster: true,
        };
        let loops = async {
            tokio::join!(
                Passes::new(&context, &key, &uid, needs, applied).run(changes.subscribe()),
                Objects::new(&context, &key).run(changes.subscribe(), needed, report),
                backups.run(),
            )
        };
        if AssertUnwindSafe(loops).catch_unwind().await.is_err() {
            error!("starting afresh after a panic");
        }
        context.shards.forget(&key);
        sleep(AFTER_PANIC).await;
    }
}
