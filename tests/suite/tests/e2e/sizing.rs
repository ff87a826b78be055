//! `maxmemory`, the threads, and resizing in place.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dragonfly_operator::build::sizing::safe_maxmemory;
use dragonfly_suite::cluster::{items, text};
use dragonfly_suite::instance::{Instance, claim, memory_limit};
use dragonfly_suite::{eventually, repository};
use serde_json::json;

use crate::{alone, scenario};

const MIB: u64 = 1 << 20;

pub async fn await_maxmemory(instance: &Instance, bytes: u64) -> Result<()> {
    instance
        .on_every_pod(&format!("maxmemory is {bytes}"), async |pod| {
            let has = instance.admin(pod).await?.maxmemory().await?;
            let shown = instance
                .status()
                .await?
                .pods
                .into_iter()
                .find(|it| it.name == pod)
                .and_then(|it| it.maxmemory);
            ensure!(
                has == bytes && shown == Some(bytes.try_into()?),
                "it is {has}, and shown as {shown:?}"
            );
            Ok(())
        })
        .await
}

#[tokio::test]
#[cfg_attr(old_kubernetes, ignore = "it needs Kubernetes 1.33")]
async fn maxmemory_is_derived_and_follows_a_resize_in_place() -> Result<()> {
    scenario("sizing", async |namespace| {
        let resources = |memory, cpu| json!({"limits": {"memory": memory, "cpu": cpu}, "requests": {"cpu": "10m"}});
        let spec = json!({"replicas": 2, "args": [], "resources": resources("400Mi", "16")});
        let cache = Instance::with_keys(namespace, spec).await?;
        let (pods, client) = (cache.uids().await?, cache.connect().await?);
        await_maxmemory(&cache, safe_maxmemory(400 * MIB)).await?;
        assert_eq!(cache.status().await?.pods[0].threads, Some(1));
        cache.await_reason("Sized", "Derived").await?;

        // A webhook that is down gives a 500, which is no reason to replace a pod.
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods/resize"]});
        let webhook = json!({
            "name": "down.lab.example", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [rule],
            "clientConfig": {"url": "https://127.0.0.1:1"},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
        });
        namespace.apply(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": namespace.name}, "webhooks": [webhook]})).await?;
        eventually("it is in force", async || {
            let trial = namespace.patch("pod cache-0 --subresource=resize --dry-run=server", json!({})).await;
            trial.err().context("not yet")
        })
        .await?;
        cache.edit(json!({"resources": resources("600Mi", "17")})).await?;
        cache.await_message("SpecApplied", "down.lab.example").await?;
        namespace.kubectl(&format!("delete validatingwebhookconfiguration {}", namespace.name)).await?;
        cache.await_reason("UpToDate", "PodsCurrent").await?;
        await_maxmemory(&cache, safe_maxmemory(600 * MIB)).await?;
        for pod in cache.pods().await? {
            let server = &pod["status"]["containerStatuses"][0];
            assert_eq!((&server["resources"]["limits"], &server["restartCount"]), (&json!({"memory": "600Mi", "cpu": "17"}), &json!(0)));
        }
        cache.check_unharmed(&pods).await?;
        client.run("PING").await?;

        cache.edit(json!({"config": {"maxmemory": "590mb"}})).await?;
        await_maxmemory(&cache, 590 * MIB).await?;
        let warning = cache.await_event("MaxmemoryUnsafe").await?;
        assert!(warning.contains(&format!("Set maxmemory to {}Mi", safe_maxmemory(600 * MIB) / MIB)), "{warning}");
        cache.edit(json!({"config": null})).await?;
        await_maxmemory(&cache, safe_maxmemory(600 * MIB)).await?;

        // Less memory is a rollout.
        cache.edit(json!({"resources": resources("200Mi", "17")})).await?;
        cache.await_replaced(&pods).await?;
        await_maxmemory(&cache, safe_maxmemory(200 * MIB)).await?;
        cache.await_keys(0..100).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_resize_that_the_cluster_refuses_becomes_a_rollout() -> Result<()> {
    scenario("no-resize", async |namespace| {
        let resources = |size| json!({"limits": {"memory": "400Mi", "cpu": "1"}, "requests": {"memory": size, "cpu": "1"}});
        let cache = Instance::with_keys(namespace, json!({"replicas": 2, "args": [], "resources": resources("300Mi")})).await?;
        let pods = cache.uids().await?;
        // A pod cannot become Guaranteed.
        cache.edit(json!({"resources": resources("400Mi")})).await?;
        assert!(cache.await_event("NotResized").await?.contains("QOS"));
        cache.await_replaced(&pods).await?;
        cache.await_keys(0..100).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_maxmemory_of_the_whole_limit_wins_with_a_warning() -> Result<()> {
    scenario("whole-limit", async |namespace| {
        let limit = json!({"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Mi"}});
        let spec = json!({"args": ["--maxmemory=$(MAX_MEMORY)Mi"], "env": [{"name": "MAX_MEMORY", "valueFrom": limit}], "resources": memory_limit("400Mi")});
        let cache = Instance::with_keys(namespace, spec).await?;
        cache.await_reason("Sized", "MaxmemoryUnsafe").await?;
        await_maxmemory(&cache, 400 * MIB).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn a_pod_loads_what_a_raised_maxmemory_let_in() -> Result<()> {
    scenario("raised", async |namespace| {
        let spec = json!({"args": ["--proactor_threads=1", "--maxmemory=256mb", "--dbfilename=dump"], "snapshot": {"persistentVolumeClaimSpec": claim()}});
        let cache = Instance::with_keys(namespace, spec).await?;
        cache.edit(json!({"config": {"maxmemory": "700mb"}})).await?;
        await_maxmemory(&cache, 700 * MIB).await?;
        let client = cache.connect().await?;
        client.fill(400, 100_000).await?;
        client.run("SAVE").await?;
        let keys: u64 = client.ask("DBSIZE").await?;
        // First its process, which starts again as its pod says, and then the pod.
        let pods = cache.uids().await?;
        cache.signal("cache-0", "KILL").await?;
        cache.await_replaced(&pods).await?;
        let pods = cache.uids().await?;
        namespace.kubectl("delete pod cache-0").await?;
        cache.await_replaced(&pods).await?;
        assert_eq!(cache.admin("cache-0").await?.ask::<u64>("DBSIZE").await?, keys);
        assert_eq!(cache.pods().await?[0]["status"]["containerStatuses"][0]["restartCount"], 0);
        cache.edit(json!({"config": null})).await?;
        await_maxmemory(&cache, 256 * MIB).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn every_example_can_be_filled_and_rolled_out() -> Result<()> {
    alone("filled", async |namespace, _| {
        namespace.kubectl(&format!("apply -f {}", repository("examples"))).await?;
        for object in namespace.list("Dragonfly", "").await? {
            let instance = Instance::named(namespace, &text(&object["metadata"]["name"]));
            let master = instance.admin(&instance.whole().await?).await?;
            master.fill(2000, 1000).await?;
            // A table that must grow is refused well before the limit, so large values take the rest.
            for _ in 0..100 {
                master.fill(2000, 250_000).await?;
            }
            let used: u64 = master.info("memory").await?["used_memory"].parse()?;
            ensure!(
                used > master.maxmemory().await? / 10 * 9,
                "{} has only {used} bytes",
                instance.name
            );
            let (keys, pods) = (master.ask::<u64>("DBSIZE").await?, instance.uids().await?);
            let check_no_restart = async || {
                let pods = instance.pods().await?;
                let mut servers =
                    pods.iter().flat_map(|pod| items(&pod["status"]["containerStatuses"]));
                ensure!(servers.all(|server| server["restartCount"] == 0), "a server has ended");
                ensure!(instance.status().await?.last_oom_kill.is_none());
                Ok(())
            };
            check_no_restart().await?;
            instance.request("restart", "1").await?;
            instance.await_replaced(&pods).await?;
            instance.whole_within(Duration::from_secs(300)).await?;
            instance
                .on_every_pod("all keys are there", async |pod| {
                    ensure!(instance.admin(pod).await?.ask::<u64>("DBSIZE").await? == keys);
                    Ok(())
                })
                .await?;
            check_no_restart().await?;
            instance.await_reason("Sized", "Derived").await?;
            namespace.kubectl(&format!("delete dragonfly {}", instance.name)).await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn an_oom_kill_is_reported() -> Result<()> {
    scenario("oom", async |namespace| {
        let spec = json!({"args": ["--maxmemory=2gb", "--proactor_threads=1"], "resources": memory_limit("150Mi")});
        let cache = Instance::with_keys(namespace, spec).await?;
        assert!(cache.connect().await?.fill(400, 100_000).await.is_err());
        cache.await_event("OOMKilled").await?;
        eventually("the status has it", async || {
            ensure!(cache.status().await?.last_oom_kill.is_some_and(|kill| kill.pod == "cache-0"));
            Ok(())
        })
        .await
    })
    .await
}
