//! The loop for the slot map. Each pass observes, has the planner decide, acts, and reports.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dragonfly_api::{DragonflyClusterStatus, MigrationPhase, keys};
use dragonfly_planner::cluster::{
    self as planner, Cause, Memory, Observed, Plan, SlotUsage, Step, Verdict,
};
use dragonfly_server::cluster::ShardAddress;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{debug, trace, warn};

use super::act::Actor;
use super::links::{self, Links};
use super::objects::Applied;
use super::running::Running;
use super::state::{Bootstrap, ClusterState, ShardState};
use super::status::{self, Facts};
use crate::instance::state::cluster::{Clearance, StoredCluster};
use crate::instance::state::runs::Run;
use crate::instance::state::{Context, pods};
use crate::k8s::Key;
use crate::k8s::request::{Error, FAILOVER, Lane, STATUS};

/// For this long, what was counted on a shard is taken to hold.
const COUNTED: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// The process that was asked, when, and what it held.
type Counted = (Option<String>, Instant, Arc<[SlotUsage]>);

pub struct Passes<'a> {
    context: &'a Arc<Context>,
    key: &'a Key,
    uid: &'a str,
    clearance: Arc<Clearance>,
    needs: watch::Sender<Option<Vec<usize>>>,
    applied: watch::Receiver<Option<Applied>>,
    links: Links,
    running: Running,
    memory: Memory,
    born: Instant,
    /// By shard.
    counted: BTreeMap<usize, Counted>,
    has_read_live: bool,
}

impl<'a> Passes<'a> {
    pub fn new(
        context: &'a Arc<Context>,
        key: &'a Key,
        uid: &'a str,
        needs: watch::Sender<Option<Vec<usize>>>,
        applied: watch::Receiver<Option<Applied>>,
    ) -> Self {
        Self {
            clearance: context.shards.clearance(key),
            context,
            key,
            uid,
            needs,
            applied,
            links: Links::default(),
            running: Running::default(),
            memory: Memory::default(),
            born: Instant::now(),
            counted: BTreeMap::new(),
            has_read_live: false,
        }
    }

    pub async fn run(mut self, mut changes: watch::Receiver<()>) {
        let clearance = self.clearance.clone();
        loop {
            let pause = Box::pin(self.pass()).await.unwrap_or_else(|error| {
                if error.is_stale_view() {
                    return Duration::from_millis(50);
                }
                warn!(%error, "a pass failed; looking again");
                Duration::from_secs(1)
            });
            sleep(SHORTEST_PAUSE).await;
            tokio::select! {
                () = sleep(pause.saturating_sub(SHORTEST_PAUSE)) => {}
                () = clearance.wake.notified() => {}
                _ = changes.changed() => {}
                _ = self.applied.changed() => {}
            }
        }
    }

    /// Returns how long the cluster can be left alone.
    async fn pass(&mut self) -> Result<Duration, Error> {
        let state = ClusterState::cached(self.context, self.key).filter(|state| {
            let metadata = &state.resource.metadata;
            metadata.uid.as_deref() == Some(self.uid) && metadata.deletion_timestamp.is_none()
        });
        let Some(state) = state else { return Ok(links::RECHECK) };
        let addresses: Vec<_> = state.shards.iter().map(|shard| shard.address.clone()).collect();
        self.collect(&state);
        self.clearance.take_awaited().iter().for_each(|uid| self.links.refresh(uid));
        let mut seen = self.stored(&state);
        self.links.ask(self.context, &state, &seen).await;
        self.add_servers(&mut seen, &state, &addresses);

        self.memory.advance(self.born.elapsed(), &seen);
        let mut plan = planner::decide(&seen, &self.memory);
        trace!(?seen, ?plan);
        if plan.verdict == Verdict::Balanced {
            self.counted.clear();
        }
        // Whether the keys fit is not judged by a report from before the target was last written to.
        if let [Step::Record(map, Some(Cause::Begun))] = &plan.steps[..]
            && let Some(target) =
                map.migration.as_ref().and_then(|it| seen.shards.get(it.target.shard)?.leader())
            && !self.links.has_just_answered(&target.uid)
        {
            self.links.look_again(&target.uid);
            return Ok(Duration::ZERO);
        }
        let has_steps = !plan.steps.is_empty();
        plan.steps.retain(|step| !self.running.has(step));
        // The sessions are older than this read, and a later leader closes them before it acts.
        let mut resource = state.resource.clone();
        if !plan.steps.is_empty() || !self.has_read_live {
            let live = FAILOVER
                .read(self.context.api::<StoredCluster>(self.key).get(&self.key.name))
                .await?;
            self.context.clusters.written(self.key, live.clone());
            let is_same = (live.uid(), &live.status.slot_map) == (resource.uid(), &seen.map);
            if !is_same || !self.context.leadership.is_held() {
                return Ok(Duration::ZERO);
            }
            (resource, self.has_read_live) = (live.into(), true);
        }
        self.publish(&plan);

        let applied = self.applied.borrow().clone();
        let (runs, failure) = (self.context.runs(self.key), self.running.last_failure());
        let facts = Facts {
            state: &state,
            seen: &seen,
            plan: &plan,
            applied: applied.as_ref(),
            runs,
            failure,
        };
        if let [step @ Step::Record(map, cause)] = &plan.steps[..] {
            let status =
                DragonflyClusterStatus { slot_map: Some(map.clone()), ..resource.status.clone() };
            self.write_status(&resource, &status, &FAILOVER).await?;
            debug!(?map);
            self.memory.note(step, map.epoch);
            self.counted.retain(|at, _| map.migration.iter().all(|it| !it.involves(*at)));
            if let Some(event) = cause.map(|cause| status::event(&facts, cause, map)) {
                self.context.events.publish(&resource.object_ref(&()), event);
            }
            return Ok(Duration::ZERO);
        }
        let actor = Actor {
            context: self.context,
            state: &state,
            seen: &seen,
            addresses: addresses.into(),
            links: &self.links,
        };
        self.running.start(&actor, &plan.steps).await;
        let status = status::describe(&facts);
        if status != resource.status {
            self.write_status(&resource, &status, &STATUS).await?;
        }
        Ok(self.pause(&seen, &plan, has_steps))
    }

