//! Saves that the operator starts. They run beside the passes, since one can take minutes.

use std::sync::Arc;
use std::time::Duration;

use dragonfly_api::{PodId, Request, keys};
use dragonfly_planner::{Observed, SaveBeforeStop, Storage, Verdict};
use futures::TryFutureExt;
use kube::ResourceExt;
use tokio::time::Instant;

use crate::instance::reconcile::background::Background;
use crate::instance::reconcile::decide::Decision;
use crate::instance::reconcile::environment::Environment;
use crate::instance::reconcile::observe::Connections;
use crate::instance::status::events;

/// How long a save that worked shows that the next will.
const VALID: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(15);

type Outcome = Result<(), String>;

/// The save that must work before a master with no successor is stopped.
#[derive(Default)]
pub struct LastSave {
    pod: Option<PodId>,
    running: Option<Background<Outcome>>,
    ended: Option<(Outcome, Instant)>,
}

impl LastSave {
    pub fn begin(&mut self, pod: &PodId, connections: &Connections) {
        let Some(session) = connections.session(&pod.uid) else { return };
        self.ended.take_if(|_| self.pod.as_ref() != Some(pod));
        let save = async move {
            session.unpause().and_then(|()| session.save()).await.map_err(|error| error.to_string())
        };
        (self.pod, self.running) =
            (Some(pod.clone()), Some(Background::start(connections.wake(), save)));
    }

    pub fn progress(&mut self) -> SaveBeforeStop {
        let Some(pod) = self.pod.clone() else { return SaveBeforeStop::Due };
        if let Some(outcome) = Background::collect(&mut self.running) {
            self.ended = Some((outcome, Instant::now()));
        }
        match &self.ended {
            _ if self.running.is_some() => SaveBeforeStop::Pending(pod),
            Some((Ok(()), when)) if when.elapsed() < VALID => SaveBeforeStop::Done(pod),
            Some((Err(_), when)) if when.elapsed() < RETRY => SaveBeforeStop::Pending(pod),
            _ => SaveBeforeStop::Due,
        }
    }

    /// The pod and the server's words, while a change is held for that.
    pub fn failure(&self, seen: &Observed) -> Option<(&str, &str)> {
        let (pod, (outcome, _)) = self.pod.as_ref().zip(self.ended.as_ref())?;
        let master = seen.member(pod).filter(|_| seen.latest_record().master == self.pod)?;
        let is_held = seen.wanted == 0 || (seen.size == 1 && master.outdated);
        Some((pod.name.as_str(), outcome.as_ref().err()?.as_str())).filter(|_| is_held)
    }
}

/// The save that the `snapshot` annotation asks for.
#[derive(Default)]
pub struct RequestedSave {
    running: Option<Background<Request>>,
    /// Kept until the status has it.
    finished: Option<Request>,
}

impl RequestedSave {
    /// To be called before the servers are asked, so that their reports show what has finished.
    pub fn collect(&mut self) {
        self.finished = Background::collect(&mut self.running).or(self.finished.take());
    }

    /// Gives the last request that was dealt with.
    pub fn advance(
        &mut self,
        environment: &Arc<impl Environment>,
        connections: &Connections,
        Decision { state, seen, plan, .. }: &Decision,
    ) -> Option<Request> {
        let resource = &state.resource;
        let Some(request) = resource.annotations().get(keys::SNAPSHOT) else {
            self.finished = None;
            return None;
        };
        let last = self.finished.clone().or(resource.status.snapshot_request.clone());
        let is_new = last.as_ref().is_none_or(|last| last.request != *request);
        let writer = match &plan.verdict {
            Verdict::Master { pod, routed: true, .. }
            | Verdict::Standby { front: Some(pod), .. } => seen.member(pod),
            _ => None,
        };
        // The outcome is told together with the file, which only the writer's own report has.
        if writer.is_none() {
            return resource.status.snapshot_request.clone();
        }
        let is_due = is_new
            && environment.is_leading()
            && self.running.is_none()
            && plan.is_idle()
            && !seen.paused;
        let Some((writer, session)) = writer
            .filter(|_| is_due)
            .and_then(|pod| Some((pod, connections.session(&pod.id.uid)?)))
        else {
            return last;
        };
        let refusal = match writer.storage {
            Storage::None => Some("there is no place to save to; set spec.snapshot"),
            Storage::Foreign => {
                Some("the snapshot path is another instance's; see the Snapshots condition")
            }
            Storage::Own | Storage::Shared => None,
        };
        let (environment, request, pod) =
            (environment.clone(), request.clone(), writer.id.name.clone());
        self.running = Some(Background::start(connections.wake(), async move {
            let saved = match refusal {
                Some(refusal) => Err(refusal.into()),
                None => session.save().await.map_err(|error| error.to_string()),
            };
            let done = saved.is_ok();
            environment.publish(events::requested_snapshot(&pod, saved));
            Request { request, done }
        }));
        last
    }
}
