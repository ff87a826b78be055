//! A command that may outlast many passes, such as a save or a `REPLICAOF`.

use std::sync::Arc;

use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tracing::Instrument;

/// Dropping it cancels the work.
pub struct Background<T> {
    outcome: oneshot::Receiver<T>,
    _task: JoinSet<()>,
}

impl<T: Send + 'static> Background<T> {
    pub fn start(wake: &Arc<Notify>, work: impl Future<Output = T> + Send + 'static) -> Self {
        let ((tell, outcome), wake, mut task) = (oneshot::channel(), wake.clone(), JoinSet::new());
        let work = async move {
            tell.send(work.await).ok();
            wake.notify_one();
        };
        task.spawn(work.in_current_span());
        Self { outcome, _task: task }
    }

    /// Empties the slot once its work has ended.
    pub fn collect(slot: &mut Option<Self>) -> Option<T> {
        let outcome = slot.as_mut()?.outcome.try_recv();
        slot.take_if(|_| !matches!(outcome, Err(oneshot::error::TryRecvError::Empty)));
        outcome.ok()
    }
}
