//! Changes of size, and the Services that follow the pods.

use anyhow::{Result, ensure};
use dragonfly_suite::eventually;
use dragonfly_suite::instance::{Instance, claim, signal};
use dragonfly_suite::server::Connection;
use serde_json::json;

use crate::scenario;

async fn with_master_last(
    namespace: &dragonfly_suite::cluster::Namespace,
    spec: serde_json::Value,
) -> Result<Instance> {
    let cache = Instance::with_keys(namespace, spec).await?;
    cache.request("switchover", "cache-2").await?;
    namespace.await_value("Dragonfly", "cache", "/status/master", json!("cache-2")).await?;
    cache.whole().await.map(|_| cache)
}

#[tokio::test]
async fn a_scale_down_past_the_master_hands_over_even_during_a_rollout() -> Result<()> {
    scenario("scale-down", async |namespace| {
        let cache = with_master_last(namespace, json!({"replicas": 3})).await?;
        let load = cache.load().await?;
        namespace.kubectl("scale dragonfly cache --replicas=2").await?;
        cache.await_successor("cache-2").await?;
        cache.whole().await?;
        assert!(
            cache
                .events("Handover")
                .await?
                .iter()
                .any(|event| event.contains("about to be removed"))
        );
        let scale = namespace
            .kubectl("get dragonfly cache --subresource=scale -o jsonpath={.status}")
            .await?;
        assert!(scale.contains(r#""replicas":2"#) && scale.contains("app=cache"), "{scale}");

        // Shrinking first would leave a lone pod to restart empty.
        let before = cache.uids().await?;
        cache.edit(json!({"replicas": 1, "podMetadata": {"labels": {"a": "b"}}})).await?;
        assert_eq!(cache.await_replaced(&before).await?, "cache-0");
        cache.check_lossless(load).await.map(drop)
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn scaling_to_zero_and_back_to_fewer_pods_keeps_every_write() -> Result<()> {
    scenario("zero", async |namespace| {
        let spec = json!({"replicas": 3, "snapshot": {"persistentVolumeClaimSpec": claim()}, "claimRetention": {"whenScaled": "Delete"}});
        let cache = with_master_last(namespace, spec).await?;
        let load = cache.load().await?;
        namespace.kubectl("scale dragonfly cache --replicas=0").await?;
        cache.await_reason("Ready", "ScaledToZero").await?;
        eventually("the pods are gone", async || {
            ensure!(cache.pods().await?.is_empty());
            Ok(())
        })
        .await?;
        namespace.kubectl("scale dragonfly cache --replicas=1").await?;
        cache.check_lossless(load).await?;
        namespace.await_gone("PersistentVolumeClaim", "df-cache-2").await?;
        // A size that is undone and set again can cost a claim, or leave one behind.
        let mut sizes = cache.events("Scaled").await?;
        sizes.sort();
        assert!(!sizes.is_empty() && sizes.windows(2).all(|pair| pair[0] != pair[1]), "{sizes:?}");

        cache.edit(json!({"claimRetention": {"whenDeleted": "Delete"}})).await?;
        namespace.await_value("PersistentVolumeClaim", "df-cache-0", "/metadata/ownerReferences/0/kind", json!("StatefulSet")).await?;
        namespace.kubectl("delete dragonfly cache").await?;
        namespace.await_gone("PersistentVolumeClaim", "df-cache-0").await
    })
    .await
}

#[tokio::test]
async fn the_read_service_lists_the_synced_replicas_and_the_headless_one_all_pods() -> Result<()> {
    scenario("services", async |namespace| {
        let cache = Instance::with_keys(
            namespace,
            json!({"replicas": 3, "readService": {}, "headlessService": {}}),
        )
        .await?;
        let replicas = cache.replicas().await?;
        namespace.await_endpoints("cache-read", &replicas).await?;
        let address = namespace.cluster_ip("cache-read").await?;
        eventually("it serves reads", async || {
            Connection::open(&address, 6379).await?.check_keys(0..100).await
        })
        .await?;
        for pod in cache.uids().await?.keys() {
            let host = format!("{pod}.cache-headless.{}.svc.cluster.local", namespace.name);
            eventually("each pod has a name", async || {
                Connection::open(&host, 6379).await?.check_keys(0..100).await
            })
            .await?;
        }

        let process = cache.process(&replicas[0]).await?;
        signal(&process, "STOP").await?;
        namespace.await_endpoints("cache-read", &replicas[1..]).await?;
        signal(&process, "CONT").await?;
        cache.survive_a_crash(0..100).await?;
        namespace.await_endpoints("cache-read", &cache.replicas().await?).await
    })
    .await
}
