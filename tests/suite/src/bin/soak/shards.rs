//! The sharded cluster. It shares the nodes and the operator with the instance, and so their faults.

use std::time::Duration;

use anyhow::{Context, Result};
use dragonfly_api::MigrationPhase;
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::sharded::{Load, Sharded, Tally};
use fastrand::Rng;
use serde_json::json;

const PAUSE: Duration = Duration::from_millis(20);

pub struct Shards {
    pub cluster: Sharded,
    /// What `WAIT` has confirmed, which no event may lose.
    pub tally: Tally,
    pub reshardings: usize,
    count: usize,
}

impl Shards {
    pub async fn create() -> Result<Self> {
        let template = json!({"replicas": 2});
        let (namespace, count) = (Namespace::create("soak-shards").await?, 2);
        let cluster =
            Sharded::with_keys(&namespace, json!({"shards": count, "template": template})).await?;
        Ok(Self { cluster, tally: Tally::of(0..300), reshardings: 0, count })
    }

    pub async fn load(&self) -> Result<Load> {
        Load::start(self.cluster.client().await?, self.tally.clone(), true, PAUSE).await
    }

    /// Returns once slots are moving.
    pub async fn begin_resharding(&mut self, random: &mut Rng) -> Result<()> {
        self.count = (self.count + random.usize(..2)) % 3 + 1;
        self.reshardings += 1;
        self.cluster.edit(json!({"shards": self.count})).await?;
        self.cluster.await_phase(MigrationPhase::Copying).await.map(drop)
    }

    pub async fn settle(&mut self, load: Load) -> Result<()> {
        self.cluster.await_spread(self.count).await?;
        self.cluster.whole().await.context("Always routed is broken")?;
        self.tally = load.finish().await?;
        self.cluster.check_keys(&self.tally).await.context("Every slot, once is broken")
    }
}
