//! Replacing the pods after a change of spec, or on request.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::{items, text};
use dragonfly_suite::instance::{Instance, claim};
use dragonfly_suite::throughout;
use serde_json::{Value, json};

use crate::scenario;

/// Watches a rollout to its end. Gives the sets of pods that were deleted and not yet synced again.
async fn absences(
    cache: &Instance,
    start: impl Future<Output = Result<()>>,
) -> Result<BTreeSet<Vec<String>>> {
    let (before, mut seen) = (cache.uids().await?, BTreeSet::new());
    let mut were_synced: BTreeSet<_> = before.values().cloned().collect();
    start.await?;
    let watch = async {
        loop {
            let pods = cache.pods().await?;
            let mut absent = before.clone();
            for pod in &pods {
                // Only a synced pod turns Ready. The resync after the handover is no absence.
                let is_ready = |it: &Value| it["type"] == "Ready" && it["status"] == "True";
                let (conditions, pod) = (items(&pod["status"]["conditions"]), &pod["metadata"]);
                if conditions.iter().any(is_ready) {
                    were_synced.insert(text(&pod["uid"]));
                }
                if pod["deletionTimestamp"].is_null() && were_synced.contains(&text(&pod["uid"])) {
                    absent.remove(&text(&pod["name"]));
                }
            }
            seen.insert(absent.into_keys().collect());
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! { outcome = cache.await_replaced(&before) => drop(outcome?), outcome = watch => return outcome }
    Ok(seen)
}

#[tokio::test]
async fn replicas_go_one_at_a_time_and_the_master_after_one_handover() -> Result<()> {
    scenario("rollout", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 3})).await?;
        let load = cache.load().await?;
        let image = "docker.dragonflydb.io/dragonflydb/dragonfly:v1.39.0";
        let edit = async {
            cache.edit(json!({"image": image})).await?;
            namespace
                .await_value("Dragonfly", "cache", "/status/phase", json!("RollingUpdate"))
                .await
        };
        let absences = absences(&cache, edit).await?;
        assert_eq!(absences.iter().map(Vec::len).max(), Some(1), "{absences:?}");
        cache.check_lossless(load).await?;
        assert!(
            cache.pods().await?.iter().all(|pod| pod["spec"]["containers"][0]["image"] == image)
        );
        assert_eq!(
            (cache.events("Handover").await?.len(), cache.events("Failover").await?.len()),
            (1, 0)
        );
        assert_eq!(cache.status().await?.updated_replicas, Some(3));
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn several_go_together_only_from_one_zone() -> Result<()> {
    scenario("zones", async |namespace| {
        // Five pods on two nodes, so that some replicas share a zone and some do not.
        let nodes = json!([{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["node-3"]}]}]);
        let spread = json!([{"topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "cache"}}}]);
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": nodes}}});
        let spec = json!({"replicas": 5, "affinity": affinity, "topologySpreadConstraints": spread, "rollout": {"maxUnavailable": 9}});
        let cache = Instance::with_keys(namespace, spec).await?;
        let pods = cache.pods().await?;
        let node = |name: &String| pods.iter().find(|pod| pod["metadata"]["name"] == **name).map(|pod| text(&pod["spec"]["nodeName"]));
        let absences = absences(&cache, cache.request("restart", "1")).await?;
        assert!(absences.iter().any(|together| together.len() > 1), "{absences:?}");
        assert!(absences.iter().all(|together| together.iter().map(node).collect::<BTreeSet<_>>().len() <= 1), "{absences:?}");
        cache.await_keys(0..100).await
    })
    .await
}

#[tokio::test]
async fn a_bad_image_stops_at_one_replica_and_its_correction_gets_through() -> Result<()> {
    scenario("bad-image", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 3})).await?;
        let (before, load) = (cache.uids().await?, cache.load().await?);
        cache.edit(json!({"image": "lab/absent:1", "imagePullPolicy": "Never"})).await?;
        cache.await_message("UpToDate", "is not running (ErrImageNeverPull)").await?;
        throughout(Duration::from_secs(3), async || {
            let now = cache.uids().await?;
            ensure!(before.iter().filter(|(name, uid)| now.get(*name) != Some(uid)).count() == 1);
            load.await_writes(1).await
        })
        .await?;
        cache.edit(json!({"image": null})).await?;
        cache.await_replaced(&before).await?;
        cache.check_lossless(load).await.map(drop)
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_paused_rollout_waits_and_a_restart_needs_no_change_of_spec() -> Result<()> {
    scenario("restart", async |namespace| {
        let cache =
            Instance::with_keys(namespace, json!({"replicas": 2, "rollout": {"paused": true}}))
                .await?;
        let before = cache.uids().await?;
        cache.request("restart", "monday").await?;
        assert!(
            cache.await_reason("UpToDate", "RolloutPaused").await?.contains("spec.rollout.paused")
        );
        let stays = async |pods| {
            throughout(Duration::from_secs(2), async || {
                ensure!(cache.uids().await? == pods, "a pod was replaced");
                Ok(())
            })
            .await
        };
        stays(before.clone()).await?;
        cache.edit(json!({"rollout": null})).await?;
        cache.await_replaced(&before).await?;

        let before = cache.uids().await?;
        namespace.kubectl("annotate dragonfly cache dragonflydb.io/restart-").await?;
        stays(before.clone()).await?;
        namespace.kubectl("rollout restart statefulset cache").await?;
        cache.await_replaced(&before).await?;
        cache.await_keys(0..100).await
    })
    .await
}

#[tokio::test]
async fn a_lone_pod_keeps_every_write_on_a_claim_and_warns_without_one() -> Result<()> {
    scenario("lone-rollout", async |namespace| {
        let cache = Instance::with_keys(
            namespace,
            json!({"snapshot": {"persistentVolumeClaimSpec": claim()}}),
        )
        .await?;
        let bare = Instance::create(namespace, "bare", json!({})).await?;
        bare.whole().await?;
        let load = cache.load().await?;
        for instance in [&cache, &bare] {
            let before = instance.uids().await?;
            instance.request("restart", "1").await?;
            instance.await_replaced(&before).await?;
        }
        cache.check_lossless(load).await?;
        assert!(bare.await_event("RestartEmpties").await?.contains("give spec.snapshot a PVC"));
        assert_eq!(cache.events("RestartEmpties").await?, [""; 0]);
        Ok(())
    })
    .await
}
