//! What Kubernetes stores about one instance, from the caches or straight from the API server.

use std::sync::Arc;

use dragonfly_api::{given, keys};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, DynamicObject, ListParams};
use serde_json::{Value, json};

use super::pods::{self, Membership};
use super::{Context, Key, Stored};
use crate::election::{Member, Observed, Route, Schedule, Timeouts};
use crate::objects::merge::{Claim, Owner};
use crate::objects::{self, Kind};
use crate::request::{self, BRISK, within};

/// A pass walks the wanted ordinals, so an absurd size must not hold up other instances.
const MOST_PODS: u32 = 10_000;

pub(super) struct Snapshot {
    pub resource: Arc<Stored>,
    pub stateful_set: Option<Arc<DynamicObject>>,
    pub services: Vec<Arc<DynamicObject>>,
    /// The members, by ordinal.
    pub pods: Vec<(u32, Arc<Pod>)>,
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

    pub(super) async fn live(context: &Context, key: &Key) -> Result<Self, request::Error> {
        let selector: Vec<_> = objects::selector(&key.name)
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect();
        let of_pods = ListParams::default().labels(&selector.join(","));
        let of_services = ListParams::default().labels(&format!("{}={}", keys::INSTANCE, key.name));
        let instances = Api::<Stored>::namespaced(context.client.clone(), &key.namespace);
        let pods = Api::<Pod>::namespaced(context.client.clone(), &key.namespace);
        let services = context.api(Kind::Service, key);
        let all = async {
            tokio::try_join!(
                instances.get(&key.name),
                pods.list(&of_pods),
                services.list(&of_services)
            )
        };
        let (resource, pods, services) = within(BRISK, all).await?;
        let (pods, services) = (
            pods.into_iter().map(Arc::new).collect(),
            services.into_iter().map(Arc::new).collect(),
        );
        Ok(Self::new(context, key, Arc::new(resource), pods, services))
    }

    fn new(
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
        services.retain(is_ours);
        let stateful_set = context
            .owned_by(Kind::StatefulSet, key)
            .into_iter()
            .find(|set| set.name_any() == key.name && is_ours(set));
        let set_uid = stateful_set.as_ref().and_then(|set| set.uid());
        let mut snapshot =
            Self { resource, stateful_set, services, pods: Vec::new(), incomplete: false };
        for pod in candidates {
            match pods::membership(&pod, &key.name, set_uid.as_deref()) {
                Membership::Member(ordinal) => snapshot.pods.push((ordinal, pod)),
                Membership::Unsure => snapshot.incomplete = true,
                Membership::Stranger => {}
            }
        }
        snapshot.pods.sort_by_key(|(ordinal, _)| *ordinal);
        snapshot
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

    /// `spec_holds` says that the spec's size is, or is about to be, the StatefulSet's.
    pub(super) fn observed(&self, members: Vec<Member>, spec_holds: bool) -> Observed {
        let spec = self.resource.spec.as_ref().ok();
        let asked = spec.map(|spec| i64::from(spec.replicas));
        let running =
            self.stateful_set.as_ref().and_then(|set| set.data.pointer("/spec/replicas")?.as_i64());
        let wanted = if spec_holds { asked.or(running) } else { running.or(asked) };
        let master_only = spec
            .and_then(|spec| spec.snapshot.as_ref())
            .is_some_and(|snapshot| snapshot.enable_on_master_only);
        let failover = spec.and_then(|spec| spec.failover.clone()).unwrap_or_default();
        Observed {
            name: self.resource.name_any(),
            wanted: wanted.and_then(|count| u32::try_from(count).ok()).unwrap_or(1).min(MOST_PODS),
            members,
            record: self.resource.status.record.clone().unwrap_or_default(),
            routes: self.services.iter().map(|service| route(service)).collect(),
            elect: self.resource.annotations().get(keys::ELECT).cloned(),
            schedule: self
                .cron()
                .filter(|_| spec_holds)
                .map(|_| if master_only { Schedule::MasterOnly } else { Schedule::EveryPod }),
            timeouts: Timeouts::new(&failover),
            self_fence: failover.self_fence,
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
        record: service
            .annotations()
            .get(keys::RECORD)
            .and_then(|copy| serde_json::from_str(copy).ok())
            .unwrap_or_default(),
    }
}
