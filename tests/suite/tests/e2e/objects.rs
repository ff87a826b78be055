//! The upkeep of the objects that an instance owns.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::items;
use dragonfly_suite::instance::Instance;
use dragonfly_suite::{eventually, throughout};
use serde_json::{Value, json};

use crate::scenario;

const KINDS: [&str; 4] = ["StatefulSet", "Service", "PodDisruptionBudget", "NetworkPolicy"];

#[tokio::test]
#[cfg_attr(old_kubernetes, ignore = "it needs a MutatingAdmissionPolicy, as in Kubernetes 1.34")]
async fn a_settled_instance_causes_no_write_even_when_admission_changes_its_objects() -> Result<()>
{
    scenario("quiet", async |namespace| {
        namespace.apply(include_str!("mutating-policy.yaml").replace("NAMESPACE", &namespace.name)).await?;
        eventually("the policy is in force", async || {
            ensure!(namespace.kubectl("create configmap trial --dry-run=server -o yaml").await?.contains("theirs"));
            Ok(())
        })
        .await?;
        let spec = json!({"replicas": 3, "resources": {"requests": {"cpu": "0.05"}}, "ownedObjectsMetadata": {"labels": {"team": "ours"}}});
        let cache = Instance::with_keys(namespace, spec).await?;
        namespace.patch("service cache", json!({"metadata": {"finalizers": ["example.com/balancer"]}})).await?;
        let set = namespace.get("StatefulSet", "cache").await?;
        assert_eq!(set["metadata"]["labels"]["team"], "theirs");
        assert_eq!(set["spec"]["template"]["spec"]["containers"][0]["imagePullPolicy"], "IfNotPresent");
        cache.await_event("AllSynced").await?;
        cache.await_reason("SpecApplied", "Applied").await?;

        let before = namespace.operator_writes()?;
        assert!(!before.is_empty(), "the audit log misses the operator's writes");
        let client = cache.connect().await?;
        // Longer than the minute after which the operator checks everything again.
        throughout(Duration::from_secs(65), async || client.run("INCR traffic").await).await?;
        assert_eq!(namespace.operator_writes()?[before.len()..], [""; 0]);
        assert_eq!(namespace.get("Service", "cache").await?["metadata"]["finalizers"], json!(["example.com/balancer"]));
        namespace.patch("service cache", json!({"metadata": {"finalizers": null}})).await
    })
    .await
}

#[tokio::test]
async fn drift_is_repaired_and_foreign_metadata_stays() -> Result<()> {
    scenario("drift", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        let foreign = json!({"labels": {"cost": "x"}, "annotations": {"note": "y"}});
        for (kind, pointer, drift) in [
            (
                "StatefulSet",
                "/spec/template/spec/hostNetwork",
                json!({"template": {"spec": {"hostNetwork": true}}}),
            ),
            ("Service", "/spec/selector", json!({"selector": {"role": null, "extra": "1"}})),
            ("Service", "/spec/ports", json!({"ports": [{"name": "other", "port": 1}]})),
            ("PodDisruptionBudget", "/spec", json!({"maxUnavailable": null, "minAvailable": 0})),
            ("NetworkPolicy", "/spec", json!({"ingress": [{}]})),
        ] {
            let mut before =
                namespace.get(kind, "cache").await?.pointer(pointer).cloned().unwrap_or_default();
            // It is 0 for a moment whenever the replica is late to answer.
            if let Some(allowed) = before.get_mut("maxUnavailable") {
                *allowed = json!(1);
            }
            namespace
                .patch(&format!("{kind} cache"), json!({"metadata": foreign, "spec": drift}))
                .await?;
            namespace.await_value(kind, "cache", pointer, before).await?;
            let metadata = namespace.get(kind, "cache").await?["metadata"].take();
            assert_eq!(
                (&metadata["labels"]["cost"], &metadata["annotations"]["note"]),
                (&json!("x"), &json!("y"))
            );
        }
        cache.await_event("Repaired").await?;

        let master = cache.master().await?;
        namespace.kubectl("label service cache dragonflydb.io/instance-").await?;
        namespace
            .await_value(
                "Service",
                "cache",
                "/metadata/labels/dragonflydb.io~1instance",
                json!("cache"),
            )
            .await?;
        namespace
            .kubectl("delete statefulset,service,pdb,networkpolicy cache --cascade=orphan")
            .await?;
        for kind in KINDS {
            namespace
                .await_value(kind, "cache", "/metadata/ownerReferences/0/name", json!("cache"))
                .await?;
        }
        assert_eq!(cache.whole().await?, master);
        cache.write_everywhere(100..101).await?;
        cache.await_keys(0..101).await
    })
    .await
}

