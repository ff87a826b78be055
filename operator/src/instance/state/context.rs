//! What all instances share: the client, the settings and the watched objects.

use std::collections::BTreeMap;
use std::sync::Arc;

use dragonfly_api::{DragonflyBackup, DragonflyRestore, DragonflyUser, keys};
use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolumeClaim, Pod};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{Api, DynamicObject};
use kube::runtime::events::Event;
use kube::{Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::cluster::{Shards, StoredCluster};
use super::reachability::Reached;
use super::reports::UserReports;
use super::runs::Runs;
use super::{KubeState, Labelled, Stored, pods};
use crate::build::{Kind, platform};
use crate::k8s::Key;
use crate::k8s::cache::{Cache, Kept, Watches};
use crate::k8s::events::Events;
use crate::k8s::lease::Leadership;
use crate::k8s::secrets::Secrets;

/// The routine checks of an instance keep their pace up to this many instances, and slow down from
/// there so that their sum stays the same.
const FULL_PACE: usize = 250;
/// A master's self-fence must hear a heartbeat every 2 s.
const SLOWEST_PACE: u32 = 4;
/// After a start every instance has objects to build and send.
const APPLIES_AT_ONCE: usize = 8;
/// A pass takes much memory while it lasts.
const PASSES_AT_ONCE: usize = 32;

pub struct Settings {
    /// Empty means all.
    pub namespaces: Vec<String>,
    pub operator_namespace: String,
    pub default_image: String,
    /// The operator's own, which has the program for backups.
    pub job_image: Option<String>,
    pub cluster: platform::Cluster,
    pub max_instances: usize,
}

pub struct Context {
    pub client: Client,
    pub settings: Settings,
    pub leadership: Leadership,
    pub events: Events,
    pub instances: Cache<Stored>,
    pub clusters: Cache<StoredCluster>,
    pub pods: Cache<Pod>,
    pub pvcs: Cache<PersistentVolumeClaim>,
    pub users: Cache<DragonflyUser>,
    pub backups: Cache<DragonflyBackup>,
    pub restores: Cache<DragonflyRestore>,
    pub job_pods: Cache<Pod>,
    /// Other people's NetworkPolicies that limit egress, by namespace.
    pub egress_policies: Cache<NetworkPolicy>,
    pub restored_slices: [Cache<EndpointSlice>; 2],
    pub owned: BTreeMap<Kind, Cache<DynamicObject>>,
    pub secrets: Secrets,
    pub reached: Reached,
    pub shards: Shards,
    pub user_reports: UserReports,
    pub apply_turns: Semaphore,
    pub pass_turns: Semaphore,
}

impl Context {
    pub fn watch(
        client: Client,
        settings: Settings,
        leadership: Leadership,
        watches: &Watches,
        secrets: Secrets,
        user_reports: UserReports,
    ) -> Self {
        // All that a Service of ours could select, so that foreign pods are seen too.
        let labelled = format!("{}=dragonfly,{}", keys::NAME, keys::APP);
        // By label, since a restore strips the owner references.
        let by_label = |object: &DynamicObject| object.labels().get(keys::INSTANCE).cloned();
        let owned =
            |kind: Kind| (kind, watches.add_untyped(&kind.resource(), keys::INSTANCE, by_label));
        Self {
            events: Events::new(&client),
            instances: watches.add("", |it: &Stored| it.metadata.name.clone(), Kept::decoded),
            clusters: watches.add("", |it: &StoredCluster| it.metadata.name.clone(), Kept::decoded),
            // Pods are only ever patched, so they need not be whole.
            pods: watches.add(&labelled, app, |mut pod| {
                pods::drop_unread(&mut pod);
                Kept::json(pod)
            }),
            pvcs: watches.add(&labelled, app, Kept::json),
            users: watches.add("", |_| Some(String::new()), Kept::decoded),
            backups: watches.add(
                "",
                |it: &DragonflyBackup| Some(it.spec.instance.clone()),
                Kept::decoded,
            ),
            restores: watches.add(
                "",
                |it: &DragonflyRestore| Some(it.spec.instance.clone()),
                Kept::decoded,
            ),
            job_pods: watches.add(
                keys::JOB_OF,
                |it: &Pod| it.labels().get(keys::JOB_OF).cloned(),
                Kept::json,
            ),
            egress_policies: watch_egress_policies(watches),
            restored_slices: watch_restored_slices(watches),
            owned: Kind::ALL.map(owned).into(),
            reached: Reached::default(),
            shards: Shards::default(),
            apply_turns: Semaphore::new(APPLIES_AT_ONCE),
            pass_turns: Semaphore::new(PASSES_AT_ONCE),
            client,
            settings,
            leadership,
            secrets,
            user_reports,
        }
    }

    pub fn cached(&self, key: &Key) -> Option<KubeState> {
        let resource = self.instances.get(key, &key.name)?;
        Some(KubeState::new(resource, self.labelled(key)))
    }

    pub fn runs(&self, key: &Key) -> Runs {
        Runs { backups: self.backups.of(key), restores: self.restores.of(key) }
    }

    pub fn labelled(&self, key: &Key) -> Labelled {
        Labelled {
            stateful_sets: self.typed(Kind::StatefulSet, key),
            pdbs: self.typed(Kind::PodDisruptionBudget, key),
            services: self.typed(Kind::Service, key),
            pods: self.pods.of(key),
            pvcs: self.pvcs.of(key),
            incomplete: self.is_blind(key),
        }
    }

    /// Whether the caches could hide the instance's master, or a Service that leads elsewhere.
    pub fn is_blind(&self, key: &Key) -> bool {
        let mut needed = [Kind::Service, Kind::StatefulSet].into_iter();
        self.pods.lack(key).is_some()
            || needed.any(|kind| self.owned.get(&kind).is_some_and(|all| all.lack(key).is_some()))
    }

    /// How many times longer than usual the pauses between routine checks are.
    pub fn slowdown(&self) -> u32 {
        let times = self.instances.count().div_ceil(FULL_PACE);
        u32::try_from(times).unwrap_or(SLOWEST_PACE).clamp(1, SLOWEST_PACE)
    }

    pub fn api<K>(&self, key: &Key) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    {
        Api::namespaced(self.client.clone(), &key.namespace)
    }

    pub fn owned_api(&self, kind: Kind, key: &Key) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &key.namespace, &kind.resource())
    }

    pub fn written(&self, kind: Kind, key: &Key, object: DynamicObject) {
        if let Some(cache) = self.owned.get(&kind) {
            cache.written(key, object);
        }
    }

    pub fn owned_by(&self, kind: Kind, key: &Key) -> Vec<Arc<DynamicObject>> {
        self.owned.get(&kind).map(|cache| cache.of(key)).unwrap_or_default()
    }

    pub fn typed<K: DeserializeOwned>(&self, kind: Kind, key: &Key) -> Vec<K> {
        self.owned.get(&kind).map(|cache| cache.typed(key)).unwrap_or_default()
    }

    pub fn publish(&self, key: &Key, uid: &str, event: Event) {
        let about = ObjectReference {
            api_version: Some(Stored::api_version(&()).into()),
            kind: Some(Stored::kind(&()).into()),
            namespace: Some(key.namespace.clone()),
            name: Some(key.name.clone()),
            uid: Some(uid.into()),
            ..Default::default()
        };
        self.events.publish(&about, event);
    }
}

