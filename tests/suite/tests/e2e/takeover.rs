//! A follower that takes the Lease before it has run out.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::{LEASE, Operator, lab, text};
use dragonfly_suite::instance::{Instance, signal};
use dragonfly_suite::{eventually, throughout};
use serde_json::json;

use crate::alone;

async fn await_address(operator: &Operator) -> Result<()> {
    eventually("the leader states its address", async || {
        let lease = operator.0.get("Lease", LEASE).await?;
        let stated = text(&lease["metadata"]["annotations"]["dragonflydb.io/holder-address"]);
        let holder = text(&lease["spec"]["holderIdentity"]);
        ensure!(!holder.is_empty() && stated.starts_with(&holder));
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_leader_that_dies_with_the_master_is_not_waited_for() -> Result<()> {
    alone("early", async |namespace, operator| {
        let node = operator.leaders_node().await?;
        let cache =
            Instance::with_master_on(namespace, "cache", &node, 1, json!({"replicas": 3})).await?;
        cache.write_everywhere(0..100).await?;
        await_address(operator).await?;
        lab(&format!("node-stop {node}")).await?;
        let new = cache.await_successor("cache-0").await?;
        cache.admin(&new).await?.check_keys(0..100).await?;
        assert!(cache.status().await?.term.is_some(), "it waited for the Lease");
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_leader_that_is_only_slow_keeps_the_lease() -> Result<()> {
    alone("slow-leader", async |_, operator| {
        await_address(operator).await?;
        let holder = async || {
            anyhow::Ok(operator.0.get("Lease", LEASE).await?["spec"]["holderIdentity"].take())
        };
        let (before, pod) = (holder().await?, text(&operator.leader().await?["metadata"]["name"]));
        let process = operator.0.process(&pod, "manager").await?;
        signal(&process, "STOP").await?;
        // Longer than a missed renewal takes to show, and shorter than the Lease.
        let kept = throughout(Duration::from_millis(2500), async || {
            ensure!(holder().await? == before, "it lost the Lease");
            Ok(())
        })
        .await;
        signal(&process, "CONT").await.and(kept)
    })
    .await
}

#[tokio::test]
async fn a_term_from_another_cluster_stops_no_failover() -> Result<()> {
    crate::scenario("restored-term", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        namespace.patch_status("Dragonfly", "cache", json!({"term": i64::MAX})).await?;
        cache.survive_a_crash(0..100).await
    })
    .await
}
