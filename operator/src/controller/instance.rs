//! One instance's task: its passes, and beside them the upkeep of its objects and the delivery of its
//! users and settings, so that a failover waits for neither.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tracing::{Instrument, error, info_span};

use super::access::Access;
use super::events::Events;
use super::passes::Passes;
use super::upkeep::Upkeep;
use super::{Context, Key, slices};

const AFTER_PANIC: Duration = Duration::from_secs(1);

pub(super) struct Running {
    pub uid: String,
    context: Arc<Context>,
    key: Key,
    /// For the passes, the upkeep, the access and the EndpointSlices.
    wakes: [Arc<Notify>; 4],
    task: JoinHandle<()>,
}

impl Running {
    pub(super) fn start(context: Arc<Context>, key: Key, uid: String) -> Self {
        let wakes = <[Arc<Notify>; 4]>::default();
        let span = info_span!("instance", namespace = key.namespace, name = key.name);
        let task = tokio::spawn(
            run(context.clone(), key.clone(), uid.clone(), wakes.clone()).instrument(span),
        );
        Self { uid, context, key, wakes, task }
    }

    pub(super) fn wake(&self) {
        self.wakes.iter().for_each(|wake| wake.notify_one());
    }

    /// A user or a NetworkPolicy has changed.
    pub(super) fn wake_for_namespace(&self) {
        let [_, upkeep, access, _] = &self.wakes;
        upkeep.notify_one();
        access.notify_one();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
        self.context.secrets.forget(&self.key);
        self.context.board.post(&self.key, Default::default());
    }
}

async fn run(
    context: Arc<Context>,
    key: Key,
    uid: String,
    [wake, wake_upkeep, wake_access, wake_slices]: [Arc<Notify>; 4],
) {
    loop {
        let events = Events::new(&context, &key, &uid);
        let (report, outcome) = watch::channel(None);
        let upkeep = Upkeep::new(&context, &key, &uid, &events).run(&wake_upkeep, |latest| {
            report.send_replace(Some(latest));
            wake.notify_one();
        });
        let access = Access::new(&context, &key, wake.clone());
        let passes = Passes::new(&context, &key, &uid, &events, &access, outcome, &wake).run();
        let slices = slices::remove_strays(&context, &key, &events, &wake_slices);
        if AssertUnwindSafe(async {
            tokio::join!(slices, passes, upkeep, access.run(&wake_access))
        })
        .catch_unwind()
        .await
        .is_err()
        {
            error!("starting afresh after a panic");
        }
        sleep(AFTER_PANIC).await;
    }
}
