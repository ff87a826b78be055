//! No pod goes before its data is safe and its replacement is known to work.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::instance::{Instance, claim, memory_limit};
use dragonfly_suite::{eventually, throughout};
use serde_json::{Value, json};

use crate::scenario;

fn lone(memory: &str) -> Value {
    json!({"args": [], "resources": memory_limit(memory), "snapshot": {"persistentVolumeClaimSpec": claim()}})
}

#[tokio::test]
async fn a_pod_stays_while_the_cluster_would_refuse_its_replacement() -> Result<()> {
    scenario("refused", async |namespace| {
        namespace.quota(json!({"limits.memory": "1Gi"})).await?;
        let cache = Instance::with_keys(namespace, lone("600Mi")).await?;
        let pods = cache.uids().await?;
        for (edit, words) in [
            (json!({"resources": memory_limit("2Gi")}), "exceeded quota"),
            (
                json!({"resources": memory_limit("600Mi"), "serviceAccountName": "absent"}),
                "serviceaccount",
            ),
            (json!({"serviceAccountName": null, "runtimeClassName": "absent"}), "RuntimeClass"),
            (
                json!({"runtimeClassName": null, "envFrom": [{"secretRef": {"name": "absent"}}]}),
                "spec.envFrom[0]",
            ),
            (json!({"envFrom": null, "args": ["--port=6380"]}), "--port"),
            (json!({"args": ["--cluster_mode=yes"]}), "--cluster_mode"),
            (json!({"args": null, "shardOf": {"cluster": "big", "number": 0}}), "spec.firstShard"),
        ] {
            cache.edit(edit).await?;
            cache.await_message("SpecApplied", words).await?;
            cache.await_reason("UpToDate", "RolloutBlocked").await?;
        }
        cache.check_unharmed(&pods).await?;
        // The quota has room for this one only once the old one is gone.
        cache
            .edit(json!({"args": ["--dbnum=4"], "shardOf": null, "resources": memory_limit("1Gi")}))
            .await?;
        cache.await_replaced(&pods).await?;
        cache.await_keys(0..100).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_restart_is_held_by_a_policy_that_came_later() -> Result<()> {
    scenario("refused-restart", async |namespace| {
        let cache = Instance::with_keys(namespace, lone("400Mi")).await?;
        let pods = cache.uids().await?;
        namespace.quota(json!({"pods": "0"})).await?;
        namespace.kubectl("rollout restart statefulset cache").await?;
        cache.await_reason("SpecApplied", "PodRefused").await?;
        throughout(Duration::from_secs(3), async || cache.check_unharmed(&pods).await).await?;
        namespace.quota(json!({"pods": "1"})).await?;
        cache.await_replaced(&pods).await?;
        cache.await_keys(0..100).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_pod_stays_while_its_replacement_could_not_load_its_data() -> Result<()> {
    scenario("too-small", async |namespace| {
        let cache = Instance::with_keys(namespace, lone("1Gi")).await?;
        let pods = cache.uids().await?;
        cache.connect().await?.fill(350, 1_000_000).await?;
        cache.edit(json!({"resources": memory_limit("330Mi")})).await?;
        cache.await_reason("SpecApplied", "DataDoesNotFit").await?;
        throughout(Duration::from_secs(3), async || cache.check_unharmed(&pods).await).await?;
        cache.connect().await?.run("FLUSHALL").await?;
        cache.await_replaced(&pods).await.map(drop)
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn a_paused_server_saves_before_it_ends() -> Result<()> {
    scenario("client-pause", async |namespace| {
        let cache = Instance::with_keys(namespace, lone("400Mi")).await?;
        let (pods, client) = (cache.uids().await?, cache.connect().await?);
        client.run("CLIENT PAUSE 600000 WRITE").await?;
        assert!(
            tokio::time::timeout(Duration::from_secs(1), client.run("SET held 1")).await.is_err()
        );
        namespace.kubectl("delete pod cache-0 --wait=false").await?;
        cache.await_replaced(&pods).await?;
        cache.await_keys(0..100).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_frozen_server_is_waited_for_only_while_it_has_the_only_copy() -> Result<()> {
    scenario("frozen", async |namespace| {
        let mut spec = lone("400Mi");
        spec["replicas"] = json!(2);
        let (cache, only) = (
            Instance::with_keys(namespace, spec).await?,
            Instance::create(namespace, "only", lone("400Mi")).await?,
        );
        only.whole().await?;
        only.write_everywhere(0..100).await?;
        let (process, kept) = (only.process("only-0").await?, only.uids().await?);
        only.signal("only-0", "STOP").await?;
        namespace.kubectl("delete pod only-0 --wait=false").await?;
        for is_master in [false, true] {
            let pod =
                if is_master { cache.master().await? } else { cache.replicas().await?.remove(0) };
            let mut frozen = cache.uids().await?;
            frozen.retain(|name, _| *name == pod);
            cache.signal(&pod, "STOP").await?;
            namespace.kubectl(&format!("delete pod {pod} --wait=false")).await?;
            cache.await_replaced(&frozen).await?;
        }
        cache.await_keys(0..100).await?;
        assert_eq!(only.uids().await?, kept);
        dragonfly_suite::instance::signal(&process, "CONT").await?;
        only.await_replaced(&kept).await?;
        only.await_keys(0..100).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn a_save_that_hangs_is_reported() -> Result<()> {
    scenario("silent-bucket", async |namespace| {
        let cache = Instance::with_keys(
            namespace,
            json!({"snapshot": {"persistentVolumeClaimSpec": claim()}}),
        )
        .await?;
        // It takes connections, and never reads them.
        let bucket =
            tokio::net::TcpListener::bind((dragonfly_suite::cluster::OWN_ADDRESS, 0)).await?;
        let keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"]
            .map(|name| json!({"name": name, "value": "lab"}));
        let args = [
            "--proactor_threads=1".into(),
            "--s3_use_https=false".into(),
            format!("--s3_endpoint={}", bucket.local_addr()?),
        ];
        let pods = cache.uids().await?;
        cache.edit(json!({"env": keys, "args": args, "terminationGracePeriodSeconds": 15})).await?;
        cache.await_replaced(&pods).await?;
        let admin = cache.admin("cache-0").await?;
        let _save = tokio::spawn(async move { admin.run("SAVE DF s3://lab/silent dump").await });
        eventually("it saves", async || {
            ensure!(cache.admin("cache-0").await?.info("persistence").await?["saving"] == "1");
            Ok(())
        })
        .await?;
        cache.await_reason("Snapshots", "SaveOverdue").await.map(drop)
    })
    .await
}
