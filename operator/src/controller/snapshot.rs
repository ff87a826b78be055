//! What Kubernetes stores about one instance.

use std::sync::Arc;

use dragonfly_api::{Record, given, keys};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::pods::{self, Membership};
use super::revision::Revision;
use super::storage::{self, Place};
use super::upkeep::Outcome;
use super::{Context, Key, Stored, rights};
use crate::election::{Member, Observed, Route, SaveBeforeStop, Schedule, Timeouts};
use crate::objects::merge::{Claim, Owner};
use crate::objects::pod::SNAPSHOT_VOLUME;
use crate::objects::{Kind, admin_port, stranded};

/// A pass walks the wanted ordinals, so an absurd size must not hold up other instances.
const MOST_PODS: u32 = 10_000;

pub(super) struct Snapshot {
    pub resource: Arc<Stored>,
    pub stateful_set: Option<Arc<DynamicObject>>,
    /// What a pod must be made from, if the spec can be read.
    pub revision: Option<Revision>,
    pub budget: Option<Arc<DynamicObject>>,
    pub claims: Vec<Arc<DynamicObject>>,
    /// Those that lead to the master.
    pub services: Vec<Arc<DynamicObject>>,
    /// The members, by ordinal.
    pub pods: Vec<(u32, Arc<Pod>)>,
    /// Pods that carry the instance's labels, and are not its own.
    pub strangers: Vec<Arc<Pod>>,
    /// Some pods may be members without our knowing, so no election is safe.
    pub incomplete: bool,
}

impl Snapshot {
    pub(super) fn cached(context: &Context, key: &Key) -> Option<Self> {
        let resource = context.instances.get(key, &key.name)?;
        Some(Self::new(
            context,
            key,
            resource,
            context.pods.of(key),
            context.owned_by(Kind::Service, key),
        ))
    }

    pub(super) fn new(
        context: &Context,
        key: &Key,
        resource: Arc<Stored>,
        candidates: Vec<Arc<Pod>>,
        mut services: Vec<Arc<DynamicObject>>,
    ) -> Self {
        let owner =
            Owner { name: &key.name, uid: resource.metadata.uid.as_deref().unwrap_or_default() };
        let is_ours = |object: &Arc<DynamicObject>| {
            !matches!(owner.claim(&json!({"metadata": object.metadata})), Claim::Foreign(_))
        };
        let wanted = resource.spec.as_ref().map_or(&*key.name, |spec| spec.service_name(&key.name));
        services.retain(|service| {
            let is_own = match service.metadata.name.as_deref() == Some(wanted) {
                true => is_ours(service),
                false => owner.has_made(&json!({"metadata": service.metadata})),
            };
            is_own && !service.labels().contains_key(keys::SERVICE)
        });
        let named_alike = |kind| context.owned.get(&kind)?.get(key, &key.name).filter(is_ours);
        let stateful_set = named_alike(Kind::StatefulSet);
        let set_uid = stateful_set.as_ref().and_then(|set| set.uid());
        let mut snapshot = Self {
            revision: None,
            budget: named_alike(Kind::PodDisruptionBudget),
            claims: context.claims.of(key),
            resource,
            stateful_set,
            services,
            pods: Vec::new(),
            strangers: Vec::new(),
            incomplete: rights::is_blind(context, key),
        };
        for pod in candidates {
            match pods::membership(&pod, &key.name, set_uid.as_deref()) {
                Membership::Member(ordinal) => snapshot.pods.push((ordinal, pod)),
                Membership::Unsure => snapshot.incomplete = true,
                Membership::Former => {}
                Membership::Stranger => snapshot.strangers.push(pod),
            }
        }
        snapshot.pods.sort_by_key(|(ordinal, _)| *ordinal);
        snapshot.revision = Revision::new(&snapshot);
        snapshot
    }

    /// Whether the admin port that new pods will follow needs TLS.
    pub(super) fn master_has_tls(&self) -> bool {
        let Ok(spec) = &self.resource.spec else { return false };
        let master = self
            .resource
            .status
            .record
            .as_ref()
            .and_then(|record| self.pod(&record.master.as_ref()?.uid));
        // A standby's pods follow a master without TLS.
        spec.replica_of.is_none()
            && master.map_or(admin_port::has_tls(spec), |master| pods::protection(master).tls)
    }

    /// Whether the same servers would be asked.
    pub(super) fn has_same_pods(&self, other: &Self) -> bool {
        let address = |(_, pod): &(u32, Arc<Pod>)| (pod.uid(), pods::ip(pod));
        self.pods.iter().map(address).eq(other.pods.iter().map(address))
    }

    pub(super) fn pod(&self, uid: &str) -> Option<&Pod> {
        self.pods
            .iter()
            .map(|(_, pod)| pod.as_ref())
            .find(|pod| pod.metadata.uid.as_deref() == Some(uid))
    }