fn app(object: &impl ResourceExt) -> Option<String> {
    object.labels().get(keys::APP).cloned()
}

fn watch_egress_policies(watches: &Watches) -> Cache<NetworkPolicy> {
    let limits_egress = |policy: &NetworkPolicy| {
        let types = policy.spec.as_ref()?.policy_types.as_ref()?;
        types.iter().any(|type_| type_ == "Egress").then(String::new)
    };
    // Only which pods it selects is of interest.
    watches.add(&format!("!{}", keys::INSTANCE), limits_egress, |mut policy| {
        policy.metadata.annotations = None;
        policy.spec.iter_mut().for_each(|spec| (spec.ingress, spec.egress) = (None, None));
        Kept::decoded(policy)
    })
}

/// Slices have their Service's labels: ours, or the Go operator's. Kubernetes gives each that it
/// makes an owner, and only pods of its own namespace. The others are kept.
fn watch_restored_slices(watches: &Watches) -> [Cache<EndpointSlice>; 2] {
    let if_restored = |slice: &EndpointSlice| {
        let mut pods = slice.endpoints.iter().filter_map(|it| it.target_ref.as_ref());
        let is_restored = slice.owner_references().is_empty()
            || pods.any(|pod| pod.namespace.is_some() && pod.namespace != slice.metadata.namespace);
        slice.labels().get(keys::INSTANCE).cloned().or(app(slice)).filter(|_| is_restored)
    };
    let own = "endpointslice.kubernetes.io/managed-by=endpointslice-controller.k8s.io";
    let earlier = format!("!{},app.kubernetes.io/managed-by=dragonfly-operator", keys::INSTANCE);
    [keys::INSTANCE, &earlier]
        .map(|labels| watches.add(&format!("{own},{labels}"), if_restored, Kept::json))
}
