//! Velero's restores. V1 to V13 are the rows of the table in `docs/backup.md`.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_api::Basis;
use dragonfly_suite::cluster::{Namespace, Operator, lab_state};
use dragonfly_suite::instance::{Instance, claim, manifest};
use dragonfly_suite::server::Connection;
use dragonfly_suite::velero::{Backup, FORMER_CLASS, Restore, stage};
use dragonfly_suite::{eventually, s3, throughout};
use serde_json::{Value, json};

use crate::snapshots::{brake, save_later};
use crate::{alone, scenario};

const PODS: [&str; 3] = ["cache-0", "cache-1", "cache-2"];

/// `role` is put on every pod unless it is None. With `late`, that operator is down until they answer.
async fn restore_without_data(
    namespace: &Namespace,
    role: Option<Value>,
    late: Option<&Operator>,
) -> Result<Instance> {
    let source = Namespace::create("production").await?;
    let production = Instance::with_keys(&source, json!({"replicas": 3})).await?;
    let backup = Backup::take(&source).await?;
    if let Some(operator) = late {
        operator.stop().await?;
    }
    let is_labelled = role != Some(Value::Null);
    let edits = role.map(|role| ("Pod", "", json!({"metadata": {"labels": {"role": role}}})));
    backup
        .restore(namespace, &Restore { edits: edits.into_iter().collect(), ..Restore::default() })
        .await?;
    let restored = Instance::named(namespace, "cache");
    if let Some(operator) = late {
        for pod in PODS {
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

    let one_endpoint_at_most = throughout(Duration::MAX, async || {
        ensure!(restored.endpoints().await?.len() <= 1, "two endpoints");
        Ok(())
    });
    tokio::select! { outcome = restored.whole() => drop(outcome?), outcome = one_endpoint_at_most => outcome? }
    restored.write_everywhere(100..200).await?;
    let uid = restored.object().await?["metadata"]["uid"].take();
    for kind in ["StatefulSet", "Service", "PodDisruptionBudget", "NetworkPolicy"] {
        namespace
            .await_value(kind, "cache", "/metadata/ownerReferences/0/uid", uid.clone())
            .await?;
    }
    let is_velero_s =
        |object: &Value| object["metadata"]["labels"]["velero.io/restore-name"].is_string();
    assert!(restored.pods().await?.iter().all(is_velero_s));
    // V8. With no label either, nothing tells that there was a master before.
    restored.await_event(if is_labelled { "StartedEmpty" } else { "MasterElected" }).await?;
    assert_eq!(basis(&restored).await?, Basis::NoData);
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
    source.remove().await.map(|()| restored)
}

async fn basis(instance: &Instance) -> Result<Basis> {
    Ok(instance.status().await?.record.unwrap().cold_start.unwrap().basis)
}

#[tokio::test]
async fn v1_v8_with_no_status_and_no_data_it_serves_and_a_later_change_rolls_out() -> Result<()> {
    scenario("restored", async |namespace| {
        let restored = restore_without_data(namespace, None, None).await?;
        let before = restored.uids().await?;
        restored.edit(json!({"image": "dragonflydb/dragonfly:v1.39.0"})).await?;
        restored.await_replaced(&before).await?;
        restored.await_keys(100..200).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn v4_with_no_pod_labelled() -> Result<()> {
    scenario("restored", async |namespace| {
        restore_without_data(namespace, Some(Value::Null), None).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn v2_v4_with_every_pod_labelled_master_and_the_operator_starting_late() -> Result<()> {
    alone("restored", async |namespace, operator| {
        restore_without_data(namespace, Some(json!("master")), Some(operator)).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn v3_a_status_that_is_written_back_causes_no_failover() -> Result<()> {
    scenario("late-status", async |namespace| {
        let source = Namespace::create("production").await?;
        let production = Instance::with_keys(&source, json!({"replicas": 2})).await?;
        production.survive_a_crash(0..100).await?;
        let (status, backup) =
            (production.object().await?["status"].take(), Backup::take(&source).await?);
        // Without the Service's copy, the old record is ahead of the one that the operator begins.
        let kinds = vec!["Pod", "Dragonfly"];
        backup
            .restore(namespace, &Restore { kinds, with_status: true, ..Restore::default() })
            .await?;
        let restored = Instance::named(namespace, "cache");
        let (master, load) = (restored.whole().await?, restored.load().await?);
        restored.overwrite_status(status).await?;
        assert_eq!(
            (restored.check_lossless(load).await?.failed, restored.master().await?),
            (0, master)
        );
        source.remove().await
    })
    .await
}

#[tokio::test]
async fn v5_v11_the_newest_snapshot_wins_though_its_pod_is_slow_and_its_class_is_mapped()
-> Result<()> {
    scenario("best-data", async |namespace| {
        let source = Namespace::create("production").await?;
        for (pod, node) in PODS.iter().zip(1..) {
            stage(&source, &format!("df-{pod}"), &Default::default(), node, FORMER_CLASS).await?;
        }
        let mut claim = claim();
        claim["storageClassName"] = json!(FORMER_CLASS);
        let production = Instance::with_keys(
            &source,
            json!({"replicas": 3, "snapshot": {"persistentVolumeClaimSpec": claim}}),
        )
        .await?;
        let (master, best) = (production.master().await?, production.replicas().await?.remove(1));
        production.admin(&master).await?.run("SAVE").await?;
        // Fewer keys, but later.
        production.admin(&master).await?.run("FLUSHALL").await?;
        production.write_everywhere(100..110).await?;
        save_later(&production, &best).await?;

        let mut backup = Backup::take(&source).await?;
        backup.volumes.get_mut(&format!("df-{best}")).unwrap().insert("brake".into(), Vec::new());
        let edits = vec![("Pod", "", json!({"spec": {"initContainers": [brake("slow")]}}))];
        backup
            .restore(namespace, &Restore { edits, class: Some("mapped"), ..Restore::default() })
            .await?;
        let restored = Instance::named(namespace, "cache");
        restored.await_message("Available", &format!("best data: {best}.")).await?;
        std::fs::remove_file(namespace.volume(&format!("df-{best}")).await?.join("brake"))?;
        assert_eq!(
            (restored.whole().await?, basis(&restored).await?),
            (best, Basis::NewestSnapshot)
        );
        assert!(
            restored
                .await_event("MasterElected")
                .await?
                .contains("the newest snapshot (10 keys, saved at 20")
        );
        restored.await_keys(100..110).await?;
        assert!(
            restored.await_reason("SpecApplied", "Applied").await?.contains("storage class mapped")
        );
        assert_eq!(restored.events("Recreating").await?, [""; 0]);
        source.remove().await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn v6_v11_no_outdated_pod_goes_until_velero_has_filled_its_volume() -> Result<()> {
    scenario("restore-wait", async |namespace| {
        let source = Namespace::create("production").await?;
        let spec = json!({"replicas": 2, "snapshot": {"persistentVolumeClaimSpec": claim()}, "rollout": {"paused": true}});
        let production = Instance::with_keys(&source, spec).await?;
        production.admin("cache-1").await?.run("SAVE").await?;
        production.edit(json!({"podMetadata": {"labels": {"a": "b"}}, "failover": {"coldStartTimeout": "1s"}})).await?;
        production.await_reason("UpToDate", "RolloutPaused").await?;

        let mut backup = Backup::take(&source).await?;
        let files = backup.volumes.insert("df-cache-1".into(), [("brake".into(), Vec::new())].into()).unwrap();
        let wait = json!({"spec": {"initContainers": [brake("restore-wait")]}});
        let edits = vec![("Pod", "cache-1", wait), ("Dragonfly", "", json!({"spec": {"rollout": null}}))];
        backup.restore(namespace, &Restore { edits, ..Restore::default() }).await?;
        let restored = Instance::named(namespace, "cache");
        let before = restored.uids().await?;
        restored.await_reason("Available", "WaitingForRestore").await?;
        throughout(Duration::from_secs(4), async || {
            ensure!(restored.uids().await?["cache-1"] == before["cache-1"] && restored.endpoints().await?.is_empty());
            Ok(())
        })
        .await?;

        let volume = namespace.volume("df-cache-1").await?;
        files.iter().try_for_each(|(name, content)| std::fs::write(volume.join(name), content))?;
        std::fs::remove_file(volume.join("brake"))?;
        restored.await_replaced(&[("cache-1".into(), before["cache-1"].clone())].into()).await?;
        restored.await_keys(0..100).await?;
        source.remove().await
    })
    .await
}

#[tokio::test]
async fn v7_v12_the_hook_saves_what_was_acknowledged_and_the_claims_alone_bring_it_back()
-> Result<()> {
    scenario("hooked", async |namespace| {
        let (source, pki) = (Namespace::create("production").await?, lab_state("pki")?.display().to_string());
        source.kubectl(&format!("create secret tls tls --cert={pki}/node-1.crt --key={pki}/node-1.key")).await?;
        source.kubectl("create secret generic auth --from-literal=password=sesame").await?;
        let snapshot = json!({"persistentVolumeClaimSpec": claim(), "veleroHook": {}});
        let password = json!({"passwordFromSecret": {"name": "auth", "key": "password"}});
        let production = Instance::create(&source, "cache", json!({"replicas": 2, "snapshot": snapshot, "authentication": password, "tlsSecretRef": {"name": "tls"}})).await?;
        let master = production.admin(&production.whole().await?).await?;
        master.write_keys(0..1000).await?;
        let load = async {
            for number in 1000.. {
                master.write_keys(number..number + 1).await?;
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            anyhow::Ok(())
        };
        let backup = tokio::select! { backup = Backup::take(&source) => backup?, outcome = load => return outcome };
        assert!(backup.volumes.values().all(|files| !files.is_empty()), "a pod saved nothing");

        let kinds = vec!["PersistentVolumeClaim", "Secret", "Dragonfly"];
        backup.restore(namespace, &Restore { kinds, ..Restore::default() }).await?;
        let restored = Instance::named(namespace, "cache");
        restored.whole().await?;
        restored.await_keys(0..1000).await?;
        let start = restored.status().await?.record.unwrap().cold_start.unwrap();
        assert_eq!(start.last_master, Some(production.master().await?), "the claims did not carry the record");
        source.remove().await
    })
    .await
}

#[tokio::test]
async fn v9_a_clone_does_not_write_to_productions_bucket_until_it_has_its_own() -> Result<()> {
    scenario("clone", async |namespace| {
        let source = Namespace::create("production").await?;
        let mut spec = manifest("cache", json!({"replicas": 2}))["spec"].take();
        s3::save_to(&mut spec, &source.name).await?;
        let production = Instance::with_keys(&source, spec).await?;
        let saves = s3::server_has_s3().await?;
        if saves {
            production.request("snapshot", "1").await?;
            production.await_event("SnapshotSaved").await?;
        }
        let objects = s3::listing(&source.name).await?;
        let kinds = vec!["Pod", "Service", "Dragonfly"];
        Backup::take(&source)
            .await?
            .restore(namespace, &Restore { kinds, ..Restore::default() })
            .await?;

        let clone = Instance::named(namespace, "cache");
        let master = clone.whole().await?;
        assert!(
            clone
                .await_reason("Snapshots", "ForeignLocation")
                .await?
                .contains(&format!("{}/cache", source.name))
        );
        clone.await_keys(0..if saves { 100 } else { 0 }).await?;
        clone.write_everywhere(500..510).await?;
        let refusal = clone.admin(&master).await?.run("SAVE").await.unwrap_err();
        assert!(refusal.to_string().contains("held-by-operator"), "{refusal}");

        let before = clone.uids().await?;
        clone.edit(json!({"snapshot": {"dir": format!("s3://lab/{}", namespace.name)}})).await?;
        let master = clone.await_replaced(&before).await?;
        clone.await_keys(500..510).await?;
        assert_eq!(clone.admin(&master).await?.setting("dbfilename").await?, "dump");
        assert_eq!(s3::listing(&source.name).await?, objects);
        assert_eq!(
            production.admin(&production.whole().await?).await?.ask::<u64>("DBSIZE").await?,
            100
        );
        source.remove().await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn v10_a_restore_over_a_live_instance_keeps_its_data() -> Result<()> {
    scenario("over-live", async |namespace| {
        let cache = Instance::with_keys(
            namespace,
            json!({"replicas": 2, "snapshot": {"persistentVolumeClaimSpec": claim()}}),
        )
        .await?;
        let (backup, before) = (Backup::take(namespace).await?, cache.uids().await?);
        cache.edit(json!({"env": [{"name": "SINCE", "value": "1"}]})).await?;
        cache.await_replaced(&before).await?;

        let (before, load) = (cache.uids().await?, cache.load().await?);
        backup.restore(namespace, &Restore::default()).await?;
        cache.whole().await?;
        assert_eq!(cache.uids().await?, before);
        backup.restore(namespace, &Restore { updates: true, ..Restore::default() }).await?;
        cache.await_replaced(&before).await?;
        assert!(cache.object().await?["spec"]["env"].is_null());
        cache.check_lossless(load).await.map(drop)
    })
    .await
}
