//! All that the doctor goes by.

use std::time::Duration;

use anyhow::Result;
use dragonfly_operator::instance::state::pods;
use dragonfly_operator::k8s::lease;
use futures::future::join_all;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Node, PersistentVolumeClaim, Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::instance::Instance;
use crate::kubectl::Kubectl;
use crate::reading::{DEADLINE, Reading};

/// Either operator renews its Lease more often than this.
const RENEWAL: Duration = Duration::from_secs(3);
/// On a busy machine, a renewal can be this many times late.
const LOOKS: usize = 4;

pub struct Evidence {
    pub instance: Instance,
    /// In the pods' order.
    pub readings: Vec<Result<Reading, String>>,
    pub service: Option<Service>,
    /// The pods that the Service sends clients to.
    pub endpoints: Vec<String>,
    pub has_stateful_set: bool,
    /// Of the namespace, oldest first.
    pub warnings: Vec<Event>,
    pub pvcs: Vec<PersistentVolumeClaim>,
    /// Each of these is None if it may not be asked.
    pub nodes: Option<Vec<Node>>,
    pub storage_classes: Option<Vec<String>>,
    pub has_operator: Option<bool>,
}

pub fn is_forbidden(why: &str) -> bool {
    why.to_lowercase().contains("forbidden")
}

/// Whether somebody renews the Lease. Our clock may be wrong, so an old one is looked at again.
pub async fn has_operator(kubectl: &Kubectl) -> Option<bool> {
    let renewals = async || {
        let named = format!("--field-selector=metadata.name={}", lease::NAME);
        let leases: Vec<Lease> =
            kubectl.list(&["leases", "--all-namespaces", &named]).await.ok()?;
        let held = leases
            .into_iter()
            .filter_map(|lease| lease.spec)
            .filter(|it| dragonfly_api::given(&it.holder_identity).is_some());
        Some(held.filter_map(|spec| Some(spec.renew_time?.0)).collect::<Vec<_>>())
    };
    let first = renewals().await?;
    if first.iter().any(|time| Timestamp::now().duration_since(*time).unsigned_abs() < RENEWAL) {
        return Some(true);
    }
    for _ in 0..LOOKS {
        tokio::time::sleep(RENEWAL).await;
        if renewals().await?.iter().any(|time| !first.contains(time)) {
            return Some(true);
        }
    }
    Some(false)
}

impl Evidence {
    pub async fn gather(
        kubectl: &Kubectl,
        instance: Instance,
        has_operator: Option<bool>,
    ) -> Result<Self> {
        let named = |name: &str| format!("--field-selector=metadata.name={name}");
        let of_service =
            format!("--selector=kubernetes.io/service-name={}", instance.service_name());
        let (service, set) = (named(instance.service_name()), named(&instance.name));
        let (services, slices, sets, mut warnings, pvcs, nodes, classes) = tokio::try_join!(
            async { kubectl.list::<Service>(&["services", &service]).await },
            async { kubectl.list::<EndpointSlice>(&["endpointslices", &of_service]).await },
            async { kubectl.list::<serde::de::IgnoredAny>(&["statefulsets", &set]).await },
            kubectl.list::<Event>(&["events", "--field-selector=type=Warning"]),
            async { Ok(kubectl.list(&["persistentvolumeclaims"]).await.unwrap_or_default()) },
            async { Ok(kubectl.list::<Node>(&["nodes"]).await.ok()) },
            async { Ok(kubectl.list::<StorageClass>(&["storageclasses"]).await.ok()) },
        )?;
        warnings.sort_by_key(|event| event.last_timestamp.clone().or(event.creation_timestamp()));
        let serving = slices.into_iter().flat_map(|slice| slice.endpoints).filter(|endpoint| {
            endpoint
                .conditions
                .as_ref()
                .is_none_or(|state| state.serving.or(state.ready) != Some(false))
        });
        let mut endpoints: Vec<_> =
            serving.filter_map(|endpoint| endpoint.target_ref?.name).collect();
        // A dual-stack Service lists each pod twice.
        endpoints.sort();
        endpoints.dedup();
        let mut evidence = Self {
            readings: Reading::of_all(kubectl, &instance.pods).await,
            instance,
            service: services.into_iter().next(),
            endpoints,
            has_stateful_set: !sets.is_empty(),
            warnings,
            pvcs,
            nodes,
            storage_classes: classes.map(|all| all.iter().map(ResourceExt::name_any).collect()),
            has_operator,
        };
        // A busy node is slow to run a command, so one failure proves nothing.
        let again = evidence.servers().map(async |(pod, reading)| match reading {
            Err(_) if evidence.lost_node(pod).is_none() => {
                Reading::of(kubectl, pod, DEADLINE * 3).await
            }
            reading => reading.cloned().map_err(String::clone),
        });
        evidence.readings = join_all(again).await;
        Ok(evidence)
    }

    /// The message of the last warning with one of these reasons about an object.
    pub fn warning(&self, name: &str, uid: Option<String>, reasons: &[&str]) -> Option<String> {
        let found = self.warnings.iter().rfind(|event| {
            let about = &event.involved_object;
            about.name.as_deref() == Some(name)
                && (uid.is_none() || about.uid == uid)
                && event.reason.as_deref().is_some_and(|reason| reasons.contains(&reason))
        });
        found?.message.clone()
    }

    /// What Kubernetes says of the pod's node, if it has given that up.
    pub fn lost_node(&self, pod: &Pod) -> Option<String> {
        let name = pods::node(pod)?;
        let Some(node) = self.nodes.as_ref()?.iter().find(|node| node.name_any() == name) else {
            return Some("It is no longer in the cluster.".into());
        };
        let mut conditions = node.status.as_ref()?.conditions.iter().flatten();
        conditions.find(|it| it.type_ == "Ready" && it.status != "True")?.message.clone()
    }

    pub fn servers(&self) -> impl Iterator<Item = (&Pod, Result<&Reading, &String>)> {
        self.instance.pods.iter().zip(self.readings.iter().map(Result::as_ref))
    }

    /// With no status, as after a restore, the Service tells: only this operator pins it to a pod.
    pub fn is_the_go_operators(&self) -> bool {
        let selector =
            self.service.as_ref().and_then(|service| service.spec.as_ref()?.selector.as_ref());
        let is_unpinned =
            selector.is_some_and(|labels| !labels.contains_key(dragonfly_api::keys::POD_NAME));
        is_unpinned && !self.instance.is_managed()
    }

    /// Whether the status can be believed.
    pub fn is_attended(&self) -> bool {
        let resource = &self.instance.resource;
        self.has_operator != Some(false)
            && self.instance.is_managed()
            && resource.status.observed_generation == resource.metadata.generation
    }

    /// A command for the instance's namespace.
    pub fn kubectl(&self, line: impl std::fmt::Display) -> String {
        format!("kubectl -n {} {line}", self.instance.namespace())
    }
}