    fn publish(&self, plan: &Plan) {
        fn set<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
            if *channel.borrow() != value {
                channel.send_replace(value);
            }
        }
        set(&self.clearance.cleared, plan.cleared.iter().cloned().collect());
        set(&self.needs, Some(plan.needed.clone()));
    }

    /// To be called before the servers are asked, so that their reports show what has finished.
    fn collect(&mut self, state: &ClusterState) {
        for done in self.running.collect() {
            done.pods.iter().for_each(|uid| self.links.look_again(uid));
            let Ok(usage) = done.outcome else { continue };
            self.memory.note(&done.step, done.epoch);
            if let Step::Count(at) = done.step {
                self.counted.insert(at, (done.process, Instant::now(), usage.into()));
            }
        }
        self.counted.retain(|at, (process, when, _)| {
            let recorded = state.shards.get(*at).and_then(|shard| shard.record.lineage.first());
            when.elapsed() < COUNTED && process.as_ref() == recorded
        });
    }

    /// All but what the servers say.
    fn stored(&self, state: &ClusterState) -> Observed {
        let (resource, applied) = (&state.resource, self.applied.borrow());
        let shard = |(at, shard): (usize, &ShardState)| {
            let record = &shard.record;
            let successor = record.successor.as_ref().filter(|_| !record.handover);
            planner::Shard {
                exists: shard.instance.is_some(),
                is_settled: shard.is_settled(),
                epoch: record.epoch,
                has_successor: record.successor.is_some(),
                leader: successor.or(record.master.as_ref()).map(|pod| pod.uid.clone()),
                process: record.lineage.first().cloned(),
                servers: Vec::new(),
                copies: shard.copies().collect(),
                usage: self.counted.get(&at).map(|(.., usage)| usage.clone()),
            }
        };
        let has_open_run = |key: &Key| {
            let runs = self.context.runs(key);
            runs.backups.iter().any(|run| !run.status().is_finished())
                || runs.restores.iter().any(|run| !run.spec.test && !run.status().is_finished())
        };
        let is_current = |applied: &Applied| {
            applied.generation == resource.metadata.generation && applied.outdated.is_empty()
        };
        let mut seen = Observed {
            uid: self.uid.into(),
            time: Timestamp::now().as_millisecond(),
            wanted: resource.wanted(),
            map: resource.status.slot_map.clone(),
            shards: state.shards.iter().enumerate().map(shard).collect(),
            restored: Vec::new(),
            is_paused: resource.spec.pause_resharding
                || resource.spec.template.as_ref().is_ok_and(|it| it.paused),
            is_busy: !applied.as_ref().is_some_and(is_current)
                || has_open_run(self.key)
                || state.shards.iter().any(|shard| has_open_run(&shard.key)),
            rebalance: resource.annotations().get(keys::REBALANCE).cloned(),
        };
        match state.bootstrap(self.context) {
            Bootstrap::Unneeded => {}
            // How many shards the backup has is not known, so no map is made yet.
            Bootstrap::Pending => seen.shards.iter_mut().for_each(|shard| shard.leader = None),
            Bootstrap::Chosen(chosen) => {
                seen.restored = chosen.1.slots;
                seen.restored.resize(chosen.1.shards.unwrap_or(0), Default::default());
            }
        }
        seen
    }

    fn add_servers(&self, seen: &mut Observed, state: &ClusterState, addresses: &[ShardAddress]) {
        for (seen, shard) in seen.shards.iter_mut().zip(&state.shards) {
            let pods = shard.instance.iter().flat_map(|instance| &instance.pods);
            seen.servers = pods
                .filter_map(|(_, pod)| self.links.server(&pods::id(pod).uid, addresses))
                .collect();
        }
    }

    async fn write_status(
        &self,
        seen: &StoredCluster,
        status: &DragonflyClusterStatus,
        lane: &Lane,
    ) -> Result<(), Error> {
        let Self { context, key, .. } = self;
        let written = lane.write_status(&context.api(key), &seen.metadata, status).await?;
        context.clusters.written(key, written);
        Ok(())
    }

    fn pause(&self, seen: &Observed, plan: &Plan, has_steps: bool) -> Duration {
        let phase = seen.latest_map().and_then(|map| Some(map.migration.as_ref()?.phase));
        Duration::from_millis(match (&plan.verdict, phase) {
            _ if !plan.steps.is_empty() => 0,
            (Verdict::Moving, Some(MigrationPhase::Finalizing)) => 20,
            (Verdict::Moving, _) => 100,
            _ if has_steps => 100,
            (Verdict::Balanced, _) if self.links.are_all_answering() => return links::RECHECK,
            _ => 500,
        })
    }
}
