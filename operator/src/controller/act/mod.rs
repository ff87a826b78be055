//! Carries out a plan.

mod following;

use std::sync::Arc;
use std::time::Duration;

use dragonfly_api::{DragonflyStatus, PodId, Record, keys};
use futures::future::{join_all, try_join_all};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, DynamicObject, Patch, PatchParams, Preconditions};
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::debug;

use super::access::Access;
use super::events::Events;
use super::notice::Notice;
use super::peers::Peers;
use super::snapshot::Snapshot;
use super::{Context, Key, Stored, history, pods};
use crate::election::{Cause, Marks, Member, Observed, Plan, Step, Verdict};
use crate::objects::pod::SNAPSHOT_VOLUME;
use crate::objects::{Kind, merge};
use crate::request::{self, BRISK, Lane, write};
use crate::server::{self, Door, Session};

/// With its link down, a replica is writable as soon as it reads `REPLICAOF NO ONE`, but replies
/// half a second later. By then kubelet's own update would have got to kube-proxy before ours.
const PROMOTION_HEAD_START: Duration = Duration::from_millis(2);

type Reply = JoinHandle<Result<(), server::Error>>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Api(#[from] request::Error),
    #[error("pod {0}: {1}")]
    Server(String, server::Error),
    #[error("pod {0} is no longer as it was seen")]
    Changed(String),
    #[error("pod {0} stays shut: {1}")]
    Unprepared(String, String),
    #[error("the Lease has lapsed")]
    NotLeading,
}

impl Error {
    pub(super) fn is_outdated(&self) -> bool {
        matches!(self, Self::Api(error) if error.is_outdated())
    }
}

pub(super) struct Actor<'a> {
    pub context: &'a Arc<Context>,
    pub key: &'a Key,
    pub events: &'a Events,
    pub access: &'a Access,
    pub peers: &'a mut Peers,
    pub snapshot: &'a Snapshot,
    pub seen: &'a Observed,
    pub lane: &'a Lane,
    /// The resource as of our last write, whose version the next write must name.
    pub resource: Arc<Stored>,
}

