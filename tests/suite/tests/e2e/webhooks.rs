//! Admission webhooks that are slow, and fail open.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dragonfly_api::keys;
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::eventually;
use dragonfly_suite::faults::SlowWebhook;
use dragonfly_suite::instance::Instance;
use serde_json::json;
use tokio::time::timeout;

use crate::{alone, scenario};

async fn fail_over(cache: &Instance, old: &str) -> Result<()> {
    cache.signal(old, "KILL").await?;
    eventually("writes resume", async || cache.connect().await?.write_keys(100..101).await).await?;
    cache.connect().await?.check_keys(0..101).await
}

#[tokio::test]
async fn a_failover_outlasts_a_webhook_on_pods_and_services() -> Result<()> {
    scenario("webhook", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        let webhook = SlowWebhook::install(namespace, &["pods", "services"], 3, "true").await?;
        let outcome = async {
            let master = cache.master().await?;
            tokio::try_join!(fail_over(&cache, &master), webhook.await_call())?;
            cache.whole().await.map(drop)
        };
        let outcome = outcome.await;
        webhook.remove().await.and(outcome)
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn and_one_of_ten_seconds_on_the_lease_too() -> Result<()> {
    alone("slow-lease", async |namespace, _| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        let master = cache.master().await?;
        let webhook = SlowWebhook::install(namespace, &["leases", "services"], 10, "true").await?;
        let outcome = async {
            let _held = webhook.await_call().await?;
            fail_over(&cache, &master).await
        };
        let outcome = outcome.await;
        webhook.remove().await.and(outcome)
    })
    .await
}

#[tokio::test]
async fn a_failover_does_not_wait_for_a_repair() -> Result<()> {
    const HELD: u32 = 30;
    scenario("held-repair", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 3})).await?;
        let (master, last) = (cache.master().await?, cache.replicas().await?.remove(1));
        let is_repair =
            format!("object.metadata.name == '{last}' && object.metadata.labels.role == 'replica'");
        let webhook = SlowWebhook::install(namespace, &["pods"], HELD, &is_repair).await?;
        let outcome = async {
            // The API server takes a moment to learn of a webhook.
            let _held = eventually("a repair is held", async || {
                namespace.kubectl(&format!("label pod {last} role-")).await?;
                timeout(Duration::from_secs(2), webhook.await_call()).await?
            })
            .await?;
            let before_its_end = Duration::from_secs((HELD - 5).into());
            timeout(before_its_end, fail_over(&cache, &master)).await.context("it waited")?
        };
        let outcome = outcome.await;
        webhook.remove().await.and(outcome)
    })
    .await
}

/// The new master restarts empty while a webhook holds the last write of the handover that `begin`
/// asks for. What that pass had planned for the old master would destroy the only copy.
async fn outlive_the_successor(
    namespace: &Namespace,
    begin: impl AsyncFn(&Instance) -> Result<()>,
) -> Result<()> {
    let names_one =
        |object| format!("{object}.metadata.annotations['{}'].contains('successor')", keys::RECORD);
    let is_last = format!(
        "{} && !{} && object.spec.selector['{}'] == 'cache-0'",
        names_one("oldObject"),
        names_one("object"),
        keys::POD_NAME
    );
    let webhook = SlowWebhook::install(namespace, &["services"], 30, &is_last).await?;
    let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
    let held = async {
        cache.request("switchover", "cache-1").await?;
        eventually("cache-1 is the master", async || {
            ensure!(cache.whole().await? == "cache-1", "it is not");
            Ok(())
        })
        .await?;
        begin(&cache).await?;
        let held = webhook.await_call().await?;
        cache.signal("cache-0", "KILL").await?;
        eventually("it is back, and empty", async || {
            let admin = cache.admin("cache-0").await?;
            let size: u64 = admin.ask("DBSIZE").await?;
            ensure!(size == 0, "it has {size} keys");
            // Until then, the missing heartbeat alone makes the operator drop its repairs.
            let clients: String = admin.ask("CLIENT LIST").await?;
            ensure!(clients.contains("name=dragonfly-operator"), "the heartbeat is not back");
            Ok(())
        })
        .await?;
        Ok(held)
    };
    let held: Result<_> = held.await;
    webhook.remove().await?;
    drop(held?);
    eventually("the keys are served", async || cache.connect().await?.check_keys(0..100).await)
        .await?;
    cache.whole().await?;
    cache.await_keys(0..100).await
}

#[tokio::test]
async fn the_old_master_does_not_follow_a_successor_that_restarted_meanwhile() -> Result<()> {
    scenario("stale-follow", async |namespace| {
        outlive_the_successor(namespace, async |cache| cache.request("switchover", "cache-0").await)
            .await
    })
    .await
}

#[tokio::test]
async fn nor_is_it_deleted_by_a_rollout() -> Result<()> {
    scenario("stale-rollout", async |namespace| {
        outlive_the_successor(namespace, async |cache| {
            cache.edit(json!({"env": [{"name": "ROLL", "value": "1"}]})).await
        })
        .await
    })
    .await
}
