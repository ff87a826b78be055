//! One DragonflyCluster, seen from outside.

mod load;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dragonfly_api::{
    DragonflyCluster, DragonflyClusterStatus, MigrationPhase, SlotMap, shard_name,
};
use fastrand::Rng;
use kube::runtime::wait::await_condition;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::cluster::Namespace;
use crate::instance::{Instance, signal};
use crate::{DEADLINE, eventually};
pub use load::{Client, Load, Tally, slot};

/// About how long a migration of few keys takes.
pub const MIGRATION_MILLIS: u64 = 1200;

#[derive(Clone)]
pub struct Sharded {
    pub namespace: Namespace,
    pub name: String,
    first_shard: Option<String>,
}

/// A resource whose servers are small enough for the lab, unless `spec` says otherwise.
pub fn manifest(name: &str, mut spec: Value) -> Value {
    let template = Some(spec["template"].take()).filter(Value::is_object).unwrap_or(json!({}));
    spec["template"] = crate::instance::manifest(name, template)["spec"].take();
    json!({"apiVersion": "dragonflydb.io/v1alpha1", "kind": "DragonflyCluster", "metadata": {"name": name}, "spec": spec})
}

impl Sharded {
    pub fn named(namespace: &Namespace, name: &str) -> Self {
        Self { namespace: namespace.clone(), name: name.into(), first_shard: None }
    }

    pub async fn create(namespace: &Namespace, name: &str, spec: Value) -> Result<Self> {
        let first_shard = spec["firstShard"].as_str().map(String::from);
        namespace.apply(manifest(name, spec)).await?;
        Ok(Self { first_shard, ..Self::named(namespace, name) })
    }

    /// One named `big` that is whole, and has `key:0` to `key:299`.
    pub async fn with_keys(namespace: &Namespace, spec: Value) -> Result<Self> {
        let cluster = Self::create(namespace, "big", spec).await?;
        cluster.whole().await?;
        cluster.client().await?.write_keys(0..300).await?;
        cluster.check_keys(&Tally::of(0..300)).await.map(|()| cluster)
    }

    pub fn shard(&self, number: usize) -> Instance {
        Instance::named(
            &self.namespace,
            &shard_name(&self.name, self.first_shard.as_deref(), number),
        )
    }

    pub async fn edit(&self, spec: Value) -> Result<()> {
        self.namespace.patch_now("DragonflyCluster", &self.name, json!({"spec": spec})).await
    }

    /// Sets one of the operator's annotations, such as `rebalance`.
    pub async fn request(&self, what: &str, value: &str) -> Result<()> {
        let annotations = json!({format!("dragonflydb.io/{what}"): value});
        let patch = json!({"metadata": {"annotations": annotations}});
        self.namespace.patch_now("DragonflyCluster", &self.name, patch).await
    }

    /// Fails unless it is about the current spec.
    pub async fn status(&self) -> Result<DragonflyClusterStatus> {
        let mut object = self.namespace.get("DragonflyCluster", &self.name).await?;
        let is_current = object["status"]["observedGeneration"] == object["metadata"]["generation"];
        ensure!(is_current, "the status is not current");
        Ok(serde_json::from_value(object["status"].take())?)
    }

    pub async fn map(&self) -> Result<SlotMap> {
        eventually("there is a map", async || self.status().await?.slot_map.context("none yet"))
            .await
    }

    /// Waits for a condition with this reason, and gives its message.
    pub async fn await_reason(&self, type_: &str, reason: &str) -> Result<String> {
        eventually(&format!("{type_} of {} has the reason {reason}", self.name), async || {
            let status = self.status().await?;
            let found = status.condition(type_).context("there is no such condition")?;
            ensure!(found.reason == reason, "it has {}: {}", found.reason, found.message);
            Ok(found.message.clone())
        })
        .await
    }

    /// Gives the source and the target.
    pub async fn await_phase(&self, phase: MigrationPhase) -> Result<(usize, usize)> {
        let api = kube::Api::namespaced(self.namespace.client.clone(), &self.namespace.name);
        let ends = |it: Option<&DragonflyCluster>| {
            let moving = it?.status.as_ref()?.slot_map.as_ref()?.migration.as_ref()?;
            (moving.phase == phase).then_some((moving.source.shard, moving.target.shard))
        };
        // A phase can be over between two polls.
        let is_in = |it: Option<&DragonflyCluster>| ends(it).is_some();
        let seen = timeout(DEADLINE, Box::pin(await_condition(api, &self.name, is_in))).await;
        ends(seen.with_context(|| format!("no migration is {phase:?}"))??.as_ref())
            .context("it is gone")
    }

