//! Carries out a plan: a failover's steps in order, and then the repairs all at once.

mod follow;
mod handover;
pub mod load;
pub mod saves;

use std::sync::Arc;
use std::time::Duration;

use dragonfly_api::{DragonflyStatus, PodId, Record};
use dragonfly_planner::{Cause, Marks, Member, Observed, Plan, Step, Timers, Verdict};
use dragonfly_server::{self as server, Door, Held, Session};
use futures::future::{OptionFuture, join_all, try_join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::events::Event;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::debug;

use super::Reconciler;
use super::decide::Decision;
use super::environment::{Environment, Write};
use super::observe::Connections;
use super::term;
use crate::build::pod::SNAPSHOT_VOLUME;
use crate::instance::error::{Error, on};
use crate::instance::state::{KubeState, Stored, pods, sizing};
use crate::instance::status::{events, master_changes};
use crate::k8s::request::{Lane, STATUS};

/// With its link down, a replica is writable as soon as it reads `REPLICAOF NO ONE`, but replies
/// half a second later. By then kubelet's own update would have got to kube-proxy before ours.
const PROMOTION_HEAD_START: Duration = Duration::from_millis(2);
/// How long a shard's pod is waited for to have its slots. The second is short since every shard of
/// a new cluster waits, each with a turn that other instances need.
const SUCCESSORS_SLOTS: Duration = Duration::from_secs(5);
const FIRST_SLOTS: Duration = Duration::from_millis(300);

type Reply = JoinHandle<Result<(), server::Error>>;

pub struct Actor<'a, E> {
    pub environment: &'a Arc<E>,
    connections: &'a mut Connections,
    timers: &'a mut Timers,
    last_save: &'a mut saves::LastSave,
    load: &'a mut load::RestoreLoad,
    state: &'a KubeState,
    seen: &'a Observed,
    plan: &'a Plan,
    lane: &'a Lane,
    handover: handover::Handover,
    /// The resource as of our last write, whose version the next write must name.
    pub resource: Arc<Stored>,
}

impl<'a, E: Environment> Actor<'a, E> {
    pub fn new(reconciler: &'a mut Reconciler<E>, decision: &'a Decision) -> Self {
        let Reconciler { environment, connections, timers, last_save, load, .. } = reconciler;
        let Decision { state, seen, plan, .. } = decision;
        let (lane, resource) = (decision.lane(), state.resource.clone());
        let handover = Default::default();
        Self {
            environment,
            connections,
            timers,
            last_save,
            load,
            state,
            seen,
            plan,
            lane,
            handover,
            resource,
        }
    }

    pub async fn take_steps(&mut self) -> Result<(), Error> {
        let (mut promotion, mut changes) = (None, Vec::new());
        let taken = self.take_in_order(&self.plan.steps, &mut promotion, &mut changes).await;
        self.handover.end().await;
        // Told only now, so that the API server has nothing else to do while writes are stopped.
        for (cause, record) in changes {
            self.environment.count_master_change(cause);
            self.environment.publish(events::master_change(cause, self.seen, record));
            let missed = events::writes_missed(self.seen, record);
            missed.into_iter().for_each(|event| self.environment.publish(event));
        }
        self.lane = &STATUS;
        taken?;
        match promotion {
            Some((pod, reply)) => settle(pod, reply.await),
            None => Ok(()),
        }
    }

