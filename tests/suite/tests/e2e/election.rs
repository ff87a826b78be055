//! Who becomes master, and who stays it.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::text;
use dragonfly_suite::instance::{Instance, claim};
use dragonfly_suite::{eventually, repository, throughout};
use serde_json::{Value, json};

use crate::{alone, scenario};

#[tokio::test]
async fn a_write_through_the_service_reaches_both_replicas() -> Result<()> {
    scenario("first", async |namespace| {
        namespace
            .kubectl(&format!("apply -f {}", repository("examples/three-replicas.yaml")))
            .await?;
        namespace.kubectl("wait --for=condition=Ready df/cache --timeout=90s").await?;
        let cache = Instance::named(namespace, "cache");
        let master = cache.whole().await?;
        cache.write_everywhere(0..100).await?;

        let nodes: BTreeSet<_> =
            cache.pods().await?.iter().map(|pod| text(&pod["spec"]["nodeName"])).collect();
        assert_eq!(nodes.len(), 3);
        let row = namespace.kubectl("get df --no-headers").await?;
        assert_eq!(
            row.split_whitespace().take(7).collect::<Vec<_>>(),
            ["cache", "Ready", &master, "3", "3", "True", "Applied"]
        );
        assert!(cache.await_event("MasterElected").await?.contains(&master));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_replica_takes_over_from_a_killed_master() -> Result<()> {
    scenario("killed", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 3})).await?;
        let old = cache.master().await?;
        cache.survive_a_crash(0..100).await?;
        assert!(cache.await_event("Failover").await?.contains(&old));
        cache.write_everywhere(100..200).await?;
        cache.survive_a_crash(0..200).await
    })
    .await
}

#[tokio::test]
async fn labels_and_status_are_repaired_without_replacing_the_master() -> Result<()> {
    scenario("repaired", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 3})).await?;
        let outdated = cache.object().await?["status"].take();
        cache.survive_a_crash(0..100).await?;
        let (master, replica) = (cache.master().await?, cache.replicas().await?.remove(0));
        let client = eventually("it serves", async || cache.connect().await).await?;
        let replicas = cache.replicas().await?.len();
        eventually("each sync has its event", async || {
            ensure!(cache.events("Replicating").await?.len() >= 2 * replicas);
            Ok(())
        })
        .await?;
        let resyncs = cache.events("Replicating").await?.len();

        let check = async || {
            ensure!(cache.whole().await? == master, "the master was replaced");
            client.write_keys(0..1).await
        };
        for damage in [
            "pods --all role=master".into(),
            "pods --all role-".into(),
            format!("pod {master} role=replica"),
            format!("pod {replica} role=cache"),
        ] {
            namespace.kubectl(&format!("label --overwrite {damage}")).await?;
            check().await?;
        }
        for status in [
            Value::Null,
            outdated,
            json!({"phase": "ready", "isRollingUpdate": true, "observedGeneration": 99}),
        ] {
            cache.overwrite_status(status).await?;
            check().await?;
        }
        namespace
            .patch(
                "service cache",
                json!({"spec": {"selector": {"statefulset.kubernetes.io/pod-name": replica}}}),
            )
            .await?;
        namespace
            .await_value(
                "Service",
                "cache",
                "/spec/selector/statefulset.kubernetes.io~1pod-name",
                json!(master),
            )
            .await?;
        check().await?;
        assert_eq!(cache.events("Replicating").await?.len(), resyncs);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_best_copy_is_promoted_when_every_pod_follows_a_dead_address() -> Result<()> {
    alone("dead-address", async |namespace, operator| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 3})).await?;
        let (old, replicas) = (cache.master().await?, cache.replicas().await?);
        operator.stop().await?;
        // The first replica, which would win a tie, misses the last writes.
        let lagging = cache.process(&replicas[0]).await?;
        dragonfly_suite::instance::signal(&lagging, "STOP").await?;
        let master = cache.admin(&old).await?;
        master.disconnect(&cache.ip(&replicas[0]).await?).await?;
        master.write_keys(100..200).await?;
        eventually("the other has them", async || {
            cache.admin(&replicas[1]).await?.check_keys(0..200).await
        })
        .await?;
        namespace.kubectl(&format!("delete pod {old} --grace-period=1")).await?;
        dragonfly_suite::instance::signal(&lagging, "CONT").await?;
        cache.overwrite_status(Value::Null).await?;
        namespace.kubectl("delete service cache").await?;

        operator.start().await?;
        assert_eq!(cache.whole().await?, replicas[1]);
        cache.await_keys(0..200).await
    })
    .await
}

#[tokio::test]
async fn the_status_says_why_no_pod_runs() -> Result<()> {
    scenario("no-pods", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        cache.edit(json!({"nodeSelector": {"disk": "none"}, "rollout": {"paused": true}})).await?;
        cache.await_reason("SpecApplied", "Applied").await?;
        assert!(
            cache.await_reason("UpToDate", "RolloutPaused").await?.contains("cache-0, cache-1")
        );
        namespace.kubectl("delete pods --all").await?;
        eventually("the reason is given", async || {
            ensure!(
                cache
                    .await_reason("Available", "NoPodRunning")
                    .await?
                    .contains("cache-0 is not running (Unschedulable)")
            );
            Ok(())
        })
        .await?;
        let status = cache.status().await?;
        assert_eq!((status.phase.as_deref(), status.master), (Some("Configuring"), None));

        cache.edit(json!({"replicas": 0, "nodeSelector": null, "rollout": null})).await?;
        cache.await_reason("Ready", "ScaledToZero").await?;
        cache.edit(json!({"replicas": 1})).await?;
        cache.whole().await?;
        cache.await_event("StartedEmpty").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_cold_start_waits_for_the_one_pod_that_has_data() -> Result<()> {
    scenario("cold", async |namespace| {
        let mut spec = json!({"replicas": 3, "snapshot": {"persistentVolumeClaimSpec": claim()}});
        Instance::with_keys(namespace, spec.clone()).await?;
        namespace.kubectl("delete dragonfly cache --cascade=foreground").await?;
        for pod in ["cache-0", "cache-1"] {
            for file in std::fs::read_dir(namespace.volume(&format!("df-{pod}")).await?)? {
                std::fs::remove_file(file?.path())?;
            }
        }
        let brake = namespace.volume("df-cache-2").await?.join("brake");
        std::fs::write(&brake, "")?;
        spec["initContainers"] = json!([crate::snapshots::brake("slow")]);

        let cache = Instance::create(namespace, "cache", spec).await?;
        eventually("only the slow pod is waited for", async || {
            ensure!(
                cache.await_reason("Available", "WaitingForPods").await?.contains("data: cache-2.")
            );
            Ok(())
        })
        .await?;
        throughout(Duration::from_secs(3), async || {
            ensure!(
                cache.endpoints().await?.is_empty()
                    && cache.status().await?.phase.as_deref() == Some("ResourcesCreated")
            );
            Ok(())
        })
        .await?;
        std::fs::remove_file(brake)?;
        assert_eq!(cache.whole().await?, "cache-2");
        cache.await_keys(0..100).await
    })
    .await
}
