//! A `DragonflyCluster` as it is stored, and what its loops share with those of its shards.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dragonfly_api::{
    DragonflyCluster, DragonflyClusterStatus, DragonflySpec, DragonflyStatus, Problem, Slots,
    condition, limits, shard_name,
};
use dragonfly_server::{Keyring, Session};
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::{Context, Stored, pods, stored};
use crate::k8s::{Key, lock};

const ASK_AGAIN: Duration = Duration::from_millis(250);

/// A template that cannot be read must not keep the map from the pods.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = DragonflyCluster)]
pub struct StoredCluster {
    pub metadata: ObjectMeta,
    pub spec: StoredClusterSpec,
    #[serde(default, deserialize_with = "stored::status")]
    pub status: DragonflyClusterStatus,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredClusterSpec {
    pub shards: usize,
    #[serde(default = "stored::no_spec", deserialize_with = "stored::spec")]
    pub template: Result<DragonflySpec, Problem>,
    pub first_shard: Option<String>,
    #[serde(default)]
    pub pause_resharding: bool,
}

impl StoredCluster {
    pub fn wanted(&self) -> usize {
        self.spec.shards.clamp(1, limits::SHARDS)
    }

    pub fn shard_key(&self, number: usize) -> Key {
        let name = shard_name(&self.name_any(), self.spec.first_shard.as_deref(), number);
        Key { namespace: self.namespace().unwrap_or_default(), name }
    }

    /// A generated password is named after this, so that a first shard keeps its own.
    pub fn password_stem(&self) -> String {
        self.spec.first_shard.clone().unwrap_or_else(|| self.name_any())
    }

    /// Whether objects that are filed under this name are the cluster's, or a shard's.
    pub fn is_concerned_by(&self, name: &str) -> bool {
        let own = self.name_any();
        name == own
            || self.spec.first_shard.as_deref() == Some(name)
            || pods::ordinal(name, &own).is_some()
    }

    /// The shards' slots, unless some are moving.
    pub fn still_slots(&self) -> Option<&[Slots]> {
        let map = self.status.slot_map.as_ref()?;
        map.migration.is_none().then_some(&map.slots)
    }

    /// For backups, whose schedules and outcomes are kept as an instance's.
    pub fn as_instance(&self) -> Stored {
        let conditions = self.status.condition(condition::BACKUPS).into_iter().cloned().collect();
        let status = DragonflyStatus {
            backups: self.status.backups.clone(),
            conditions,
            ..Default::default()
        };
        Stored { metadata: self.metadata.clone(), spec: self.spec.template.clone(), status }
    }
}

/// Which of a cluster's pods may be opened or promoted.
#[derive(Default)]
pub struct Clearance {
    /// By UID.
    pub cleared: watch::Sender<BTreeSet<String>>,
    /// Those that a shard waits for, which are to be looked at now.
    awaited: Mutex<BTreeSet<String>>,
    pub wake: Notify,
}

impl Clearance {
    pub fn take_awaited(&self) -> BTreeSet<String> {
        std::mem::take(&mut lock(&self.awaited))
    }
}

#[derive(Default)]
pub struct Shards {
    /// By instance.
    keyrings: Mutex<HashMap<Key, watch::Receiver<Keyring>>>,
    /// By cluster.
    clearances: Mutex<HashMap<Key, Arc<Clearance>>>,
}

impl Shards {
    pub fn keyring(&self, instance: &Key) -> Option<watch::Receiver<Keyring>> {
        lock(&self.keyrings).get(instance).cloned()
    }

    pub fn set_keyring(&self, instance: &Key, keyring: Option<watch::Receiver<Keyring>>) {
        let mut all = lock(&self.keyrings);
        all.remove(instance);
        all.extend(keyring.map(|keyring| (instance.clone(), keyring)));
    }

    pub fn clearance(&self, cluster: &Key) -> Arc<Clearance> {
        lock(&self.clearances).entry(cluster.clone()).or_default().clone()
    }

    pub fn forget(&self, cluster: &Key) {
        let clearance = lock(&self.clearances).remove(cluster);
        clearance.into_iter().for_each(|it| it.cleared.send_modify(BTreeSet::clear));
    }
}

/// Ends when the process on `session` has its shard's slots, and none of them is about to move.
pub async fn await_slots(
    context: &Context,
    cluster: &Key,
    uid: &str,
    session: &Session,
    patience: Duration,
) -> Result<(), String> {
    let wait = async {
        loop {
            let mut cleared = None;
            // Shards that were orphaned go on with the map that they have.
            if context.clusters.get(cluster, &cluster.name).is_some() {
                cleared = Some(context.shards.clearance(cluster));
            }
            let mut changes = cleared.as_ref().map(|it| it.cleared.subscribe());
            let is_cleared = changes.as_mut().is_none_or(|it| it.borrow_and_update().contains(uid));
            if is_cleared && session.has_slot_map().await.map_err(|error| error.to_string())? {
                return Ok(());
            }
            if let Some(clearance) = &cleared {
                lock(&clearance.awaited).insert(uid.into());
                clearance.wake.notify_one();
            }
            match &mut changes {
                Some(changes) => drop(timeout(ASK_AGAIN, changes.changed()).await),
                None => tokio::time::sleep(ASK_AGAIN).await,
            }
        }
    };
    let late = || format!("it waits for the slot map of the DragonflyCluster {}", cluster.name);
    timeout(patience, wait).await.unwrap_or_else(|_| Err(late()))
}
