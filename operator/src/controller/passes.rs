//! One instance's passes. Each observes, decides, acts, and writes the status.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, SemaphorePermit, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::access::Access;
use super::act::{Actor, Error};
use super::events::Events;
use super::notice::Notice;
use super::peers::Peers;
use super::snapshot::Snapshot;
use super::status::{self, Facts};
use super::upkeep::Outcome;
use super::{Context, Key, fresh, last_save, rights, saves, storage};
use crate::election::{self, Observed, Plan, Step, SyncState, Timers, Verdict, Wait};
use crate::request::{BRISK, Lane, URGENT};
use crate::retry::Retry;

/// What heartbeats and watches cannot show, such as a broken link, is seen this much later at most.
const SETTLED: Duration = Duration::from_secs(3);
const WAITING: Duration = Duration::from_secs(1);
const CHANGING: Duration = Duration::from_millis(100);
/// A change that has not moved for ten times a pause is looked at less often, down to this.
const STALLED: Duration = Duration::from_millis(750);
/// For this long, clients that a late kube-proxy leads to a demoted pod are looked for often.
const JUST_DEMOTED: Duration = Duration::from_secs(30);
/// More passes in a row than any change needs. From then on, something is undoing our work.
const BUSY_STREAK: u32 = 10;

pub(super) struct Passes<'a> {
    context: &'a Arc<Context>,
    key: &'a Key,
    uid: &'a str,
    events: &'a Events,
    access: &'a Access,
    outcome: watch::Receiver<Option<Outcome>>,
    peers: Peers,
    timers: Timers,
    born: Instant,
    /// When the last step was taken, or the status last changed.
    moved: Instant,
    /// The UID of the last pod that was said to take its data with it.
    warned: Option<String>,
    snapshots: saves::Requests,
    last_save: last_save::LastSave,
    is_promoting: bool,
}

impl<'a> Passes<'a> {
    pub(super) fn new(
        context: &'a Arc<Context>,
        key: &'a Key,
        uid: &'a str,
        events: &'a Events,
        access: &'a Access,
        outcome: watch::Receiver<Option<Outcome>>,
        wake: &Arc<Notify>,
    ) -> Self {
        Self {
            context,
            key,
            uid,
            events,
            access,
            outcome,
            peers: Peers::new(context.clone(), wake.clone(), access.keyring()),
            timers: Timers::default(),
            born: Instant::now(),
            moved: Instant::now(),
            warned: None,
            snapshots: saves::Requests::default(),
            last_save: last_save::LastSave::default(),
            is_promoting: false,
        }
    }