    pub(super) fn cron(&self) -> Option<&str> {
        given(&self.resource.spec.as_ref().ok()?.snapshot.as_ref()?.cron)
    }

    /// The StatefulSet's size.
    pub(super) fn size(&self) -> Option<i64> {
        self.stateful_set.as_ref()?.data.pointer("/spec/replicas")?.as_i64()
    }

    /// Where a new pod would keep its snapshots.
    pub(super) fn next_place(&self) -> Option<Place> {
        storage::place(&self.next_pod()?)
    }

    /// A pod as the StatefulSet would make it now.
    pub(super) fn next_pod(&self) -> Option<Pod> {
        let (_, pod) = stranded::pod(&json!(self.stateful_set.as_deref()?), 0);
        let mut pod: Pod = serde_json::from_value(pod).ok()?;
        pod.metadata.namespace = self.resource.namespace();
        Some(pod)
    }

    /// The claims that were made from the template of this name, each with its ordinal.
    pub(super) fn claims_for(&self, volume: &str) -> impl Iterator<Item = (u32, &DynamicObject)> {
        let stem = format!("{volume}-{}", self.resource.name_any());
        let staying =
            self.claims.iter().filter(|claim| claim.metadata.deletion_timestamp.is_none());
        staying.filter_map(move |claim| {
            Some((pods::ordinal(&claim.name_any(), &stem)?, claim.as_ref()))
        })
    }

    /// Whether the election has closed the disruption budget, if that is the default one.
    pub(super) fn budget_closed(&self) -> Option<bool> {
        let asked = self.resource.spec.as_ref().ok()?.pdb.clone().unwrap_or_default();
        let budget = self.budget.as_ref().filter(|_| asked == Default::default())?;
        Some(budget.annotations().contains_key(keys::SOLE_COPY))
    }

    /// `outcome` is the upkeep's, if it has dealt with this generation.
    pub(super) fn observed(&self, mut members: Vec<Member>, outcome: Option<&Outcome>) -> Observed {
        let spec = self.resource.spec.as_ref().ok();
        let spec_holds = outcome.is_none_or(|outcome| !outcome.pods_held_back);
        let (asked, running) = (spec.map(|spec| i64::from(spec.replicas)), self.size());
        let wanted = if spec_holds { asked.or(running) } else { running.or(asked) };
        let count = |pods: Option<i64>| Some(u32::try_from(pods?).ok()?.min(MOST_PODS));
        for (member, (_, pod)) in members.iter_mut().zip(&self.pods) {
            member.zone = outcome.and_then(|outcome| outcome.zones.get(pods::node(pod)?).cloned());
        }
        let annotation = |key| self.resource.annotations().get(key).cloned();
        let has_claims = self
            .revision
            .as_ref()
            .is_some_and(|revision| revision.claims.contains(&SNAPSHOT_VOLUME));
        let master_only = spec
            .and_then(|spec| spec.snapshot.as_ref())
            .is_some_and(|snapshot| snapshot.enable_on_master_only);
        let failover = spec.and_then(|spec| spec.failover.clone()).unwrap_or_default();
        Observed {
            name: self.resource.name_any(),
            wanted: count(wanted).unwrap_or(1),
            size: count(running).unwrap_or(0),
            applied: outcome.is_some()
                && spec_holds
                && self.revision.as_ref().is_some_and(|revision| revision.is_in_force),
            claims: self
                .claims_for(SNAPSHOT_VOLUME)
                .filter(|(ordinal, _)| has_claims && *ordinal < MOST_PODS)
                .map(|(ordinal, claim)| (ordinal, record(claim)))
                .collect(),
            source: spec.and_then(|spec| Some(spec.replica_of.as_ref()?.address())),
            members,
            record: self.resource.status.record.clone().unwrap_or_default(),
            routes: self.services.iter().map(|service| route(service)).collect(),
            elect: annotation(keys::ELECT),
            switchover: annotation(keys::SWITCHOVER).filter(|request| !request.is_empty()),
            rollout: spec.and_then(|spec| spec.rollout.clone()).unwrap_or_default(),
            paused: spec.is_some_and(|spec| spec.paused),
            budget_closed: self.budget_closed(),
            schedule: self
                .cron()
                .filter(|_| spec_holds)
                .map(|_| if master_only { Schedule::MasterOnly } else { Schedule::EveryPod }),
            timeouts: Timeouts::new(&failover),
            self_fence: failover.self_fence,
            save_before_stop: SaveBeforeStop::Due,
        }
    }
}

fn route(service: &DynamicObject) -> Route {
    let selector = service.data.pointer("/spec/selector");
    Route {
        pin: selector
            .and_then(|selector| selector.get(keys::POD_NAME))
            .and_then(Value::as_str)
            .map(String::from),
        record: record(service),
    }
}

fn record(object: &DynamicObject) -> Record {
    let copy = object.annotations().get(keys::RECORD);
    copy.and_then(|copy| serde_json::from_str(copy).ok()).unwrap_or_default()
}
