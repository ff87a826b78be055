//! Watches the cluster and, while this process leads, runs one task for each instance.
//!
//! kube's `Controller` is not used: its one store cannot span a list of namespaces, its triggers
//! share one back-off, and a panic in one reconcile ends them all.

mod access;
mod act;
mod cache;
mod conditions;
mod events;
mod fresh;
mod gauges;
mod history;
mod instance;
mod last_save;
mod lookup;
mod notice;
mod passes;
mod peers;
pub mod pods;
mod reached;
mod revision;
mod rights;
mod saves;
mod secrets;
mod slices;
mod snapshot;
mod status;
pub mod storage;
mod stored;
mod upkeep;
mod users;
mod watched;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use dragonfly_api::{DragonflyUser, keys};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{Api, ApiResource, DynamicObject};
use kube::{Client, ResourceExt};
use prometheus_client::collector::Collector;
use tokio::sync::{Semaphore, mpsc, watch};
use tracing::{info, warn};

use crate::lease::Leadership;
use crate::metrics::Metrics;
use crate::objects::{Kind, platform};
use cache::{Cache, Watches};
use instance::Running;
pub use stored::Stored;

/// The routine checks of an instance keep their pace up to this many instances, and slow down from
/// there so that their sum stays the same.
const FULL_PACE: usize = 250;
/// A master's self-fence must hear a heartbeat every 2 s.
const SLOWEST_PACE: u32 = 4;
/// After a start every instance has objects to build and send.
const UPKEEPS_AT_ONCE: usize = 8;
const PASSES_AT_ONCE: usize = 32;

pub struct Settings {
    /// Empty means all.
    pub namespaces: Vec<String>,
    pub operator_namespace: String,
    pub default_image: String,
    pub cluster: platform::Cluster,
    pub max_instances: usize,
}

/// Names an instance.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Key {
    namespace: String,
    name: String,
}

impl Key {
    /// Where what concerns every instance of a namespace is filed.
    fn whole_namespace(&self) -> Self {
        Self { namespace: self.namespace.clone(), name: String::new() }
    }
}

struct Context {
    client: Client,
    settings: Settings,
    leadership: Leadership,
    metrics: Arc<Metrics>,
    instances: Cache<Stored>,
    pods: Cache<Pod>,
    claims: Cache<DynamicObject>,
    users: Cache<DragonflyUser>,
    /// Other people's NetworkPolicies that limit egress, by namespace.
    egress_policies: Cache<NetworkPolicy>,
    stray_slices: [Cache<DynamicObject>; 2],
    reached: reached::Reached,
    board: users::Board,
    secrets: secrets::Secrets,
    owned: BTreeMap<Kind, Cache<DynamicObject>>,
    upkeep_turns: Semaphore,
    pass_turns: Semaphore,
}

impl Context {
    /// How many times longer than usual the pauses between routine checks are.
    fn slowdown(&self) -> u32 {
        let times = self.instances.count().div_ceil(FULL_PACE);
        u32::try_from(times).unwrap_or(SLOWEST_PACE).clamp(1, SLOWEST_PACE)
    }

    fn api(&self, kind: Kind, key: &Key) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &key.namespace, &kind.resource())
    }

    fn pod_api(&self, key: &Key) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &key.namespace)
    }

    fn claim_api(&self, key: &Key) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &key.namespace, &claim_resource())
    }

    fn written(&self, kind: Kind, key: &Key, object: DynamicObject) {
        if let Some(cache) = self.owned.get(&kind) {
            cache.written(key, object);
        }
    }

    fn owned_by(&self, kind: Kind, key: &Key) -> Vec<Arc<DynamicObject>> {
        self.owned.get(&kind).map(|cache| cache.of(key)).unwrap_or_default()
    }
}

fn claim_resource() -> ApiResource {
    ApiResource::erase::<PersistentVolumeClaim>(&())
}

pub struct Controller {
    context: Arc<Context>,
    changes: mpsc::UnboundedReceiver<Key>,
    /// How many watches lack their first list. An unfilled cache looks like no pods.
    unfilled: watch::Receiver<usize>,
}

