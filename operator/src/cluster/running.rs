//! The steps that are under way. Each runs by itself, so that a pod which hangs holds up no other.

use std::time::Duration;

use dragonfly_planner::cluster::{SlotUsage, Step};
use futures::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tracing::{Instrument, debug, warn};

use super::act::{Actor, Error};

/// A pass waits this long for its steps.
const PATIENCE: Duration = Duration::from_millis(300);
const RETRY: Duration = Duration::from_secs(1);
/// For this long, the status tells of a step that has failed.
const TOLD: Duration = Duration::from_secs(5);

pub struct Done {
    pub step: Step,
    /// That of the map that it was planned for.
    pub epoch: i64,
    /// The pods that it may have changed, and its shard's recorded process.
    pub pods: Vec<String>,
    pub process: Option<String>,
    pub outcome: Result<Vec<SlotUsage>, Error>,
}

#[derive(Default)]
pub struct Running {
    tasks: JoinSet<Done>,
    steps: Vec<Step>,
    done: Vec<Done>,
    failed: Vec<(Step, Instant, String)>,
}

impl Running {
    /// Also for a moment after it has failed.
    pub fn has(&self, step: &Step) -> bool {
        self.steps.contains(step)
            || self.failed.iter().any(|(failed, when, _)| failed == step && when.elapsed() < RETRY)
    }

    pub async fn start(&mut self, actor: &Actor<'_>, steps: &[Step]) {
        let due = Instant::now() + PATIENCE;
        let epoch = actor.seen.latest_map().map_or(0, |map| map.epoch);
        let mut awaited = 0;
        for step in steps {
            let Some((at, work)) = actor.work(step) else { continue };
            debug!(?step);
            let shard = actor.seen.shards.get(at);
            let pods = shard.iter().flat_map(|it| &it.servers).map(|it| it.uid.clone()).collect();
            let (own, process) = (step.clone(), shard.and_then(|it| it.process.clone()));
            let task = work.map(move |outcome| Done { step: own, epoch, pods, process, outcome });
            self.tasks.spawn(task.in_current_span());
            self.steps.push(step.clone());
            awaited += 1;
        }
        for _ in 0..awaited {
            let Ok(Some(done)) = timeout_at(due, self.tasks.join_next()).await else { return };
            self.done.extend(done);
        }
    }

    pub fn collect(&mut self) -> Vec<Done> {
        self.done.extend(std::iter::from_fn(|| self.tasks.try_join_next()).flatten());
        self.failed.retain(|(step, when, _)| {
            when.elapsed() < TOLD && self.done.iter().all(|it| it.step != *step)
        });
        // One that has panicked leaves nothing to collect.
        self.steps
            .retain(|step| !self.tasks.is_empty() && self.done.iter().all(|it| it.step != *step));
        for Done { step, outcome, .. } in &self.done {
            match outcome {
                Err(Error::Api(error)) if error.is_stale_view() => {}
                Err(error) => {
                    warn!(%error, ?step, "a step failed; trying on");
                    self.failed.push((step.clone(), Instant::now(), error.to_string()));
                }
                Ok(_) => {}
            }
        }
        std::mem::take(&mut self.done)
    }

    pub fn last_failure(&self) -> Option<(Step, String)> {
        self.failed.first().map(|(step, _, error)| (step.clone(), error.clone()))
    }
}
