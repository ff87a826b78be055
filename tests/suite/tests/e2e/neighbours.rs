//! Instances and pods that look alike.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::{Namespace, SMALL_SERVER};
use dragonfly_suite::instance::Instance;
use dragonfly_suite::server::Connection;
use dragonfly_suite::throughout;
use serde_json::json;

use crate::scenario;

#[tokio::test]
async fn instances_that_share_labels_or_names_roll_independently() -> Result<()> {
    scenario("neighbours", async |namespace| {
        let labels = json!({"labels": {"rollout-group": "cache", "app": "cache", "app.kubernetes.io/instance": "cache"}});
        let spec = json!({"replicas": 2, "podMetadata": labels, "ownedObjectsMetadata": labels});
        let elsewhere = Namespace::create("elsewhere").await?;
        let others = [Instance::create(namespace, "cache-1", spec.clone()).await?, Instance::create(&elsewhere, "cache", spec.clone()).await?];
        let cache = Instance::with_keys(namespace, spec).await?;
        let mut theirs = Vec::new();
        for other in &others {
            theirs.push((other.whole().await?, other.uids().await?));
        }
        let before = cache.uids().await?;
        cache.edit(json!({"podMetadata": {"annotations": {"a": "b"}}})).await?;
        cache.await_replaced(&before).await?;
        for (other, before) in others.iter().zip(theirs) {
            assert_eq!((other.whole().await?, other.uids().await?), before);
            other.await_protection("Protected", &[]).await?;
        }
        elsewhere.remove().await
    })
    .await
}

#[tokio::test]
async fn a_stranger_with_the_masters_labels_is_reported_and_never_touched_or_routed_to()
-> Result<()> {
    scenario("stranger", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2, "headlessService": {}})).await?;
        let (master, before) = (cache.master().await?, cache.uids().await?);
        let ip = namespace.bare_server("copy", "1", SMALL_SERVER).await?;
        let labels = namespace.get("Pod", &master).await?["metadata"]["labels"].take();
        namespace.patch("pod copy", json!({"metadata": {"labels": labels}})).await?;
        let metadata = namespace.get("Pod", "copy").await?["metadata"].take();
        assert!(cache.await_reason("Protected", "StrangerPods").await?.contains("own: copy."));
        namespace.await_endpoints("cache", &[&master]).await?;
        namespace.await_endpoints("cache-headless", &["cache-0", "cache-1"]).await?;

        cache.request("restart", "1").await?;
        let stranger = Connection::open(&ip, 9999).await?;
        let is_left_alone = async || {
            ensure!(!stranger.ask::<String>("CLIENT LIST").await?.contains("dragonfly-operator"), "it was dialled");
            ensure!(!cache.endpoints().await?.contains(&"copy".into()), "it is routed to");
            Ok(())
        };
        let rolled = async {
            dragonfly_suite::eventually("the rollout ends", async || {
                let (status, now) = (cache.status().await?, cache.uids().await?);
                ensure!(status.phase.as_deref() == Some("Ready") && before.iter().all(|(name, uid)| now.get(name) != Some(uid)));
                Ok(status)
            })
            .await
        };
        let status = tokio::select! { status = rolled => status?, outcome = throughout(Duration::MAX, is_left_alone) => return outcome };
        assert_eq!(status.replicas, Some(2));
        namespace.await_endpoints("cache", &[status.master.unwrap()]).await?;
        let now = namespace.get("Pod", "copy").await?["metadata"].take();
        assert_eq!((&now["labels"], &now["annotations"], &now["deletionTimestamp"]), (&metadata["labels"], &metadata["annotations"], &json!(null)));

        namespace.kubectl("delete pod copy").await?;
        cache.await_protection("Protected", &[]).await?;
        cache.whole().await?;
        cache.await_keys(0..100).await
    })
    .await
}
