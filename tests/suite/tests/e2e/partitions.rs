//! Nodes that lose power, or are cut off.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dragonfly_suite::cluster::{lab, run};
use dragonfly_suite::instance::{Instance, signal};
use dragonfly_suite::{eventually, throughout};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::alone;

/// One writer promises this.
const SELF_FENCE_BOUND: Duration = Duration::from_secs(10);

/// Waits until the master's self-fence has had a look at the operator's word.
pub async fn await_arming(instance: &Instance, replicas: u32) -> Result<()> {
    let master = instance.admin(&instance.master().await?).await?;
    eventually("the self-fence is told", async || {
        let list: String = master.ask("CLIENT LIST").await?;
        ensure!(list.contains(&format!(":guard={replicas} ")), "{list}");
        Ok(())
    })
    .await
}

async fn write_from_node(node: &str, ip: &str) -> bool {
    lab(&format!("node-exec {node} valkey-cli -h {ip} SET local 1"))
        .await
        .is_ok_and(|reply| reply == "OK\n")
}

#[tokio::test]
async fn the_master_and_the_leading_operator_lose_power_together() -> Result<()> {
    alone("power", async |namespace, operator| {
        let node = operator.leaders_node().await?;
        let cache =
            Instance::with_master_on(namespace, "cache", &node, 1, json!({"replicas": 3})).await?;
        cache.write_everywhere(0..100).await?;
        lab(&format!("node-stop {node}")).await?;
        let new = cache.await_successor("cache-0").await?;
        eventually("writes resume", async || cache.connect().await?.write_keys(100..200).await)
            .await?;
        assert!(cache.await_event("Failover").await?.contains("cannot be reached"));
        lab("mend").await?;
        assert_eq!(cache.whole().await?, new);
        cache.await_keys(0..200).await
    })
    .await
}

/// Cuts off a node that has `together` of the instance's pods, the master among them.
async fn cut_off_master(
    namespace: &dragonfly_suite::cluster::Namespace,
    node: &str,
    together: u32,
) -> Result<()> {
    let cache = Instance::with_master_on(
        namespace,
        "cache",
        node,
        together,
        json!({"replicas": together + 2}),
    )
    .await?;
    cache.write_everywhere(0..100).await?;
    await_arming(&cache, together + 1).await?;
    let old = cache.master().await?;
    let (ip, admin) = (cache.ip(&old).await?, cache.admin(&old).await?);
    // It ends when its connection is closed.
    let line = format!("node-exec {node} valkey-cli -h {ip} -r 600 -i 0.1 INCR local");
    let client = tokio::spawn(async move { lab(&line).await });
    eventually("the local client writes", async || admin.ask::<u64>("GET local").await).await?;

    lab(&format!("node-cut {node}")).await?;
    let stopped = timeout_at(Instant::now() + SELF_FENCE_BOUND, client)
        .await
        .context("the cut-off master still takes writes")?;
    assert!(stopped?.is_err() && !write_from_node(node, &ip).await);
    let new = cache.await_successor(&old).await?;
    eventually("writes resume", async || cache.connect().await?.write_keys(100..200).await).await?;
    lab("mend").await?;
    assert_eq!(cache.whole().await?, new);
    cache.await_keys(0..200).await
}

#[tokio::test]
async fn a_cut_off_master_fences_itself_and_rejoins() -> Result<()> {
    alone("cut", async |namespace, operator| {
        cut_off_master(namespace, &operator.other_node().await?, 1).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn so_does_one_that_is_cut_off_with_a_replica_and_the_leading_operator() -> Result<()> {
    alone("cut-together", async |namespace, operator| {
        cut_off_master(namespace, &operator.leaders_node().await?, 2).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn the_self_fence_is_lifted_if_nobody_took_over_and_spares_those_it_should() -> Result<()> {
    alone("fenced", async |namespace, operator| {
        let node = operator.other_node().await?;
        let mut all = Vec::new();
        for (name, spec, guard) in [
            ("armed", json!({"replicas": 2}), 1),
            ("off", json!({"replicas": 2, "failover": {"selfFence": false}}), 0),
            ("lone", json!({"replicas": 1}), 0),
        ] {
            let instance = Instance::with_master_on(namespace, name, &node, 1, spec).await?;
            await_arming(&instance, guard).await?;
            all.push((instance.ip(&format!("{name}-0")).await?, instance));
        }
        operator.stop().await?;
        lab(&format!("node-cut {node}")).await?;
        eventually("the armed master fences itself", async || {
            ensure!(!write_from_node(&node, &all[0].0).await);
            Ok(())
        })
        .await?;
        throughout(Duration::from_secs(4), async || {
            ensure!(
                write_from_node(&node, &all[1].0).await && write_from_node(&node, &all[2].0).await
            );
            Ok(())
        })
        .await?;
        lab("mend").await?;
        operator.start().await?;
        assert_eq!(all[0].1.whole().await?, "armed-0");
        all[0].1.write_everywhere(0..10).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn with_only_an_older_copy_left_a_person_chooses() -> Result<()> {
    alone("choice", async |namespace, operator| {
        let node = operator.other_node().await?;
        let cache =
            Instance::with_master_on(namespace, "cache", &node, 1, json!({"replicas": 2})).await?;
        cache.write_everywhere(0..100).await?;
        let replica = cache.process("cache-1").await?;
        signal(&replica, "STOP").await?;
        cache.admin("cache-0").await?.disconnect(&cache.ip("cache-1").await?).await?;
        eventually("the replica is known to be behind", async || {
            cache
                .status()
                .await?
                .record
                .filter(|record| !record.behind.is_empty())
                .context("not yet")
        })
        .await?;
        lab(&format!("node-cut {node}")).await?;
        signal(&replica, "CONT").await?;

        let message = cache.await_reason("Available", "NoSafeSuccessor").await?;
        let command = message
            .split_once("kubectl ")
            .context("it gives no command")?
            .1
            .replace("<pod>", "cache-1");
        run("kubectl", &command.split(' ').collect::<Vec<_>>(), "").await?;
        assert_eq!(cache.await_successor("cache-0").await?, "cache-1");
        lab("mend").await?;
        assert_eq!(cache.whole().await?, "cache-1");
        cache.await_keys(0..100).await
    })
    .await
}
