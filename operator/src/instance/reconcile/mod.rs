//! The loop for all that depends on who has the data: failovers, resyncs, rollouts, scaling, saves
//! and loads. Each pass observes, has the planner decide, acts on the plan, and reports in the status.

mod act;
mod background;
mod decide;
pub mod environment;
mod observe;
mod pace;
mod report;
mod term;

use std::sync::Arc;
use std::time::Duration;

use dragonfly_api::DragonflyStatus;
use dragonfly_planner::{Timers, Verdict};
use tokio::sync::{Notify, SemaphorePermit};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::error::Error;
use crate::k8s::retry::Retry;
use act::Actor;
use act::load::RestoreLoad;
use act::saves::{LastSave, RequestedSave};
use decide::Decision;
use environment::Environment;
use observe::Connections;
use term::{Standing, Terms};

/// More passes in a row than any change needs. From then on, something is undoing our work.
const BUSY_STREAK: u32 = 10;

pub struct Reconciler<E> {
    environment: Arc<E>,
    /// Of the `Dragonfly`.
    uid: String,
    wake: Arc<Notify>,
    connections: Connections,
    timers: Timers,
    born: Instant,
    /// When the last step was taken, or the status last changed.
    moved: Instant,
    /// The UID of the last pod that was said to take its data with it.
    warned: Option<String>,
    requested_save: RequestedSave,
    last_save: LastSave,
    load: RestoreLoad,
    is_promoting: bool,
    /// How many replicas the master's self-fence was last told of.
    guard: usize,
    terms: Terms,
}

impl<E: Environment> Reconciler<E> {
    /// `wake` is to be notified whenever one of the instance's objects changes.
    pub fn new(environment: Arc<E>, uid: &str, wake: Arc<Notify>) -> Self {
        Self {
            environment,
            uid: uid.into(),
            connections: Connections::new(wake.clone()),
            wake,
            timers: Timers::default(),
            born: Instant::now(),
            moved: Instant::now(),
            warned: None,
            requested_save: RequestedSave::default(),
            last_save: LastSave::default(),
            load: RestoreLoad::default(),
            is_promoting: false,
            guard: 0,
            terms: Terms::default(),
        }
    }

    /// Returns how long the instance can be left alone, unless there is more to do at once.
    async fn pass(&mut self) -> Result<Option<Duration>, Error> {
        let environment = self.environment.clone();
        let Some(cached) = environment.cached() else { return Ok(Some(pace::SETTLED)) };

        self.requested_save.collect();
        self.load.collect();
        self.update_standing();
        let live = Box::pin(self.observe(&cached)).await;
        if self.terms.standing == Standing::Follower {
            let Decision { state, seen, plan, .. } = self.plan(cached);
            self.connections.keep(&[&state]);
            self.connections.configure_heartbeats(&seen, &plan, environment.slowdown(), false);
            return Ok(Some(pace::of_follower(&plan, environment.slowdown())));
        }

        let Some(decision) = Box::pin(self.decide(cached, live)).await? else { return Ok(None) };
        if decision.state.resource.metadata.uid.as_ref() != Some(&self.uid) {
            return Ok(Some(pace::SETTLED));
        }
        let Decision { state, seen, plan, .. } = &decision;
        self.is_promoting = matches!(plan.verdict, Verdict::Promoting(_));
        self.guard = plan.new_guard().unwrap_or(self.guard);
        self.connections.configure_heartbeats(seen, plan, environment.slowdown(), true);
        // Only an instance that needs a step is worth a write. The others wait for the overlap's end.
        if self.terms.standing == Standing::Overlapping {
            let may_act = !plan.is_idle() && self.store_term(&decision).await?;
            return Ok((!may_act).then(|| pace::in_overlap(plan)));
        }
        environment.decided(seen, plan);

        // These go on beside the passes.
        let configured = environment.configure(state, &self.connections.take_returned());
        let snapshot_request =
            self.requested_save.advance(&environment, &self.connections, &decision);

        self.warn_of_emptying(&decision);
        let status = DragonflyStatus { snapshot_request, ..self.describe(&decision, configured) };
        let alarm = self.connections.alarm(seen.timeouts);
        let mut actor = Actor::new(self, &decision);
        let stepped = actor.take_steps().await;
        // A failover need not wait for repairs or for the status.
        let rest = async {
            let acted = if stepped.is_ok() { actor.repair().await } else { stepped };
            report::write(&mut actor, status, acted).await
        };
        let Some(reported) = unless(alarm, rest).await else { return Ok(None) };

        if !matches!(reported, Ok(false)) || !plan.is_idle() {
            self.moved = Instant::now();
        }
        reported.map(|_| pace::pause(seen, plan, self.moved.elapsed(), environment.slowdown()))
    }

    pub async fn run(mut self) {
        let mut retry = Retry::new(Duration::from_millis(20), Duration::from_secs(1));
        let (environment, mut streak) = (self.environment.clone(), 0);
        loop {
            let turn = self.await_turn(&environment).await;
            // On the heap, so that an instance which waits does not hold the room for a pass.
            let outcome = Box::pin(self.pass()).await;
            drop(turn);
            match &outcome {
                Ok(_) => {}
                Err(error) if error.is_stale_view() => debug!(%error, "the view was out of date"),
                Err(error) => {
                    environment.count_failed_pass();
                    warn!(%error, "a pass failed; looking again");
                }
            }
            if let Ok(Some(pause)) = outcome {
                streak = 0;
                retry.reset();
                self.rest(pause).await;
                // A follower lets changes gather, and leaves the servers to the leader's failover.
                let leading = async {
                    while !environment.is_leading() && self.terms.standing == Standing::Follower {
                        self.wake.notified().await;
                    }
                };
                timeout(pace::FOLLOWER_LAG, leading).await.ok();
                continue;
            }
            streak += 1;
            if streak > BUSY_STREAK {
                sleep(retry.next_delay()).await;
            }
        }
    }

    /// Ends when the next pass is due. Decoding the objects is most of what one costs, so a settled
    /// instance first has only its servers asked.
    async fn rest(&mut self, pause: Duration) {
        let is_settled = pause == pace::SETTLED * self.environment.slowdown()
            && self.terms.standing == Standing::Alone;
        let mut skips = if is_settled { pace::SKIPPED_PASSES } else { 0 };
        while timeout(pause, self.wake.notified()).await.is_err()
            && skips > 0
            && Box::pin(self.connections.are_unchanged(&*self.environment)).await
        {
            skips -= 1;
        }
    }

    /// Only some passes run at once. A failover needs no turn.
    async fn await_turn<'a>(&self, environment: &'a E) -> Option<SemaphorePermit<'a>> {
        let alarm = async {
            while !self.is_promoting && !self.connections.misses_master() {
                self.wake.notified().await;
            }
        };
        unless(alarm, environment.turns().acquire()).await?.ok()
    }
}

/// None if the alarm comes first.
async fn unless<T>(alarm: impl Future<Output = ()>, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = alarm => None,
    }
}
