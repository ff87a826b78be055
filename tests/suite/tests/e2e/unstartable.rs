//! Pods that cannot start as they are.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::lab;
use dragonfly_suite::instance::{Instance, claim};
use dragonfly_suite::{eventually, throughout};
use serde_json::json;

use crate::{alone, scenario};

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_pod_starts_with_the_last_good_password_while_the_secret_is_binary() -> Result<()> {
    scenario("binary-password", async |namespace| {
        let cache = Instance::with_password(namespace).await?;
        cache.whole().await?;
        // "a", NUL, "b".
        namespace.patch("secret auth", json!({"data": {"password": "YQBi"}})).await?;
        assert!(cache.await_reason("Configured", "InvalidPassword").await?.contains("\"auth\""));
        let replica = cache.replicas().await?.remove(0);
        let mut before = cache.uids().await?;
        before.retain(|name, _| *name == replica);
        cache.signal(&replica, "KILL").await?;
        cache.await_replaced(&before).await?;
        cache.await_login("default", "first", true).await?;
        cache.await_login("default", &cache.uids().await?[&replica], false).await?;

        let pods = cache.uids().await?;
        namespace.secret("auth", json!({"password": "second"})).await?;
        cache.await_login("default", "second", true).await?;
        cache.await_reason("SpecApplied", "Applied").await?;
        cache.check_unharmed(&pods).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn a_cold_start_does_not_wait_for_a_server_that_cannot_load() -> Result<()> {
    scenario("truncated", async |namespace| {
        let spec = json!({"replicas": 2, "snapshot": {"persistentVolumeClaimSpec": claim()}, "failover": {"coldStartTimeout": "1h"}});
        let cache = Instance::with_keys(namespace, spec).await?;
        let master = cache.master().await?;
        cache.edit(json!({"replicas": 0})).await?;
        for pod in ["cache-0", "cache-1"] {
            namespace.await_gone("Pod", pod).await?;
        }
        let file = namespace.volume(&format!("df-{master}")).await?.join("dump-0000.dfs");
        let file = std::fs::File::options().write(true).open(file)?;
        // Most of a small file is padding.
        file.set_len(150)?;
        cache.edit(json!({"replicas": 2})).await?;
        cache.await_reason("Available", "MasterServing").await?;
        eventually("the keys are served", async || cache.connect().await?.check_keys(0..100).await).await?;
        assert!(cache.await_reason("Snapshots", "SnapshotDamaged").await?.contains(&master));
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_volume_whose_node_is_gone_is_named_and_replaced_on_request() -> Result<()> {
    alone("lost-volume", async |namespace, _| {
        let spec = json!({"replicas": 2, "snapshot": {"persistentVolumeClaimSpec": claim()}});
        let cache = Instance::with_keys(namespace, spec).await?;
        let replica = cache.replicas().await?.remove(0);
        let (node, pvc) = (cache.node(&replica).await?, format!("df-{replica}"));
        ensure!(node != cache.node(&cache.master().await?).await?);
        let uid = namespace.get("PersistentVolumeClaim", &pvc).await?["metadata"]["uid"].take();
        let is_kept = async || {
            let metadata = namespace.get("PersistentVolumeClaim", &pvc).await?["metadata"].take();
            ensure!(metadata["uid"] == uid && metadata["deletionTimestamp"].is_null());
            Ok(())
        };

        // A node that is only cordoned may come back.
        cache.edit(json!({"failover": {"lostVolumeTimeout": "1s"}})).await?;
        namespace.kubectl(&format!("cordon node-{node}")).await?;
        namespace.kubectl(&format!("delete pod {replica}")).await?;
        cache.await_message("Ready", "Unschedulable").await?;
        throughout(Duration::from_secs(12), is_kept).await?;

        cache.edit(json!({"failover": null})).await?;
        cache.await_reason("SpecApplied", "Applied").await?;
        lab(&format!("node-stop {node}")).await?;
        namespace.kubectl(&format!("delete node node-{node}")).await?;
        cache.await_message("Ready", &format!("delete pvc/{pvc} pod/{replica}")).await?;
        throughout(Duration::from_secs(7), is_kept).await?;
        cache.edit(json!({"failover": {"lostVolumeTimeout": "2s"}})).await?;
        cache.await_event("VolumeReplaced").await?;
        cache.whole().await?;
        cache.await_keys(0..100).await?;
        lab(&format!("node-start {node}")).await?;
        eventually("the node is back", async || {
            namespace
                .kubectl(&format!("wait --for=condition=Ready node/node-{node}"))
                .await
                .map(drop)
        })
        .await
    })
    .await
}