    /// Waits until just so many shards have slots. Each migration has a deadline of its own.
    pub async fn await_spread(&self, shards: usize) -> Result<SlotMap> {
        let mut map = self.map().await?;
        while map.spread_over != shards || map.migration.is_some() {
            map = eventually(&format!("the slots are on {shards} shards"), async || {
                let status = self.status().await?;
                let next = status.slot_map.clone().filter(|next| *next != map);
                next.with_context(|| format!("{:?}", status.condition("Balanced")))
            })
            .await?;
        }
        Ok(map)
    }

    /// Waits until the status says Ready, and each shard and each pod's map bear it out.
    pub async fn whole(&self) -> Result<SlotMap> {
        self.await_reason("Ready", "AllShardsReady").await?;
        let map = self.map().await?;
        let shards = self
            .namespace
            .list("Dragonfly", &format!("dragonflydb.io/cluster={}", self.name))
            .await?;
        ensure!(
            map.is_whole() && shards.len() == map.slots.len(),
            "{} shards, and {map:?}",
            shards.len()
        );
        for number in 0..shards.len() {
            let shard = self.shard(number);
            shard.whole().await?;
            shard
                .on_every_pod("the map is current", async |pod| {
                    let nodes: String = shard.admin(pod).await?.ask("CLUSTER NODES").await?;
                    let listed = (0..shards.len()).map(|at| listed_slots(&nodes, &self.shard(at)));
                    ensure!(listed.collect::<Result<Vec<_>>>()? == map.slots, "it has {nodes}");
                    Ok(())
                })
                .await?;
        }
        Ok(map)
    }

    /// Kills the master at one end of the next migration, at a random moment of it. Returns once that
    /// shard is whole again, so that no shard loses two pods at once.
    pub async fn kill_a_migrating_master(&self, random: &mut Rng) -> Result<()> {
        let (source, target) = self.await_phase(MigrationPhase::Copying).await?;
        let shard = self.shard(if random.bool() { source } else { target });
        let master = shard.master().await?;
        let process = shard.process(&master).await?;
        sleep(Duration::from_millis(random.u64(..MIGRATION_MILLIS))).await;
        signal(&process, "KILL").await?;
        shard.await_successor(&master).await?;
        shard.whole().await?;
        // Or kubelet would wait longer before each restart.
        self.namespace.kubectl(&format!("delete pod {master} --ignore-not-found")).await?;
        Ok(())
    }

    pub async fn cluster_ip(&self) -> Result<String> {
        self.namespace.cluster_ip(&self.name).await
    }

    /// It starts from the cluster's Service.
    pub async fn client(&self) -> Result<Client> {
        Ok(Client::new(&self.cluster_ip().await?))
    }

    /// Waits until each pod has its shard's part of the keys that were written, and nothing else.
    pub async fn check_keys(&self, tally: &Tally) -> Result<()> {
        for (number, slots) in self.map().await?.slots.iter().enumerate() {
            let shard = self.shard(number);
            let check = async |pod: &str| {
                let keys = shard.admin(pod).await?.numbered_keys().await?;
                let is_own = |key: &&u64| slots.contains(slot(&format!("key:{key}")));
                let lost: Vec<_> =
                    tally.written.iter().filter(is_own).filter(|key| !keys.contains(key)).collect();
                let back: BTreeSet<_> = keys.intersection(&tally.deleted).collect();
                let strays = keys.iter().filter(|key| !is_own(key)).count();
                let counts = (lost.len(), back.len(), strays);
                ensure!(
                    counts == (0, 0, 0),
                    "lost, back and of other slots: {counts:?}, such as {:?}",
                    lost.first()
                );
                Ok(())
            };
            shard.on_every_pod("the keys are as they were written", check).await?;
        }
        Ok(())
    }
}

/// A shard's, from the reply to `CLUSTER NODES`.
pub fn listed_slots(nodes: &str, shard: &Instance) -> Result<dragonfly_api::Slots> {
    let id = format!("{}.{} ", shard.namespace.name, shard.name);
    let line = nodes.lines().find(|line| line.starts_with(&id)).unwrap_or_default();
    line.split(' ').skip(8).collect::<Vec<_>>().join(",").parse().map_err(anyhow::Error::msg)
}