impl Actor<'_> {
    pub(super) async fn take_steps(&mut self, plan: &Plan) -> Result<(), Error> {
        let (mut promotion, mut changes) = (None, Vec::new());
        let taken = self.take_in_order(&plan.steps, &mut promotion, &mut changes).await;
        // Told only now, so that the API server has nothing else to do while writes are stopped.
        changes
            .into_iter()
            .for_each(|(cause, record)| self.events.master_change(cause, self.seen, record));
        self.lane = &BRISK;
        taken?;
        match promotion {
            Some((pod, reply)) => settle(pod, reply.await),
            None => Ok(()),
        }
    }

    /// For after the steps. It may be dropped at any point.
    pub(super) async fn repair(&mut self, plan: &Plan) -> Result<(), Error> {
        // A webhook may have held the steps for longer than the master lived, and the repairs
        // would then remove the copies that are left.
        if let Verdict::Master { pod, .. } = &plan.verdict
            && !plan.steps.is_empty()
            && !plan.repairs.is_empty()
        {
            self.session(pod)?
                .ping()
                .await
                .map_err(|error| Error::Server(pod.name.clone(), error))?;
        }
        let outcomes = join_all(plan.repairs.iter().map(|step| self.take(step))).await;
        for step in &plan.repairs {
            match step {
                Step::Follow { replica, master } => self.start_following(replica, Some(master))?,
                Step::FollowOutside(replica) => self.start_following(replica, None)?,
                _ => {}
            }
        }
        if plan.is_idle() && !self.seen.paused {
            self.adjust_doors().await?;
        }
        outcomes.into_iter().collect()
    }

    fn door(&self, pod: &PodId) -> Result<Door, Error> {
        let door = pods::door(self.pod(pod)?);
        Ok(Door { max_clients: self.access.client_limit().unwrap_or(door.max_clients), ..door })
    }

    /// Follows `spec.config.maxclients`. It is done here, since elsewhere it could undo a fence.
    async fn adjust_doors(&self) -> Result<(), Error> {
        let is_known = |member: &&Member| {
            self.access.is_known() && (member.has_door || self.access.client_limit().is_some())
        };
        for member in self
            .seen
            .members
            .iter()
            .filter(|member| !member.terminating && member.server().is_some())
            .filter(is_known)
        {
            let limit = self
                .peers
                .get(&member.id.uid)
                .and_then(|peer| peer.client_limit)
                .filter(|limit| *limit > 0);
            let door = self.door(&member.id)?;
            if limit.is_some_and(|limit| limit != door.max_clients) {
                self.check_lease()?;
                self.session(&member.id)?
                    .open_door(door)
                    .await
                    .map_err(|error| Error::Server(member.id.name.clone(), error))?;
            }
        }
        Ok(())
    }

    async fn take_in_order<'s>(
        &mut self,
        steps: &'s [Step],
        promotion: &mut Option<(&'s PodId, Reply)>,
        changes: &mut Vec<(Cause, &'s Record)>,
    ) -> Result<(), Error> {
        for step in steps {
            match step {
                Step::Record(record, cause) => {
                    let mut status = self.resource.status.clone();
                    status.record = Some(record.clone());
                    if let Some(cause) = *cause {
                        history::note(
                            &mut status.master_changes,
                            cause,
                            self.seen.latest_record(),
                            record,
                        );
                    }
                    self.write_status(&status).await?;
                    changes.extend(cause.map(|cause| (cause, record)));
                }
                Step::Promote(pod) => {
                    *promotion = self.start_promotion(pod).await?.map(|reply| (pod, reply))
                }
                _ => self.take(step).await?,
            }
        }
        Ok(())
    }

    /// An operator may have been frozen since it last looked, and replaced meanwhile.
    fn check_lease(&self) -> Result<(), Error> {
        self.context.leadership.is_held().then_some(()).ok_or(Error::NotLeading)
    }

    fn session(&self, pod: &PodId) -> Result<Session, Error> {
        self.peers.session(&pod.uid).ok_or_else(|| Error::Changed(pod.name.clone()))
    }

    fn pod(&self, pod: &PodId) -> Result<&Pod, Error> {
        self.snapshot.pod(&pod.uid).ok_or_else(|| Error::Changed(pod.name.clone()))
    }

    /// Takes any step that leaves the actor as it is.
    async fn take(&self, step: &Step) -> Result<(), Error> {
        self.check_lease()?;
        debug!(?step);
        let (pod, outcome) = match step {
            Step::Fence(pod) => (pod, self.session(pod)?.fence().await),
            Step::Open(pod) => {
                // The session is older than the push, so if it still works, it has the same process.
                self.access
                    .prepare(&pod.uid, self.resource.metadata.generation)
                    .await
                    .map_err(|why| Error::Unprepared(pod.name.clone(), why))?;
                self.check_lease()?;
                (pod, self.session(pod)?.open_door(self.door(pod)?).await)
            }
            Step::CatchUp { master, successor } => {
                (successor, self.session(successor)?.catch_up(&self.session(master)?).await)
            }
            Step::Schedule(pod, saves) => {
                let cron = self.snapshot.cron().filter(|_| *saves).unwrap_or_default();
                (pod, self.session(pod)?.schedule(cron).await)
            }
            Step::AllowSaving(pod, allowed) => {
                (pod, self.session(pod)?.allow_saving(*allowed).await)
            }
            Step::Disconnect(pod) => (pod, self.session(pod)?.disconnect().await),
            Step::ReplicationTimeout(pod, length) => {
                let millis = length.as_millis().to_string();
                (pod, self.session(pod)?.set("replication_timeout", &millis).await)
            }
            Step::Stamp(ordinal, record) => return self.stamp(*ordinal, record).await,
            Step::Mark(pod, marks) => return self.mark(pod, marks).await,
            Step::Route(pod, record) => return self.route(pod, record).await,
            Step::Evict(pod, why) => {
                // After an ordinary deletion, a cut-off master would take writes until its grace ends.
                return self.delete(pod, Some(1), Notice::eviction(pod, *why)).await;
            }
            Step::Replace(pod) => {
                // An adopted pod's own period may be too short for its last snapshot.
                let grace = |pod: &Pod| {
                    u32::try_from(pod.spec.as_ref()?.termination_grace_period_seconds?).ok()
                };
                let longest =
                    grace(self.pod(pod)?).max(self.snapshot.next_pod().as_ref().and_then(grace));
                return self.delete(pod, longest, Notice::replacement(pod)).await;
            }
            Step::Resize(size) => {
                let patch = json!({"spec": {"replicas": size}});
                self.patch(Kind::StatefulSet, self.snapshot.stateful_set.as_deref(), patch).await?;
                self.events.publish(Notice::resize(*size, self.seen.wanted));
                return Ok(());
            }
            Step::CloseBudget(closed) => {
                let annotations = json!({keys::SOLE_COPY: closed.then_some("true")});
                let patch = json!({"metadata": {"annotations": annotations}, "spec": {"maxUnavailable": u8::from(!closed)}});
                return self
                    .patch(Kind::PodDisruptionBudget, self.snapshot.budget.as_deref(), patch)
                    .await;
            }
            Step::Record(..)
            | Step::Promote(_)
            | Step::Follow { .. }
            | Step::FollowOutside(_)
            | Step::Save(_) => {
                return Ok(());
            }
        };
        outcome.map_err(|error| Error::Server(pod.name.clone(), error))
    }

    async fn delete(&self, pod: &PodId, grace: Option<u32>, notice: Notice) -> Result<(), Error> {
        let preconditions =
            Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
        let params =
            DeleteParams { grace_period_seconds: grace, preconditions, ..Default::default() };
        write(self.lane, self.context.pod_api(self.key).delete(&pod.name, &params)).await?;
        self.events.publish(notice);
        Ok(())
    }

    /// Patches an owned object, unless it has changed since it was seen.
    async fn patch(
        &self,
        kind: Kind,
        object: Option<&DynamicObject>,
        mut patch: Value,
    ) -> Result<(), Error> {
        let Some(object) = object else { return Ok(()) };
        merge::put(&mut patch, "/metadata/resourceVersion", Some(json!(object.resource_version())));
        let (api, params) = (self.context.api(kind, self.key), PatchParams::default());
        let written =
            write(self.lane, api.patch(&object.name_any(), &params, &Patch::Merge(patch))).await?;
        self.context.written(kind, self.key, written);
        Ok(())
    }

    /// A conflict means that the view was stale, or that another operator is at work.
    pub(super) async fn write_status(&mut self, status: &DragonflyStatus) -> Result<(), Error> {
        self.check_lease()?;
        let api = Api::<Stored>::namespaced(self.context.client.clone(), &self.key.namespace);
        let metadata =
            json!({"name": self.key.name, "resourceVersion": self.resource.resource_version()});
        let body = json!({"apiVersion": "dragonflydb.io/v1alpha1", "kind": "Dragonfly", "metadata": metadata, "status": status});
        let written = write(
            self.lane,
            api.replace_subresource("status", &self.key.name, &Default::default(), &body),
        )
        .await?;
        self.context.instances.written(self.key, written.clone());
        self.resource = Arc::new(written);
        Ok(())
    }

    /// Gives back the reply to wait for, unless it has come already.
    async fn start_promotion(&self, pod: &PodId) -> Result<Option<Reply>, Error> {
        self.check_lease()?;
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
        let (api, params) = (self.context.pod_api(self.key), PatchParams::default());
        if let Some(synced) = marks.gate.filter(|_| marks.gate != before.gate) {
            let status = if synced { "True" } else { "False" };
            let condition = json!({"type": keys::REPLICATION_READY, "status": status, "lastTransitionTime": format!("{:.0}", Timestamp::now())});
            let patch = Patch::Strategic(
                json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}),
            );
            self.context.pods.written(
                self.key,
                write(self.lane, api.patch_status(&pod.name, &params, &patch)).await?,
            );
        }
        if *marks != (Marks { gate: marks.gate, ..before }) {
            // The UID makes the patch fail on a pod that has taken this one's name.
            let labels = json!({keys::ROLE: marks.role.map(|role| role.as_str()), keys::SYNCED_REPLICA: marks.synced.then_some("true"), "master-ip": Value::Null});
            let patch = Patch::Merge(
                json!({"metadata": {"uid": pod.uid, "labels": labels, "annotations": {keys::MASTER_IP: marks.master_ip}}}),
            );
            self.context
                .pods
                .written(self.key, write(self.lane, api.patch(&pod.name, &params, &patch)).await?);
        }
        Ok(())
    }

    async fn stamp(&self, ordinal: u32, record: &Record) -> Result<(), Error> {
        let claim = self.snapshot.claims_for(SNAPSHOT_VOLUME).find(|(own, _)| *own == ordinal);
        let Some((_, claim)) = claim else { return Ok(()) };
        let annotations = json!({keys::RECORD: json!(record).to_string()});
        let patch =
            Patch::Merge(json!({"metadata": {"uid": claim.uid(), "annotations": annotations}}));
        let api = self.context.claim_api(self.key);
        let written =
            write(self.lane, api.patch(&claim.name_any(), &PatchParams::default(), &patch)).await?;
        self.context.claims.written(self.key, written);
        Ok(())
    }

    async fn route(&self, pod: &PodId, record: &Record) -> Result<(), Error> {
        let annotations = json!({keys::RECORD: json!(record).to_string()});
        let patch = json!({"metadata": {"annotations": annotations}, "spec": {"selector": {keys::POD_NAME: pod.name}}});
        let services = self.snapshot.services.iter();
        try_join_all(
            services.map(|service| self.patch(Kind::Service, Some(service), patch.clone())),
        )
        .await
        .map(drop)
    }
}

fn settle(
    pod: &PodId,
    reply: Result<Result<(), server::Error>, tokio::task::JoinError>,
) -> Result<(), Error> {
    reply
        .unwrap_or(Err(server::Error::TimedOut))
        .map_err(|error| Error::Server(pod.name.clone(), error))
}
