//! What Kubernetes stores about one instance.

pub mod cluster;
pub mod context;
pub mod live_read;
mod observed;
pub mod pods;
pub mod reachability;
pub mod references;
pub mod reports;
pub mod revision;
pub mod runs;
pub mod sizing;
pub mod snapshot_location;
pub mod status_store;
mod stored;

use std::sync::Arc;

use dragonfly_api::keys;
use dragonfly_planner::{Place, Revision};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;

use crate::build::merge::Owner;
use crate::build::{admin_port, stranded};
pub use context::{Context, Settings};
use pods::Membership;
pub use stored::Stored;

/// The objects that carry an instance's labels, whoever they belong to.
#[derive(Clone, Default)]
pub struct Labelled {
    pub stateful_sets: Vec<StatefulSet>,
    pub pdbs: Vec<PodDisruptionBudget>,
    pub services: Vec<Service>,
    pub pods: Vec<Arc<Pod>>,
    pub pvcs: Vec<Arc<PersistentVolumeClaim>>,
    /// A watch is refused, so there may be more.
    pub incomplete: bool,
}

pub struct KubeState {
    pub resource: Arc<Stored>,
    pub stateful_set: Option<StatefulSet>,
    pub pdb: Option<PodDisruptionBudget>,
    pub pvcs: Vec<Arc<PersistentVolumeClaim>>,
    /// Those that lead to the master.
    pub services: Vec<Service>,
    /// The members, by ordinal.
    pub pods: Vec<(u32, Arc<Pod>)>,
    /// Pods that carry the instance's labels, and are not its own.
    pub foreign_pods: Vec<Arc<Pod>>,
    /// Some pods may be members without our knowing, so no election is safe.
    pub incomplete: bool,
    /// What a pod must be made from, if the spec can be read.
    pub revision: Option<Revision>,
    /// What the StatefulSet would make one from now.
    pub next_revision: Option<Revision>,
}

impl KubeState {
    pub fn new(resource: Arc<Stored>, all: Labelled) -> Self {
        let (name, uid) = (resource.name_any(), resource.uid().unwrap_or_default());
        let owner = Owner { name: &name, uid: &uid };
        let wanted = resource.spec.as_ref().map_or(&*name, |spec| spec.service_name(&name));
        let leads_to_master = |service: &Service| {
            let is_own = match service.name_any() == wanted {
                true => owner.may_manage(&service.metadata),
                false => owner.has_made(&service.metadata),
            };
            is_own && !service.labels().contains_key(keys::SERVICE)
        };
        let mut state = Self {
            stateful_set: named_alike(owner, all.stateful_sets),
            pdb: named_alike(owner, all.pdbs),
            pvcs: all.pvcs,
            services: all.services.into_iter().filter(leads_to_master).collect(),
            resource,
            pods: Vec::new(),
            foreign_pods: Vec::new(),
            incomplete: all.incomplete,
            revision: None,
            next_revision: None,
        };
        let set_uid = state.stateful_set.as_ref().and_then(|set| set.uid());
        for pod in all.pods {
            match pods::membership(&pod, &name, set_uid.as_deref()) {
                Membership::Member(ordinal) => state.pods.push((ordinal, pod)),
                Membership::Unsure => state.incomplete = true,
                Membership::Former => {}
                Membership::Foreign => state.foreign_pods.push(pod),
            }
        }
        state.pods.sort_by_key(|(ordinal, _)| *ordinal);
        state.next_revision = state.next_pod().as_ref().map(revision::of);
        state.revision =
            state.resource.spec.as_ref().ok().map(|spec| revision::wanted(spec, &state));
        state
    }

    /// The pod that the status records as the master, if it still exists.
    pub fn recorded_master(&self) -> Option<&Pod> {
        self.pod(&self.resource.status.record.as_ref()?.master.as_ref()?.uid)
    }

    /// Whether the port that new pods will follow needs TLS.
    pub fn master_has_tls(&self) -> bool {
        let Ok(spec) = &self.resource.spec else { return false };
        let master = self.recorded_master();
        match &spec.replica_of {
            Some(source) => source.tls,
            None => master.map_or(admin_port::has_tls(spec), |master| pods::protection(master).tls),
        }
    }

    /// Whether the same servers would be asked.
    pub fn has_same_pods(&self, other: &Self) -> bool {
        let address = |(_, pod): &(u32, Arc<Pod>)| (pod.uid(), pods::ip(pod));
        self.pods.iter().map(address).eq(other.pods.iter().map(address))
    }

    pub fn pod(&self, uid: &str) -> Option<&Pod> {
        self.pods
            .iter()
            .map(|(_, pod)| pod.as_ref())
            .find(|pod| pod.metadata.uid.as_deref() == Some(uid))
    }

    pub fn cron(&self) -> Option<&str> {
        self.resource.spec.as_ref().ok()?.snapshot.as_ref()?.schedule()
    }

    /// The StatefulSet's size.
    pub fn size(&self) -> Option<i64> {
        Some(self.stateful_set.as_ref()?.spec.as_ref()?.replicas?.into())
    }

    /// Where a new pod would keep its snapshots.
    pub fn next_place(&self) -> Option<Place> {
        self.next_revision.as_ref()?.snapshots.clone()
    }

    /// A pod as the StatefulSet would make it now.
    pub fn next_pod(&self) -> Option<Pod> {
        Some(stranded::pod_with_pvcs(self.stateful_set.as_ref()?, 0).0)
    }

    /// Whether the StatefulSet controller would make an up-to-date pod now.
    pub fn is_template_current(&self) -> bool {
        let is_observed = self.stateful_set.as_ref().is_some_and(|set| {
            let observed = set.status.as_ref().and_then(|status| status.observed_generation);
            set.metadata.deletion_timestamp.is_none() && observed == set.metadata.generation
        });
        let both = self.revision.as_ref().zip(self.next_revision.as_ref());
        is_observed && both.is_some_and(|(wanted, next)| wanted.is_met_by(next))
    }

    /// The PVCs that were made from the template of this name, each with its ordinal.
    pub fn pvcs_for(&self, volume: &str) -> impl Iterator<Item = (u32, &PersistentVolumeClaim)> {
        let stem = format!("{volume}-{}", self.resource.name_any());
        let staying = self.pvcs.iter().filter(|pvc| pvc.metadata.deletion_timestamp.is_none());
        staying.filter_map(move |pvc| Some((pods::ordinal(&pvc.name_any(), &stem)?, pvc.as_ref())))
    }

    /// Whether the PDB blocks evictions, if that is the default one.
    pub fn is_pdb_closed(&self) -> Option<bool> {
        let asked = self.resource.spec.as_ref().ok()?.pdb.clone().unwrap_or_default();
        let pdb = self.pdb.as_ref().filter(|_| asked == Default::default())?;
        Some(pdb.annotations().contains_key(keys::SOLE_COPY))
    }
}

fn named_alike<K: ResourceExt>(owner: Owner, all: Vec<K>) -> Option<K> {
    all.into_iter()
        .find(|object| object.name_any() == owner.name && owner.may_manage(object.meta()))
}