    /// For after the steps. It may be dropped at any point.
    pub async fn repair(&mut self) -> Result<(), Error> {
        let plan = self.plan;
        // A webhook may have held the steps for longer than the master lived, and the repairs
        // would then remove the copies that are left.
        if let Verdict::Master { pod, .. } = &plan.verdict
            && !plan.steps.is_empty()
            && !plan.repairs.is_empty()
        {
            self.session(pod)?.ping().await.map_err(on(pod))?;
        }
        let mut outcomes = join_all(plan.repairs.iter().map(|step| self.take(step))).await;
        for (step, outcome) in plan.repairs.iter().zip(&mut outcomes).filter(|(_, it)| it.is_ok()) {
            self.timers.note(step);
            match step {
                Step::Follow { replica, master } => {
                    *outcome = self.start_following(replica, Some(master))
                }
                Step::FollowOutside(replica) => *outcome = self.start_following(replica, None),
                Step::Save(pod) => self.last_save.begin(pod, self.connections),
                Step::Load(pod) => *outcome = self.start_load(pod),
                _ => {}
            }
        }
        if plan.is_idle() && !self.seen.paused {
            self.adjust_doors().await?;
            for pod in self.seen.members.iter().filter(|pod| pod.server().is_some_and(|it| it.open))
            {
                self.adjust_maxmemory(&pod.id).await?;
            }
        }
        outcomes.into_iter().collect()
    }

    fn door(&self, pod: &PodId) -> Result<Door, Error> {
        let door = pods::door(self.pod(pod)?);
        Ok(Door {
            max_clients: self.environment.client_limit().flatten().unwrap_or(door.max_clients),
            ..door
        })
    }

    /// Follows `spec.config.maxclients`. It is done here, since elsewhere it could undo a fence.
    async fn adjust_doors(&self) -> Result<(), Error> {
        let Some(configured) = self.environment.client_limit() else { return Ok(()) };
        let is_known = |member: &&Member| member.has_door || configured.is_some();
        for member in self
            .seen
            .members
            .iter()
            .filter(|member| !member.terminating && member.server().is_some())
            .filter(is_known)
        {
            let limit = self
                .connections
                .get(&member.id.uid)
                .and_then(|connection| connection.client_limit)
                .filter(|limit| *limit > 0);
            let door = self.door(&member.id)?;
            if limit.is_some_and(|limit| limit != door.max_clients) {
                // An idle plan rests on the cache, and a newer leader may have fenced the pod since.
                let live = self.environment.read(self.state, self.lane).await?;
                if term::stored(&live).max() > term::stored(self.state).max() {
                    return Err(Error::NotLeading);
                }
                self.check_lease()?;
                self.session(&member.id)?.open_door(door).await.map_err(on(&member.id))?;
            }
        }
        Ok(())
    }

    async fn adjust_maxmemory(&self, pod: &PodId) -> Result<(), Error> {
        let now = self.connections.get(&pod.uid).and_then(|connection| connection.details.memory);
        let (Ok(spec), Some(now)) = (&self.resource.spec, now) else { return Ok(()) };
        let Some(wanted) = sizing::serving_maxmemory(spec, self.pod(pod)?, now) else {
            return Ok(());
        };
        self.check_lease()?;
        let set = self.session(pod)?.set("maxmemory", &wanted.to_string()).await;
        set.map_err(on(pod))
    }

