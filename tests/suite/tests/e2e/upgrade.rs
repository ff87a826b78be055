//! What the first release's operator made goes on under this one. `tests/lab/released` builds it.

use anyhow::Result;
use dragonfly_operator::build::hooks::SCRIPTS_VERSION;
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::instance::{Instance, claim, memory_limit, password};
use dragonfly_suite::velero::{Backup, Restore};
use futures::future::try_join_all;
use serde_json::json;

use crate::alone;

#[tokio::test]
async fn no_pod_restarts_and_the_data_survives_a_failover_a_cold_start_and_a_restore() -> Result<()>
{
    alone("upgrade", async |namespace, operator| {
        operator.configure("--set manager.image.tag=released").await?;
        let (other, clone) =
            (Namespace::create("upgrade").await?, Namespace::create("upgrade").await?);
        other.secret("auth", json!({"password": "secret"})).await?;
        let mut authentication = password();
        authentication["protectAdminPort"] = json!(true);
        let snapshot = json!({"persistentVolumeClaimSpec": claim(), "veleroHook": {}});
        let (cache, locked) = tokio::try_join!(
            Instance::with_keys(namespace, json!({"replicas": 2, "snapshot": snapshot, "args": ["--proactor_threads=1"], "resources": memory_limit("400Mi")})),
            Instance::create(
                &other,
                "cache",
                json!({"replicas": 2, "authentication": authentication, "readService": {}})
            ),
        )?;
        locked.whole().await?;
        let backup = Backup::take(namespace).await?;
        let made = async |instance: &Instance| {
            let set = instance.namespace.get("StatefulSet", "cache").await?;
            let mut processes = Vec::new();
            for pod in instance.uids().await?.keys() {
                processes.push(instance.process(pod).await?);
            }
            anyhow::Ok((
                instance.master().await?,
                instance.uids().await?,
                processes,
                set["metadata"]["uid"].clone(),
            ))
        };
        let (before, load) =
            (try_join_all([&cache, &locked].map(made)).await?, cache.load().await?);

        operator.start().await?;
        for instance in [&cache, &locked] {
            let version = "/spec/template/metadata/annotations/dragonflydb.io~1scripts-version";
            instance.namespace.await_value("StatefulSet", "cache", version, json!(SCRIPTS_VERSION.to_string())).await?;
            let message = instance.await_message("UpToDate", "an older operator's probes").await?;
            assert!(message.starts_with("Every pod was made from the current spec."), "{message}");
            instance.whole().await?;
        }
        cache.await_message("Sized", "maxmemory is 268Mi").await?;
        // Before Kubernetes 1.33, more memory takes new pods.
        if cfg!(not(old_kubernetes)) {
            cache.edit(json!({"resources": memory_limit("800Mi")})).await?;
            cache.await_reason("UpToDate", "PodsCurrent").await?;
            crate::sizing::await_maxmemory(&cache, 568 << 20).await?;
        }
        assert_eq!(cache.check_lossless(load).await?.failed, 0);
        assert_eq!(try_join_all([&cache, &locked].map(made)).await?, before);

        let fail_over_locked = async {
            let old = locked.master().await?;
            locked.admin(&old).await?.write_keys(0..100).await?;
            locked.await_keys(0..100).await?;
            locked.signal(&old, "KILL").await?;
            locked.await_successor(&old).await?;
            locked.whole().await?;
            locked.await_keys(0..100).await
        };
        let fail_over_and_start_cold = async {
            cache.survive_a_crash(0..100).await?;
            cache.write_everywhere(100..200).await?;
            cache.edit(json!({"replicas": 0})).await?;
            cache.await_reason("Ready", "ScaledToZero").await?;
            cache.edit(json!({"replicas": 2})).await?;
            cache.whole().await?;
            cache.await_keys(0..200).await
        };
        let restore = async {
            backup.restore(&clone, &Restore::default()).await?;
            let restored = Instance::named(&clone, "cache");
            restored.whole().await?;
            restored.await_keys(0..100).await
        };
        tokio::try_join!(fail_over_locked, fail_over_and_start_cold, restore)?;
        tokio::try_join!(other.remove(), clone.remove()).map(drop)
    })
    .await
}