    /// A pass takes much memory while it lasts, so only some run at once. A failover needs no turn.
    async fn await_turn(&self) -> Option<SemaphorePermit<'a>> {
        let alarm = async {
            while !self.is_promoting && !self.peers.misses_master() {
                self.peers.wake().notified().await;
            }
        };
        tokio::select! {
            biased;
            turn = self.context.pass_turns.acquire() => turn.ok(),
            () = alarm => None,
        }
    }

    pub(super) async fn run(mut self) {
        let mut retry = Retry::new(Duration::from_millis(20), Duration::from_secs(1));
        let mut streak = 0;
        loop {
            let turn = self.await_turn().await;
            // On the heap, so that an instance which waits does not hold the room for a pass.
            let outcome = Box::pin(self.pass()).await;
            drop(turn);
            match &outcome {
                Ok(_) => {}
                Err(error) if error.is_outdated() => debug!(%error, "the view was out of date"),
                Err(error) => {
                    self.context.metrics.failed_passes.inc();
                    warn!(%error, "a pass failed; looking again");
                }
            }
            if let Ok(Some(pause)) = outcome {
                streak = 0;
                retry.reset();
                timeout(pause, self.peers.wake().notified()).await.ok();
                continue;
            }
            streak += 1;
            if streak > BUSY_STREAK {
                sleep(retry.next_delay()).await;
            }
        }
    }

    /// Returns how long the instance can be left alone, unless there is more to do at once.
    async fn pass(&mut self) -> Result<Option<Duration>, Error> {
        let Some(mut snapshot) = Snapshot::cached(self.context, self.key) else {
            return Ok(Some(SETTLED));
        };
        self.snapshots.collect();
        self.peers.ask(&snapshot).await;
        let (mut seen, mut plan) = self.decide(&snapshot);
        if !plan.is_idle() {
            debug!(verdict = ?plan.verdict, "confirming");
            let reading = fresh::read(self.context, self.key, &snapshot, lane(&seen, &plan));
            let alarm = self.peers.alarm(seen.timeouts);
            let Some(live) = unless(alarm, reading).await.transpose()? else { return Ok(None) };
            if live.resource.metadata.uid.as_deref() != Some(self.uid) {
                return Ok(Some(SETTLED));
            }
            if !live.has_same_pods(&snapshot) {
                self.peers.ask(&live).await;
            }
            (seen, plan) = self.decide(&live);
            snapshot = live;
        }
        self.is_promoting = matches!(plan.verdict, Verdict::Promoting(_));
        let slowdown = self.context.slowdown();
        self.peers.set_paces(&seen, &plan, slowdown);
        self.access.attend(&snapshot, &self.peers.take_returned());
        self.warn_of_emptying(&snapshot, &seen, &plan);
        for step in &plan.repairs {
            self.timers.note(step);
            if let Step::Save(pod) = step {
                self.last_save.begin(pod, &self.peers);
            }
        }

        let Self { context, key, events, access, .. } = *self;
        let findings = access
            .findings(&snapshot)
            .filter(|findings| findings.are_complete(snapshot.resource.metadata.generation));
        findings.iter().for_each(|findings| context.board.post(key, findings.arrivals()));
        let asked =
            snapshot.resource.spec.as_ref().ok().and_then(|spec| spec.network_policy.as_ref());
        let outcome = self.outcome.borrow().clone();
        let facts = Facts {
            snapshot: &snapshot,
            seen: &seen,
            plan: &plan,
            peers: &self.peers,
            outcome: outcome.as_ref(),
            access: findings.as_ref(),
            failed_save: self.last_save.failure(&seen),
            rights: rights::condition(context, key, &snapshot, outcome.as_ref()),
            admits_scrapers: !context.settings.cluster.scrapers.is_empty()
                || asked.is_some_and(|policy| !policy.scrapers.is_empty()),
        };
        let mut status = status::describe(&facts);
        status.snapshot_request = self.snapshots.advance(&facts, events, self.peers.wake());
        let (resource, alarm) = (snapshot.resource.clone(), self.peers.alarm(seen.timeouts));
        let mut actor = Actor {
            context,
            key,
            events,
            access,
            peers: &mut self.peers,
            snapshot: &snapshot,
            seen: &seen,
            lane: lane(&seen, &plan),
            resource,
        };
        let stepped = actor.take_steps(&plan).await;

        let before = actor.resource.clone();
        status.record.clone_from(&before.status.record);
        status.master_changes.clone_from(&before.status.master_changes);
        let rest = async {
            let acted = if stepped.is_ok() { actor.repair(&plan).await } else { stepped };
            if status != before.status && !acted.as_ref().is_err_and(Error::is_outdated) {
                actor.write_status(&status).await?;
                events.transitions(&before.status, &status);
            }
            acted
        };
        let Some(acted) = unless(alarm, rest).await else { return Ok(None) };
        if status != before.status || !plan.is_idle() {
            self.moved = Instant::now();
        }
        acted.map(|()| pause(&seen, &plan, self.moved.elapsed(), slowdown))
    }

    fn warn_of_emptying(&mut self, snapshot: &Snapshot, seen: &Observed, plan: &Plan) {
        let Some(master) = seen.latest_record().master.as_ref().and_then(|id| seen.member(id))
        else {
            return;
        };
        let stops = master.terminating || plan.repairs.contains(&Step::Replace(master.id.clone()));
        let is_durable = || {
            let place = snapshot.pod(&master.id.uid).and_then(storage::place);
            place.is_some() && (!master.outdated || snapshot.next_place() == place)
        };
        let is_deleted = snapshot.resource.metadata.deletion_timestamp.is_some();
        if stops
            && seen.size <= 1
            && !is_durable()
            && !is_deleted
            && self.warned.as_ref() != Some(&master.id.uid)
        {
            self.warned = Some(master.id.uid.clone());
            self.events.publish(Notice::emptying(&master.id));
        }
    }

    fn decide(&mut self, snapshot: &Snapshot) -> (Observed, Plan) {
        let outcome = self.outcome.borrow();
        let current = outcome.as_ref().filter(|outcome| outcome.is_for(&snapshot.resource));
        let mut seen = snapshot.observed(self.peers.members(snapshot), current);
        seen.save_before_stop = self.last_save.progress();
        self.timers.advance(self.born.elapsed(), &seen);
        // Until the first upkeep has adopted it, a Service may exist that would select two masters.
        let blind = snapshot.incomplete || (snapshot.services.is_empty() && outcome.is_none());
        let plan = if blind {
            Plan::idle(&seen, Verdict::Waiting(Wait::Adoption))
        } else {
            election::decide(&seen, &self.timers)
        };
        (seen, plan)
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

/// A new instance has no clients yet that wait for its master.
fn lane(seen: &Observed, plan: &Plan) -> &'static Lane {
    if plan.steps.is_empty() || seen.latest_record().master.is_none() { &BRISK } else { &URGENT }
}

fn pause(seen: &Observed, plan: &Plan, still_for: Duration, slowdown: u32) -> Option<Duration> {
    let is_moving = |state: &SyncState| matches!(state, SyncState::Syncing | SyncState::Loading);
    let is_leaving =
        |pod| seen.member(pod).is_some_and(|master| master.terminating || !master.ready);
    let just_followed = || {
        seen.members.iter().any(|member| {
            member.server().is_some_and(|server| {
                server.pending_follow == Some(Duration::ZERO)
                    || (!server.open && !server.is_master())
            })
        })
    };
    let is_planned = !seen.paused
        && (seen.size != seen.wanted
            || seen.pending_switchover().is_some()
            || (!seen.rollout.paused && seen.members.iter().any(|member| member.outdated)));
    let just_demoted =
        || seen.members.iter().any(|member| member.demoted.is_some_and(|ago| ago < JUST_DEMOTED));
    let changing = (still_for / 10).clamp(CHANGING, STALLED);
    Some(match &plan.verdict {
        _ if !plan.is_idle() => return None,
        Verdict::Waiting(Wait::Unanswered(_)) => CHANGING,
        Verdict::Master { pod, .. } if is_leaving(pod) || just_followed() || just_demoted() => {
            changing
        }
        _ if is_planned || plan.states.iter().any(is_moving) => changing,
        _ if plan.states.iter().all(|state| *state == SyncState::Synced) => SETTLED * slowdown,
        _ if still_for > SETTLED * 20 => WAITING * slowdown,
        _ => WAITING,
    })
}
