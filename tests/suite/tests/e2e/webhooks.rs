//! Admission webhooks that are slow, and fail open.

use std::time::Duration;

use anyhow::{Context, Result};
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
