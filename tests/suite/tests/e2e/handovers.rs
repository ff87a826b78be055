//! Every way to ask for the master's pod or role, each under a write load.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::instance::{Instance, signal};
use dragonfly_suite::{eventually, throughout};
use serde_json::{Value, json};

use crate::{alone, scenario};

#[tokio::test]
async fn a_deletion_and_an_eviction_lose_no_write() -> Result<()> {
    scenario("evicted", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        let (first, load) = (cache.master().await?, cache.load().await?);
        namespace.kubectl(&format!("delete pod {first}")).await?;
        let second = cache.whole().await?;
        eventually("the budget allows it", async || namespace.evict(&second, false).await).await?;
        assert_eq!(cache.await_successor(&second).await?, first);
        cache.check_lossless(load).await?;
        assert_eq!(
            (cache.events("Handover").await?.len(), cache.events("Failover").await?.len()),
            (2, 0)
        );
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_drain_takes_the_master_a_lone_pod_and_a_broken_one() -> Result<()> {
    alone("drained", async |namespace, operator| {
        let node = operator.other_node().await?;
        let cache = Instance::with_master_on(namespace, "cache", &node, 1, json!({"replicas": 3})).await?;
        let here = json!({"kubernetes.io/hostname": format!("node-{node}")});
        let lone = Instance::create(namespace, "lone", json!({"nodeSelector": here})).await?;
        let probe = json!({"exec": {"command": ["false"]}});
        let sidecar = json!({"name": "unready", "image": "lab/busybox:1", "args": ["-c", "trap exit TERM; sleep 999 & wait"], "readinessProbe": probe});
        let broken = Instance::create(namespace, "broken", json!({"replicas": 2, "nodeSelector": here, "additionalContainers": [sidecar]})).await?;
        broken.await_reason("Available", "MasterNotReady").await?;
        lone.whole().await?;

        let load = cache.load().await?;
        namespace.kubectl(&format!("drain node-{node} --pod-selector=app.kubernetes.io/name=dragonfly --force --timeout=80s")).await?;
        cache.check_lossless(load).await?;
        assert_ne!(cache.master().await?, "cache-0");
        assert!(lone.await_event("RestartEmpties").await?.contains("lone-0"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_preempted_master_hands_over() -> Result<()> {
    scenario("preempted", async |namespace| {
        // Two pods cannot share a host port, so the urgent one needs the master's place.
        let ports = json!([{"containerPort": 7001, "hostPort": 7001}]);
        let holder = json!({"name": "holder", "image": "lab/busybox:1", "args": ["-c", "trap exit TERM; sleep 999 & wait"], "ports": ports});
        let cache = Instance::with_keys(namespace, json!({"replicas": 2, "additionalContainers": [holder]})).await?;
        let (old, load) = (cache.master().await?, cache.load().await?);
        namespace.apply(json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 1000})).await?;
        let here = json!({"kubernetes.io/hostname": format!("node-{}", cache.node(&old).await?)});
        let urgent = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "urgent"}, "spec": {"priorityClassName": "urgent", "nodeSelector": here, "containers": [holder]}});
        eventually("the class is known", async || namespace.apply(&urgent).await).await?;
        cache.await_successor(&old).await?;
        cache.check_lossless(load).await?;
        assert!(cache.await_event("Handover").await?.contains("is terminating"));
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn with_no_operator_a_deleted_master_still_passes_on_its_last_writes() -> Result<()> {
    alone("unattended", async |namespace, operator| {
        let cache = Instance::with_keys(
            namespace,
            json!({"replicas": 2, "terminationGracePeriodSeconds": 18}),
        )
        .await?;
        let (old, load) = (cache.master().await?, cache.load().await?);
        let admin = cache.admin(&old).await?;
        // The fence spares only the connections that are named like a replica's.
        admin.run("CLIENT SETNAME repl_observer").await?;
        operator.stop().await?;
        namespace.kubectl(&format!("delete pod {old} --wait=false")).await?;
        eventually("it shuts its own door", async || {
            ensure!(admin.setting("maxclients").await? == "0");
            Ok(())
        })
        .await?;
        operator.start().await?;
        cache.await_successor(&old).await?;
        cache.check_lossless(load).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_switchover_runs_once_and_a_bad_request_says_why_not() -> Result<()> {
    scenario("switchover", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 3})).await?;
        let (old, target) = (cache.master().await?, cache.replicas().await?.remove(1));
        let (pods, load) = (cache.uids().await?, cache.load().await?);
        cache.request("switchover", &target).await?;
        assert_eq!(cache.await_successor(&old).await?, target);
        cache.request("switchover", "best@monday").await?;
        cache.await_successor(&target).await?;
        cache.check_lossless(load).await?;

        let master = cache.master().await?;
        cache.overwrite_status(Value::Null).await?;
        throughout(Duration::from_secs(4), async || {
            ensure!(cache.whole().await? == master, "it ran again");
            Ok(())
        })
        .await?;
        cache.request("switchover", "cache-7").await?;
        assert!(
            cache.await_event("SwitchoverRefused").await?.contains("give cache-<ordinal>, or best")
        );
        assert_eq!((cache.whole().await?, cache.uids().await?), (master, pods));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_handover_that_cannot_finish_is_called_off_and_serving_resumes() -> Result<()> {
    scenario("called-off", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        let (old, replica) = (cache.master().await?, cache.replicas().await?.remove(0));
        // Both ends still take the link for sound.
        let (node, ip) = (cache.node(&replica).await?, cache.ip(&replica).await?);
        let rule = format!("FORWARD -s {} -d {ip} -j DROP", cache.ip(&old).await?);
        dragonfly_suite::cluster::lab(&format!("node-exec {node} iptables -t mangle -I {rule}"))
            .await?;
        let load = cache.load().await?;
        cache.request("switchover", "best").await?;
        cache.await_event("ChangeCalledOff").await?;
        load.await_writes(100).await?;
        dragonfly_suite::cluster::lab(&format!("node-exec {node} iptables -t mangle -D {rule}"))
            .await?;
        assert_eq!(cache.await_successor(&old).await?, replica);
        cache.check_lossless(load).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn the_only_complete_copy_cannot_be_evicted_while_its_replica_looks_ready() -> Result<()> {
    scenario("sole-copy", async |namespace| {
        // A probe that always passes, as the Go operator's does in mid-sync.
        namespace.kubectl("create configmap lax --from-literal=readiness-check.sh=true").await?;
        let spec = json!({"replicas": 2, "customReadinessProbeConfigMap": {"name": "lax"}});
        let cache = Instance::with_keys(namespace, spec).await?;
        let (master, replica) = (cache.master().await?, cache.replicas().await?.remove(0));
        let process = cache.process(&replica).await?;
        signal(&process, "STOP").await?;
        cache.await_message("Ready", "does not answer").await?;
        let refusal = namespace.evict(&master, true).await.unwrap_err();
        assert!(refusal.to_string().contains("disruption budget"), "{refusal}");
        signal(&process, "CONT").await?;
        eventually("it may go again", async || namespace.evict(&master, true).await).await
    })
    .await
}

#[tokio::test]
async fn a_paused_instance_is_reported_on_and_not_changed() -> Result<()> {
    scenario("paused", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        let (old, pods) = (cache.master().await?, cache.uids().await?);
        cache.edit(json!({"paused": true})).await?;
        cache.await_reason("SpecApplied", "Paused").await?;
        let changes = || {
            let reports = |write: &String| write.contains("/status") || write.contains("/events");
            anyhow::Ok(namespace.operator_writes()?.iter().filter(|write| !reports(write)).count())
        };
        let before = changes()?;
        cache.edit(json!({"replicas": 3, "podMetadata": {"labels": {"a": "b"}}})).await?;
        namespace.kubectl("delete networkpolicy cache").await?;
        cache.signal(&old, "KILL").await?;
        cache.await_reason("Available", "Paused").await?;
        throughout(Duration::from_secs(3), async || {
            ensure!(changes()? == before, "the operator changed something");
            Ok(())
        })
        .await?;
        cache.edit(json!({"paused": null})).await?;
        cache.await_replaced(&pods).await?;
        cache.await_keys(0..100).await
    })
    .await
}
