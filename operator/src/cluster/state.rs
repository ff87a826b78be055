//! What Kubernetes stores about one cluster.

use std::sync::Arc;

use dragonfly_api::{BackupInfo, BackupStorage, Record, SlotMap, condition, given, keys, limits};
use dragonfly_server::cluster::ShardAddress;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use crate::build::pod::SNAPSHOT_VOLUME;
use crate::build::{Kind, shard};
use crate::instance::state::cluster::StoredCluster;
use crate::instance::state::runs::Run;
use crate::instance::state::{Context, KubeState, Stored, pods};
use crate::k8s::Key;

pub struct ClusterState {
    pub resource: Arc<StoredCluster>,
    /// By number, up to the last that exists, has a PVC, or is in the map.
    pub shards: Vec<ShardState>,
}

pub struct ShardState {
    pub key: Key,
    pub instance: Option<KubeState>,
    pub record: Record,
    pub pvcs: Vec<Arc<PersistentVolumeClaim>>,
    pub address: ShardAddress,
}

/// How far `spec.template.bootstrap` has come. Shard 0 loads first, and so chooses the backup.
pub enum Bootstrap {
    Unneeded,
    Pending,
    Chosen(Box<(BackupStorage, BackupInfo)>),
}

impl ClusterState {
    pub fn cached(context: &Context, key: &Key) -> Option<Self> {
        let resource = context.clusters.get(key, &key.name)?;
        let mapped = resource.status.slot_map.as_ref().map_or(0, |map| map.slots.len());
        let has_objects = |number: &usize| {
            let key = resource.shard_key(*number);
            is_shard(context, &resource, &key) || !context.pvcs.versions(&key).is_empty()
        };
        let count = (0..limits::SHARDS).rfind(has_objects).map_or(0, |last| last + 1).max(mapped);
        let shards = (0..count).map(|number| ShardState::new(context, &resource, number)).collect();
        Some(Self { resource, shards })
    }

    pub fn has_map(&self) -> bool {
        let mut copies = self.shards.iter().flat_map(ShardState::copies);
        self.resource.status.slot_map.is_some() || copies.any(|copy| copy.is_some())
    }

    /// The name of the first recorded master that is Ready, and in cluster mode.
    pub fn first_master(&self) -> Option<String> {
        let mut masters =
            self.shards.iter().filter_map(|it| it.instance.as_ref()?.recorded_master());
        let first = masters.find(|pod| {
            pods::has_condition(pod, "Ready") && pod.labels().contains_key(keys::CLUSTER)
        });
        first.map(|pod| pod.name_any())
    }

    pub fn bootstrap(&self, context: &Context) -> Bootstrap {
        let is_asked = self.resource.spec.template.as_ref().is_ok_and(|it| it.bootstrap.is_some());
        if !is_asked || self.resource.spec.first_shard.is_some() || self.has_map() {
            return Bootstrap::Unneeded;
        }
        let Some(first) = self.shards.first().filter(|shard| shard.record.master.is_some()) else {
            return Bootstrap::Pending;
        };
        // With none, it had data of its own.
        let Some(loaded) = &first.record.restore else { return Bootstrap::Unneeded };
        let restores = context.restores.of(&first.key);
        let restore = restores.iter().find(|it| it.uid().as_ref() == Some(&loaded.uid));
        let chosen =
            restore.and_then(|it| it.status().storage.clone().zip(it.status().backup.clone()));
        chosen.map_or(Bootstrap::Pending, |chosen| Bootstrap::Chosen(chosen.into()))
    }
}

/// One that an earlier cluster of this name owns is about to be collected.
fn is_shard(context: &Context, cluster: &StoredCluster, key: &Key) -> bool {
    context.instances.get(key, &key.name).is_some_and(|instance| {
        instance.labels().get(keys::CLUSTER) == cluster.metadata.name.as_ref()
            && instance.metadata.deletion_timestamp.is_none()
            && other_owner(&instance, cluster).is_none()
    })
}

pub fn other_owner(instance: &Stored, cluster: &StoredCluster) -> Option<String> {
    let owner = instance.owner_references().iter().find(|it| it.controller == Some(true))?;
    (Some(&owner.uid) != cluster.metadata.uid.as_ref())
        .then(|| format!("{} {}", owner.kind, owner.name))
}

impl ShardState {
    fn new(context: &Context, cluster: &StoredCluster, number: usize) -> Self {
        let key = cluster.shard_key(number);
        let instance = is_shard(context, cluster, &key).then(|| context.cached(&key)).flatten();
        let record =
            instance.as_ref().map(|it| it.observed(Vec::new(), None).latest_record().clone());
        let stem = format!("{SNAPSHOT_VOLUME}-{}", key.name);
        let mut pvcs = context.pvcs.of(&key);
        pvcs.retain(|pvc| pods::ordinal(&pvc.name_any(), &stem).is_some());
        let spec = instance.as_ref().and_then(|it| it.resource.spec.as_ref().ok());
        let services = context.owned_by(Kind::Service, &key);
        // No certificate names a cluster IP.
        let host = |name: &str| {
            let service = services.iter().find(|service| service.name_any() == name);
            let ip = service.and_then(|it| it.data.pointer("/spec/clusterIP")?.as_str());
            let has_tls = spec
                .is_some_and(|spec| spec.tls_secret_ref.iter().any(|it| given(&it.name).is_some()));
            ip.filter(|_| !has_tls)
                .map_or_else(|| format!("{name}.{}.svc", key.namespace), String::from)
        };
        let address = ShardAddress {
            id: shard::node_id(&key.namespace, &key.name),
            host: host(&key.name),
            read_host: spec
                .and_then(|spec| spec.read_service_name(&key.name))
                .map(|name| host(&name)),
        };
        Self { record: record.unwrap_or_default(), key, instance, pvcs, address }
    }

    pub fn resource(&self) -> Option<&Stored> {
        self.instance.as_ref().map(|instance| &*instance.resource)
    }

    pub fn holds(&self, type_: &str) -> bool {
        self.resource().is_some_and(|it| {
            it.status.observed_generation == it.metadata.generation && it.status.holds(type_)
        })
    }

    pub fn is_settled(&self) -> bool {
        let is_current = |it: &KubeState| {
            it.pods.iter().all(|(_, pod)| !it.is_outdated(pod) && !pods::is_terminating(pod))
        };
        [condition::READY, condition::UP_TO_DATE].iter().all(|type_| self.holds(type_))
            && self.instance.as_ref().is_some_and(is_current)
    }

    /// The `Dragonfly`'s first.
    pub fn copies(&self) -> impl Iterator<Item = Option<Arc<SlotMap>>> {
        let own = self.resource().map(|it| it.annotations());
        own.into_iter().chain(self.pvcs.iter().map(|pvc| pvc.annotations())).map(|annotations| {
            let copy = annotations.get(keys::SLOT_MAP)?;
            // Of a later format, the version may be all that can be read.
            let later = || {
                let version = serde_json::from_str::<serde_json::Value>(copy)
                    .ok()?
                    .get("version")?
                    .as_i64()?;
                Some(SlotMap { version: version.try_into().ok()?, ..SlotMap::default() })
            };
            serde_json::from_str(copy).ok().or_else(later).map(Arc::new)
        })
    }
}
