//! A DragonflyCluster: resharding, failover, and an instance that becomes one.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_api::MigrationPhase;
use dragonfly_suite::cluster::{lab_state, run};
use dragonfly_suite::faults::Firewall;
use dragonfly_suite::instance::Instance;
use dragonfly_suite::plugin::{plugin, says};
use dragonfly_suite::sharded::{Load, Sharded, Tally, manifest};
use dragonfly_suite::{eventually, repository, throughout};
use serde_json::json;

use crate::scenario;

pub async fn load(cluster: &Sharded, confirms: bool) -> Result<Load> {
    Load::start(cluster.client().await?, Tally::of(0..300), confirms, Duration::from_millis(5))
        .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn slots_that_leave_a_shard_with_no_replica_keep_every_write() -> Result<()> {
    scenario("lone-source", async |namespace| {
        let big = Sharded::with_keys(namespace, json!({"shards": 1, "template": {"replicas": 1}}))
            .await?;
        let load = load(&big, false).await?;
        big.edit(json!({"shards": 3})).await?;
        big.await_spread(3).await?;
        big.check_keys(&load.finish().await?).await
    })
    .await
}

#[tokio::test]
async fn a_cluster_grows_and_shrinks_under_writes() -> Result<()> {
    scenario("resharding", async |namespace| {
        let big = Sharded::with_keys(namespace, json!({"shards": 2, "template": {"replicas": 2}}))
            .await?;
        let refusal = big.shard(0).connect().await?.run("DFLYCLUSTER FLUSHSLOTS 0 16383").await;
        assert!(refusal.unwrap_err().to_string().contains("restricted"));
        namespace.await_endpoints("big", &[big.shard(0).master().await?]).await?;
        let load = load(&big, false).await?;
        namespace.kubectl("scale dragonflycluster big --replicas=3").await?;
        big.await_reason("Ready", "Resharding").await?;
        let sizes: Vec<_> = big.whole().await?.slots.iter().map(|slots| slots.len()).collect();
        assert_eq!(sizes, [5462, 5461, 5461]);
        says(namespace, "status big", 0, &["big-2", "5461"]).await?;
        let said = plugin(namespace, "doctor big", 0).await?;
        assert_eq!(said.matches("nothing is wrong").count(), 4, "{said}");
        assert_eq!(said.matches("Port 9999").count(), 1, "{said}");
        let archive = lab_state(&format!("{}.tar.gz", namespace.name))?.display().to_string();
        says(namespace, &format!("report big -o {archive}"), 0, &["Wrote"]).await?;
        let files = run("tar", &["-tzf", &archive], "").await?;
        assert!(
            ["/dragonflycluster.json", "/big-2/info/big-2-1.txt"]
                .iter()
                .all(|it| files.contains(it)),
            "{files}"
        );
        let old = big.shard(0).master().await?;
        big.edit(json!({"shards": 1})).await?;
        big.shard(0).request("switchover", "best").await?;
        big.shard(0).await_successor(&old).await?;
        assert_eq!(big.whole().await?.slots.len(), 1);
        big.check_keys(&load.finish().await?).await
    })
    .await
}

#[tokio::test]
async fn a_migration_is_paused_and_outlasts_the_death_of_either_master() -> Result<()> {
    scenario("migration", async |namespace| {
        let big = Sharded::with_keys(namespace, json!({"shards": 1, "template": {"replicas": 2}}))
            .await?;
        let load = load(&big, true).await?;
        let (source, target) = (big.shard(0), big.shard(1));
        // It keeps the migration copying.
        let firewall = Firewall::hold_links(&source, &source.master().await?).await?;
        big.edit(json!({"shards": 2})).await?;
        big.await_phase(MigrationPhase::Copying).await?;
        says(namespace, "reshard big --pause", 0, &["paused"]).await?;
        big.await_reason("Ready", "ReshardingPaused").await?;
        assert_eq!(big.map().await?.migration, None);
        says(namespace, "doctor big", 1, &["pauseResharding"]).await?;
        says(namespace, "reshard big --resume --wait=false", 0, &["requested"]).await?;
        big.await_phase(MigrationPhase::Copying).await?;
        target.signal(&target.master().await?, "KILL").await?;
        target.await_event("Failover").await?;
        target.whole().await?;
        let master = source.process(&source.master().await?).await?;
        tokio::try_join!(big.await_phase(MigrationPhase::Finalizing), firewall.lower())?;
        dragonfly_suite::instance::signal(&master, "KILL").await?;
        source.await_event("Failover").await?;
        big.whole().await?;
        big.check_keys(&load.finish().await?).await
    })
    .await
}

#[tokio::test]
async fn an_instance_becomes_three_shards_unless_it_uses_other_databases() -> Result<()> {
    scenario("first-shard", async |namespace| {
        namespace
            .kubectl(&format!("apply -f {}", repository("examples/three-replicas.yaml")))
            .await?;
        let cache = Instance::named(namespace, "cache");
        cache.whole().await?;
        cache.write_everywhere(0..300).await?;
        let other = cache.connect().await?;
        other.run("SELECT 1").await?;
        other.run("SET other 1").await?;
        let example = std::fs::read_to_string(repository("examples/shards/from-an-instance.yaml"))?;
        let spec = serde_saphyr::from_str::<serde_json::Value>(&example)?["spec"].take();
        let big = Sharded::create(namespace, "big", spec).await?;
        let message = big.await_reason("SpecApplied", "FirstShardRefused").await?;
        assert!(message.contains("databases other than 0"), "{message}");
        assert_eq!(namespace.list("Dragonfly", "").await?.len(), 1);
        let load = Load::start(
            dragonfly_suite::sharded::Client::new(&cache.cluster_ip().await?),
            Tally::of(0..300),
            false,
            Duration::from_millis(5),
        )
        .await?;
        other.run("FLUSHDB").await?;
        big.await_spread(3).await?;
        assert_eq!(big.whole().await?.slots.len(), 3);
        big.check_keys(&load.finish().await?).await
    })
    .await
}

#[tokio::test]
async fn what_shards_cannot_share_is_refused_with_its_cure() -> Result<()> {
    scenario("shard-input", async |namespace| {
        let with = |template| json!({"shards": 2, "template": template});
        for (name, spec, cure) in [
            ("big", json!({"shards": 65}), "less than or equal to 64"),
            ("big", json!({"shards": 0}), "greater than or equal to 1"),
            ("big.one", json!({"shards": 1}), "no dot"),
            ("big", json!({"shards": 2, "firstShard": "big"}), "another name"),
            ("big", with(json!({"replicaOf": {"host": "old"}})), "spec.firstShard"),
            ("big", with(json!({"serviceSpec": {"name": "one"}})), "Service of its own"),
            ("big", with(json!({"hostNetwork": true})), "hostNetwork is not supported"),
        ] {
            let refusal =
                namespace.create_now(&manifest(name, spec)).await.unwrap_err().to_string();
            assert!(refusal.contains(cure), "{refusal}");
        }
        let big =
            Sharded::create(namespace, "big", with(json!({"args": ["--cluster_mode=emulated"]})))
                .await?;
        assert!(big.await_reason("Ready", "InvalidSpec").await?.starts_with("spec.template.args"));
        assert!(
            big.edit(json!({"firstShard": "cache"}))
                .await
                .unwrap_err()
                .to_string()
                .contains("cannot be changed")
        );
        let other = Instance::create(namespace, "big-0", json!({"replicas": 0})).await?;
        big.edit(json!({"template": {"args": null}})).await?;
        big.await_reason("SpecApplied", "NameConflict").await?;
        ensure!(other.object().await?["spec"]["shardOf"].is_null(), "it was taken over");
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(
    not(real_server),
    ignore = "it needs the real server's count of memory: set DRAGONFLY_BIN"
)]
async fn memory_is_evened_out_on_request_and_a_move_that_does_not_fit_is_refused() -> Result<()> {
    scenario("shard-memory", async |namespace| {
        let args = ["--proactor_threads=1", "--maxmemory=260mb"];
        let big =
            Sharded::with_keys(namespace, json!({"shards": 2, "template": {"args": args}})).await?;
        let admin = async |at: usize| big.shard(at).admin(&format!("big-{at}-0")).await;
        admin(1).await?.run("DEBUG POPULATE 1600 fill 100000 SLOTS 8192 16383").await?;
        says(namespace, "reshard big --rebalance", 0, &["Each shard has its share"]).await?;
        let even = big.whole().await?;
        let keys: [u64; 2] =
            [admin(0).await?.ask("DBSIZE").await?, admin(1).await?.ask("DBSIZE").await?];
        assert!(
            even.slots[1].len() < 5000 && keys[0] > 800 && keys[1] > 800,
            "{keys:?} in {even:?}"
        );

        admin(0).await?.run("DEBUG POPULATE 1600 more 100000 SLOTS 0 8191").await?;
        big.edit(json!({"shards": 1})).await?;
        assert!(big.await_reason("Ready", "NoRoom").await?.contains("Raise the memory"));
        throughout(Duration::from_secs(3), async || {
            ensure!(big.map().await? == even, "slots have moved");
            Ok(())
        })
        .await?;
        big.edit(json!({"template": {"config": {"maxmemory": "600mb"}}})).await?;
        big.await_spread(1).await?;
        eventually("every key has moved", async || {
            ensure!(admin(0).await?.ask::<u64>("DBSIZE").await? == 3500);
            Ok(())
        })
        .await
    })
    .await
}
