//! The save that must work before a master with no successor is stopped. It runs beside the passes.

use std::time::Duration;

use dragonfly_api::PodId;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::peers::Peers;
use crate::election::{Observed, SaveBeforeStop};

/// How long a save that worked shows that the next will.
const VALID: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(15);

type Outcome = Result<(), String>;

#[derive(Default)]
pub(super) struct LastSave {
    pod: Option<PodId>,
    running: Option<oneshot::Receiver<Outcome>>,
    ended: Option<(Outcome, Instant)>,
    tasks: JoinSet<()>,
}

impl LastSave {
    pub(super) fn begin(&mut self, pod: &PodId, peers: &Peers) {
        let Some(session) = peers.session(&pod.uid) else { return };
        let ((tell, outcome), wake) = (oneshot::channel(), peers.wake().clone());
        self.ended.take_if(|_| self.pod.as_ref() != Some(pod));
        (self.pod, self.running) = (Some(pod.clone()), Some(outcome));
        self.tasks.try_join_next();
        self.tasks.spawn(async move {
            tell.send(session.save().await.map_err(|error| error.to_string())).ok();
            wake.notify_one();
        });
    }

    pub(super) fn progress(&mut self) -> SaveBeforeStop {
        let Some(pod) = self.pod.clone() else { return SaveBeforeStop::Due };
        if let Some(outcome) = self.running.as_mut().and_then(|running| running.try_recv().ok()) {
            (self.running, self.ended) = (None, Some((outcome, Instant::now())));
        }
        match &self.ended {
            _ if self.running.is_some() => SaveBeforeStop::Pending(pod),
            Some((Ok(()), when)) if when.elapsed() < VALID => SaveBeforeStop::Done(pod),
            Some((Err(_), when)) if when.elapsed() < RETRY => SaveBeforeStop::Pending(pod),
            _ => SaveBeforeStop::Due,
        }
    }

    /// The pod and the server's words, while a change is held for that.
    pub(super) fn failure(&self, seen: &Observed) -> Option<(&str, &str)> {
        let (pod, (outcome, _)) = self.pod.as_ref().zip(self.ended.as_ref())?;
        let master = seen.member(pod).filter(|_| seen.latest_record().master == self.pod)?;
        let is_held = seen.wanted == 0 || (seen.size == 1 && master.outdated);
        Some((pod.name.as_str(), outcome.as_ref().err()?.as_str())).filter(|_| is_held)
    }
}