#[tokio::test]
async fn what_the_spec_no_longer_asks_for_is_removed() -> Result<()> {
    scenario("removed", async |namespace| {
        namespace.kubectl("create configmap own --from-literal=startup-check.sh=true").await?;
        let metadata = json!({"labels": {"tier": "gold", "app.kubernetes.io/name": "shop"}, "annotations": {"owner": "web"}});
        let spec = json!({"replicas": 2, "ownedObjectsMetadata": metadata, "podMetadata": metadata, "customStartupProbeConfigMap": {"name": "own"}});
        let cache = Instance::with_keys(namespace, spec).await?;
        assert_eq!(namespace.get("ConfigMap", "cache-liveness-probe").await?["metadata"]["labels"]["app.kubernetes.io/name"], "shop");
        assert!(cache.await_reason("SpecApplied", "Applied").await?.contains("app.kubernetes.io/name"));

        let service = json!({"name": "renamed", "type": "NodePort"});
        cache.edit(json!({"rollout": {"paused": true}, "replicas": 1, "networkPolicyEnabled": false, "serviceSpec": service, "ownedObjectsMetadata": null, "podMetadata": null, "customStartupProbeConfigMap": null})).await?;
        for kind in ["Service", "PodDisruptionBudget", "NetworkPolicy"] {
            namespace.await_gone(kind, "cache").await?;
        }
        for pointer in ["/metadata/labels/tier", "/metadata/annotations/owner", "/spec/template/metadata/labels/tier", "/spec/template/spec/volumes"] {
            namespace.await_value("StatefulSet", "cache", pointer, Value::Null).await?;
        }
        cache.whole().await?;
        eventually("the renamed Service has the keys", async || cache.connect().await?.check_keys(0..100).await).await?;

        // The running pod still mounts it.
        namespace.get("ConfigMap", "cache-liveness-probe").await?;
        cache.edit(json!({"rollout": null})).await?;
        namespace.await_gone("ConfigMap", "cache-liveness-probe").await?;
        namespace.get("ConfigMap", "own").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn nothing_is_recreated_during_a_deletion() -> Result<()> {
    scenario("deleting", async |namespace| {
        Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        namespace
            .patch("dragonfly cache", json!({"metadata": {"finalizers": ["example.com/hold"]}}))
            .await?;
        let creations = || {
            anyhow::Ok(
                namespace
                    .operator_writes()?
                    .iter()
                    .filter(|write| write.contains("create") && !write.contains("/events"))
                    .count(),
            )
        };
        let before = creations()?;
        namespace.kubectl("delete dragonfly cache --cascade=foreground --wait=false").await?;
        for kind in KINDS {
            namespace.await_gone(kind, "cache").await?;
        }
        throughout(Duration::from_secs(2), async || {
            ensure!(creations()? == before, "an object was made again");
            Ok(())
        })
        .await?;
        namespace.patch("dragonfly cache", json!({"metadata": {"finalizers": null}})).await
    })
    .await
}

#[tokio::test]
async fn orphaned_objects_serve_on_and_are_taken_back() -> Result<()> {
    scenario("orphans", async |namespace| {
        let master = Instance::with_keys(namespace, json!({"replicas": 2})).await?.master().await?;
        namespace.kubectl("delete dragonfly cache --cascade=orphan").await?;
        for kind in KINDS {
            assert!(
                items(&namespace.get(kind, "cache").await?["metadata"]["ownerReferences"])
                    .is_empty()
            );
        }
        let cache = Instance::create(namespace, "cache", json!({"replicas": 2})).await?;
        assert_eq!(cache.whole().await?, master);
        cache.await_event("Adopted").await?;
        cache.await_keys(0..100).await
    })
    .await
}