impl Controller {
    /// Starts the watches. A standby keeps them too, so that it can act as soon as it leads.
    pub fn start(
        client: Client,
        settings: Settings,
        leadership: Leadership,
        metrics: Arc<Metrics>,
    ) -> Self {
        let (changed, changes) = mpsc::unbounded_channel();
        let secrets = secrets::Secrets::watch(&client, &settings.namespaces, changed.clone());
        let watches = Watches::new(client.clone(), &settings.namespaces, changed);
        let instances = watches.add((), "", |instance: &Stored| instance.metadata.name.clone());
        // All that a Service of ours could select, so that strangers are seen too.
        let labelled = format!("{}=dragonfly,{}", keys::NAME, keys::APP);
        let pods = watches.add((), &labelled, |pod: &Pod| pod.labels().get(keys::APP).cloned());
        let claims = watches.add(claim_resource(), &labelled, |claim: &DynamicObject| {
            claim.labels().get(keys::APP).cloned()
        });
        let users = watches.add((), "", |_: &DragonflyUser| Some(String::new()));
        let not_ours = format!("!{}", keys::INSTANCE);
        let egress_policies = watches.add((), &not_ours, |policy: &NetworkPolicy| {
            let types = policy.spec.as_ref()?.policy_types.as_ref()?;
            types.iter().any(|type_| type_ == "Egress").then(String::new)
        });
        // By label, since a restore strips the owner references.
        let by_label = |object: &DynamicObject| object.labels().get(keys::INSTANCE).cloned();
        let owned = Kind::ALL
            .into_iter()
            .map(|kind| (kind, watches.add(kind.resource(), keys::INSTANCE, by_label)))
            .collect();
        let context = Context {
            client,
            settings,
            leadership,
            metrics,
            instances,
            pods,
            claims,
            users,
            egress_policies,
            stray_slices: slices::watch(&watches),
            reached: reached::Reached::default(),
            board: users::Board::default(),
            secrets,
            owned,
            upkeep_turns: Semaphore::new(UPKEEPS_AT_ONCE),
            pass_turns: Semaphore::new(PASSES_AT_ONCE),
        };
        Self { context: Arc::new(context), changes, unfilled: watches.unfilled() }
    }

    pub fn gauges(&self) -> Box<dyn Collector> {
        Box::new(gauges::Gauges(self.context.clone()))
    }

    pub fn readiness(&self) -> impl Fn() -> bool + Clone + Send + Sync + use<> {
        let unfilled = self.unfilled.clone();
        move || *unfilled.borrow() == 0
    }

    pub fn synced(&self) -> impl Future<Output = ()> + use<> {
        let mut unfilled = self.unfilled.clone();
        async move { drop(unfilled.wait_for(|count| *count == 0).await) }
    }

    /// Returns only if the watches end.
    pub async fn run(mut self) {
        self.synced().await;
        let mut leadership = self.context.leadership.clone();
        loop {
            let stand_by = async { while self.changes.recv().await.is_some() {} };
            tokio::select! {
                () = leadership.gained() => {}
                () = stand_by => return,
                () = reached::keep_up(&self.context) => {}
            }
            info!("leading");
            let context = self.context.clone();
            self.context.metrics.leader.set(1);
            tokio::select! {
                () = leadership.lost() => warn!("lost the Lease; standing by"),
                () = self.lead() => return,
                () = users::write_statuses(&context) => {}
            }
            self.context.metrics.leader.set(0);
        }
    }

    /// Dropping this ends every instance's task, wherever it is. Each step is safe to stop after.
    async fn lead(&mut self) {
        let mut running = HashMap::new();
        for key in self.context.instances.keys().into_iter().chain(self.context.users.keys()) {
            self.wake(&mut running, key);
        }
        while let Some(key) = self.changes.recv().await {
            self.wake(&mut running, key);
        }
    }

    fn wake(&self, running: &mut HashMap<Key, Running>, key: Key) {
        if key == key.whole_namespace() {
            self.context.board.review(&key.namespace);
            let concerned =
                running.iter().filter(|(instance, _)| instance.namespace == key.namespace);
            return concerned.for_each(|(_, task)| task.wake_for_namespace());
        }
        let uid = self.context.instances.get(&key, &key.name).and_then(|instance| instance.uid());
        if running.get(&key).is_some_and(|task| Some(&task.uid) != uid.as_ref()) {
            running.remove(&key);
        }
        if let Some(uid) = uid {
            running
                .entry(key.clone())
                .or_insert_with(|| Running::start(self.context.clone(), key, uid))
                .wake();
        }
    }
}
