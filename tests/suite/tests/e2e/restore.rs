//! Objects that come back with no status and no owners.

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::{Namespace, Operator, text};
use dragonfly_suite::eventually;
use dragonfly_suite::instance::{Instance, manifest};
use dragonfly_suite::server::Connection;
use dragonfly_suite::velero::Backup;
use serde_json::json;

use crate::{alone, scenario};

#[derive(PartialEq)]
enum Labels {
    Stale,
    Absent,
}

/// With `late`, that operator is down until the restored pods answer.
async fn restore(namespace: &Namespace, labels: Labels, late: Option<&Operator>) -> Result<()> {
    let source = Namespace::create("production").await?;
    let production = Instance::with_keys(&source, json!({"replicas": 3})).await?;
    let backup = Backup::take(&source).await?;
    let backup = if labels == Labels::Absent { backup.without_role_labels() } else { backup };
    if let Some(operator) = late {
        operator.stop().await?;
    }
    backup.restore(namespace).await?;
    let restored = Instance::named(namespace, "cache");
    if let Some(operator) = late {
        for pod in ["cache-0", "cache-1", "cache-2"] {
            eventually("the pod answers", async || restored.admin(pod).await?.run("PING").await)
                .await?;
            let write = async {
                Connection::open(&restored.ip(pod).await?, 6379).await?.run("SET early 1").await
            };
            assert!(write.await.is_err(), "{pod} took a write with no operator");
        }
        assert!(restored.object().await?["status"].is_null());
        operator.start().await?;
    }

    restored.whole().await?;
    restored.write_everywhere(100..200).await?;
    let uid = restored.object().await?["metadata"]["uid"].take();
    for kind in ["StatefulSet", "Service", "PodDisruptionBudget", "NetworkPolicy"] {
        namespace
            .await_value(kind, "cache", "/metadata/ownerReferences/0/uid", uid.clone())
            .await?;
    }
    assert_eq!(
        namespace.get("Service", "cache").await?["metadata"]["labels"]["velero.io/restore-name"],
        "nightly-1"
    );
    assert!(
        restored
            .pods()
            .await?
            .iter()
            .all(|pod| pod["metadata"]["labels"]["velero.io/restore-name"] == "nightly-1")
    );
    restored.survive_a_crash(100..200).await?;

    // The stale addresses in the backup are production's.
    for (instance, keys) in [(&production, 0..100), (&restored, 100..200)] {
        let master = instance.admin(&instance.whole().await?).await?;
        master.check_keys(keys).await?;
        assert_eq!(
            (
                master.ask::<u64>("DBSIZE").await?,
                &*master.info("replication").await?["connected_slaves"]
            ),
            (100, "2")
        );
    }
    source.kubectl(&format!("delete namespace {} --wait=false", source.name)).await.map(drop)
}

#[tokio::test]
async fn stale_labels_with_the_operator_running() -> Result<()> {
    scenario("restored", async |namespace| restore(namespace, Labels::Stale, None).await).await
}

#[tokio::test]
async fn absent_labels_with_the_operator_running() -> Result<()> {
    scenario("restored", async |namespace| restore(namespace, Labels::Absent, None).await).await
}

#[tokio::test]
async fn stale_labels_with_the_operator_starting_late() -> Result<()> {
    alone("restored", async |namespace, operator| {
        restore(namespace, Labels::Stale, Some(operator)).await
    })
    .await
}

#[tokio::test]
async fn absent_labels_with_the_operator_starting_late() -> Result<()> {
    alone("restored", async |namespace, operator| {
        restore(namespace, Labels::Absent, Some(operator)).await
    })
    .await
}

#[tokio::test]
async fn running_pods_in_the_go_operators_layout_keep_their_master() -> Result<()> {
    scenario("adopted", async |namespace| {
        namespace.apply(include_str!("go-layout.yaml")).await?;
        let cache = Instance::named(namespace, "cache");
        let master = eventually("both pods answer", async || cache.admin("cache-1").await).await?;
        master.write_keys(0..100).await?;
        cache
            .admin("cache-0")
            .await?
            .run(&format!("REPLICAOF {} 9999", cache.ip("cache-1").await?))
            .await?;
        cache.await_keys(0..100).await?;
        namespace.kubectl("label pods --all role=master").await?;
        let uids = async || {
            anyhow::Ok(
                cache
                    .pods()
                    .await?
                    .iter()
                    .map(|pod| text(&pod["metadata"]["uid"]))
                    .collect::<Vec<_>>(),
            )
        };
        let (before, client) =
            (uids().await?, Connection::open(&cache.ip("cache-1").await?, 6379).await?);

        namespace.apply(manifest("cache", json!({"replicas": 2}))).await?;
        namespace
            .await_value("StatefulSet", "cache", "/spec/podManagementPolicy", json!("Parallel"))
            .await?;
        assert_eq!(cache.whole().await?, "cache-1");
        client.write_keys(100..200).await?;
        ensure!(
            uids().await? == before && cache.events("Replicating").await?.is_empty(),
            "a pod was restarted or resynced"
        );
        assert!(cache.await_reason("Protected", "NoDoor").await?.contains("cache-0, cache-1"));
        cache.await_keys(0..200).await?;
        cache.survive_a_crash(0..200).await
    })
    .await
}
