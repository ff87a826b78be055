//! An instance and its pods, as Kubernetes stores them.

use anyhow::{Result, ensure};
use dragonfly_api::{DragonflySpec, condition, keys};
use dragonfly_operator::instance::state::cluster::StoredCluster;
use dragonfly_operator::instance::state::{Stored, pods, snapshot_location};
use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;

use crate::cluster;
use crate::kubectl::Kubectl;

pub const KIND: &str = "dragonflies.dragonflydb.io";

pub struct Instance {
    pub name: String,
    pub resource: Stored,
    /// By ordinal.
    pub pods: Vec<Pod>,
}

impl Instance {
    pub async fn named(kubectl: &Kubectl, name: &str) -> Result<Self> {
        let resource = kubectl.get(&[&format!("{KIND}/{name}")]).await?;
        Ok(Self::new(resource, &pods(kubectl, &format!("{}={name}", keys::APP)).await?))
    }

    /// A cluster's shards, in their order.
    pub async fn of_cluster(kubectl: &Kubectl, name: &str) -> Result<Vec<Self>> {
        let shards: Vec<Stored> =
            kubectl.list(&[KIND, &format!("--selector={}={name}", keys::CLUSTER)]).await?;
        let pods = pods(kubectl, keys::APP).await?;
        let mut shards: Vec<_> = shards.into_iter().map(|shard| Self::new(shard, &pods)).collect();
        shards.sort_by_key(|shard| Some(shard.spec()?.shard_of.as_ref()?.number));
        Ok(shards)
    }

    /// The instance or the cluster of this name, or with none all those of the namespace.
    pub async fn with_clusters(
        kubectl: &Kubectl,
        name: Option<&str>,
    ) -> Result<(Vec<StoredCluster>, Vec<Self>)> {
        let clusters = cluster::chosen(kubectl, name).await;
        let instances = match name {
            Some(name) if !clusters.is_empty() => Self::of_cluster(kubectl, name).await?,
            Some(name) => vec![Self::named(kubectl, name).await?],
            None => {
                let resources: Vec<Stored> = kubectl.list(&[KIND]).await?;
                let pods = pods(kubectl, keys::APP).await?;
                resources.into_iter().map(|resource| Self::new(resource, &pods)).collect()
            }
        };
        ensure!(
            !instances.is_empty() || !clusters.is_empty(),
            "this namespace has no Dragonfly; name another with -n"
        );
        Ok((clusters, instances))
    }

    pub fn new(resource: Stored, candidates: &[Pod]) -> Self {
        let name = resource.name_any();
        let ordinal = |pod: &Pod| pods::ordinal(&pod.name_any(), &name);
        let is_own =
            |pod: &&Pod| pod.labels().get(keys::APP) == Some(&name) && ordinal(pod).is_some();
        let mut pods: Vec<_> = candidates.iter().filter(is_own).cloned().collect();
        pods.sort_by_key(ordinal);
        Self { name, resource, pods }
    }

    pub fn namespace(&self) -> String {
        self.resource.namespace().unwrap_or_default()
    }

    pub fn spec(&self) -> Option<&DragonflySpec> {
        self.resource.spec.as_ref().ok()
    }

    pub fn is_emptied_by_restart(&self) -> bool {
        self.spec().is_some_and(|spec| spec.replicas == 1 && spec.replica_of.is_none())
            && self.pods.iter().any(|pod| snapshot_location::place(pod).is_none())
    }

    pub fn service_name(&self) -> &str {
        self.spec().map_or(&self.name, |spec| spec.service_name(&self.name))
    }

    pub fn labelled_master(&self) -> Option<&Pod> {
        self.pods
            .iter()
            .find(|pod| pod.labels().get(keys::ROLE).is_some_and(|role| role == "master"))
    }

    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.resource.status.condition(type_)
    }

    pub fn holds(&self, type_: &str) -> bool {
        self.resource.status.holds(type_)
    }

    /// Whether this operator has written its status. The Go operator writes no conditions.
    pub fn is_managed(&self) -> bool {
        self.condition(condition::READY).is_some()
    }

    /// The warnings about an object, oldest first.
    pub async fn warnings(kubectl: &Kubectl, kind: &str, name: &str) -> Result<Vec<Event>> {
        let fields = format!(
            "--field-selector=type=Warning,involvedObject.kind={kind},involvedObject.name={name}"
        );
        let mut events: Vec<Event> = kubectl.list(&["events", &fields]).await?;
        events.sort_by_key(|event| event.creation_timestamp());
        Ok(events)
    }
}

async fn pods(kubectl: &Kubectl, app: &str) -> Result<Vec<Pod>> {
    kubectl.list(&["pods", &format!("--selector={}=dragonfly,{app}", keys::NAME)]).await
}