    async fn take_in_order<'s>(
        &mut self,
        steps: &'s [Step],
        promotion: &mut Option<(&'s PodId, Reply)>,
        changes: &mut Vec<(Cause, &'s Record)>,
    ) -> Result<(), Error> {
        let label = self.plan.early_label();
        let mut is_labelled = false;
        for step in steps {
            self.check_lease()?;
            match step {
                Step::Mark(..) if is_labelled => {}
                Step::Pause(successor) => self.pause(successor, Held::Writes).await?,
                Step::MoveClients { master, successor } => {
                    self.move_clients(master, successor).await?
                }
                Step::CatchUp { master, successor } => self.catch_up(master, successor).await?,
                Step::Resume { master, successor, siblings } => {
                    if let Some((pod, reply)) = promotion.take() {
                        settle(pod, reply.await)?;
                    }
                    self.resume(master, successor, siblings).await?
                }
                Step::Record(record, cause) => {
                    let mut status = self.resource.status.clone();
                    status.record = Some(record.clone());
                    if let Some(cause) = *cause {
                        master_changes::note(
                            &mut status.master_changes,
                            cause,
                            self.seen.latest_record(),
                            record,
                            self.environment.now(),
                        );
                    }
                    let written = self.environment.write_status(&self.resource, &status, self.lane);
                    let labelled = OptionFuture::from(label.map(|step| self.take(step)));
                    let (written, labelled) = tokio::join!(written, labelled);
                    (self.resource, is_labelled) =
                        (Arc::new(written?), matches!(labelled, Some(Ok(()))));
                    changes.extend(cause.map(|cause| (cause, record)));
                    // After the record, so that a migration either sees that or is waited for.
                    if let Some(successor) = &record.successor {
                        self.await_slots(successor, SUCCESSORS_SLOTS).await?;
                    }
                }
                Step::Promote(pod) => {
                    *promotion = self.start_promotion(pod).await?.map(|reply| (pod, reply))
                }
                _ => self.take(step).await?,
            }
        }
        Ok(())
    }

    async fn await_slots(&self, pod: &PodId, patience: Duration) -> Result<(), Error> {
        let awaited =
            self.environment.await_slots(self.pod(pod)?, &self.session(pod)?, patience).await;
        awaited.map_err(|why| Error::Unprepared(pod.name.clone(), why))
    }

    fn check_lease(&self) -> Result<(), Error> {
        self.environment.is_leading().then_some(()).ok_or(Error::NotLeading)
    }

    fn session(&self, pod: &PodId) -> Result<Session, Error> {
        self.connections.session(&pod.uid).ok_or_else(|| Error::Changed(pod.name.clone()))
    }

    fn pod(&self, pod: &PodId) -> Result<&Pod, Error> {
        self.state.pod(&pod.uid).ok_or_else(|| Error::Changed(pod.name.clone()))
    }

    /// Takes any step that leaves the actor as it is.
    async fn take(&self, step: &Step) -> Result<(), Error> {
        self.check_lease()?;
        debug!(?step);
        let (pod, outcome) = match step {
            Step::Fence(pod) => (pod, self.session(pod)?.fence().await),
            Step::Open(pod) => {
                // The session is older than the push, so if it still works, it has the same process.
                self.environment
                    .prepare(&pod.uid, self.resource.metadata.generation)
                    .await
                    .map_err(|why| Error::Unprepared(pod.name.clone(), why))?;
                self.await_slots(pod, FIRST_SLOTS).await?;
                self.adjust_maxmemory(pod).await?;
                self.check_lease()?;
                (pod, self.session(pod)?.open_door(self.door(pod)?).await)
            }
            Step::Schedule(pod, saves) => {
                let cron = self.state.cron().filter(|_| *saves).unwrap_or_default();
                (pod, self.session(pod)?.schedule(cron).await)
            }
            Step::AllowSaving(pod, allowed) => {
                (pod, self.session(pod)?.allow_saving(*allowed).await)
            }
            Step::Discard(pod) => {
                self.session(pod)?.allow_saving(false).await.map_err(on(pod))?;
                (pod, self.session(pod)?.flush().await)
            }
            Step::Disconnect(pod) => (pod, self.session(pod)?.disconnect().await),
            Step::ReplicationTimeout(pod, length) => {
                let millis = length.as_millis().to_string();
                (pod, self.session(pod)?.set("replication_timeout", &millis).await)
            }
            Step::Stamp(ordinal, record) => {
                let pvc = self.state.pvcs_for(SNAPSHOT_VOLUME).find(|(own, _)| own == ordinal);
                return self.write_all(pvc.map(|(_, pvc)| Write::Stamp { pvc, record })).await;
            }
            Step::Mark(pod, marks) => return self.mark(pod, marks).await,
            Step::Route(pod, record) => {
                let services = self.state.services.iter();
                let routes: Vec<_> =
                    services.map(|service| Write::Route { service, pod, record }).collect();
                return self.write_all(routes).await;
            }
            Step::Evict(pod, why) => {
                // After an ordinary deletion, a cut-off master would take writes until its grace ends.
                return self.delete(pod, Some(1), events::eviction(pod, *why)).await;
            }
            Step::Replace(pod) => {
                // An adopted pod's own period may be too short for its last snapshot.
                let grace = |pod: &Pod| {
                    u32::try_from(pod.spec.as_ref()?.termination_grace_period_seconds?).ok()
                };
                let longest =
                    grace(self.pod(pod)?).max(self.state.next_pod().as_ref().and_then(grace));
                return self.delete(pod, longest, events::replacement(pod)).await;
            }
            &Step::Resize(replicas) => {
                let set = self.state.stateful_set.as_ref();
                self.write_all(set.map(|stateful_set| Write::Resize { stateful_set, replicas }))
                    .await?;
                // A restore's extra pod is wanted, but not by the spec.
                let asked = self.resource.spec.iter().flat_map(|it| u32::try_from(it.replicas));
                let wanted = asked.fold(self.seen.wanted, u32::min);
                self.environment.publish(events::resize(replicas, wanted));
                return Ok(());
            }
            &Step::CloseBudget(blocked) => {
                let pdb = self.state.pdb.as_ref();
                return self.write_all(pdb.map(|pdb| Write::BlockEvictions { pdb, blocked })).await;
            }
            // `take_in_order` has these, which are never repairs.
            Step::Record(..)
            | Step::Pause(_)
            | Step::MoveClients { .. }
            | Step::CatchUp { .. }
            | Step::Promote(_)
            | Step::Resume { .. } => return Ok(()),
            // `repair` starts these in the background, once the Lease has been checked here.
            Step::Follow { .. } | Step::FollowOutside(_) | Step::Save(_) | Step::Load(_) => {
                return Ok(());
            }
        };
        outcome.map_err(on(pod))
    }

    async fn write_all(&self, writes: impl IntoIterator<Item = Write<'_>>) -> Result<(), Error> {
        try_join_all(writes.into_iter().map(|write| self.environment.write(write, self.lane)))
            .await?;
        Ok(())
    }

    async fn delete(
        &self,
        pod: &PodId,
        grace_seconds: Option<u32>,
        event: Event,
    ) -> Result<(), Error> {
        self.write_all([Write::Delete { pod: self.pod(pod)?, grace_seconds }]).await?;
        self.environment.publish(event);
        Ok(())
    }

    /// A conflict means that the view was stale, or that another operator is at work.
    pub async fn write_status(&mut self, status: &DragonflyStatus) -> Result<(), Error> {
        self.check_lease()?;
        self.resource =
            Arc::new(self.environment.write_status(&self.resource, status, self.lane).await?);
        Ok(())
    }

    /// Gives back the reply to wait for, unless it has come already.
    async fn start_promotion(&self, pod: &PodId) -> Result<Option<Reply>, Error> {
        debug!(pod = pod.name, "promoting");
        let session = self.session(pod)?;
        let mut reply = tokio::spawn(async move { session.promote().await });
        match timeout(PROMOTION_HEAD_START, &mut reply).await {
            Ok(outcome) => settle(pod, outcome).map(|()| None),
            Err(_) => Ok(Some(reply)),
        }
    }

    async fn mark(&self, pod: &PodId, marks: &Marks) -> Result<(), Error> {
        let before = self.seen.member(pod).map(|member| member.marks.clone()).unwrap_or_default();
        let gate = marks.gate.filter(|_| marks.gate != before.gate);
        let differs = *marks != Marks { gate: marks.gate, ..before };
        self.write_all(differs.then_some(Write::Label { pod: self.pod(pod)?, marks })).await?;
        self.write_all(gate.map(|synced| Write::ReadinessGate { pod, synced })).await
    }
}

fn settle(
    pod: &PodId,
    reply: Result<Result<(), server::Error>, tokio::task::JoinError>,
) -> Result<(), Error> {
    reply.unwrap_or(Err(server::Error::TimedOut)).map_err(on(pod))
}
