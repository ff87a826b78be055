//! Taking over from the Go operator, and from an earlier release of this one.

use anyhow::Result;
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::instance::Instance;
use dragonfly_suite::upstream;
use dragonfly_suite::velero::{Backup, Restore};
use serde_json::json;

use crate::alone;

async fn check_undisturbed_then_restart(
    cache: &Instance,
    take_over: impl Future<Output = Result<()>>,
) -> Result<()> {
    let (master, pods, load) = (cache.endpoints().await?, cache.uids().await?, cache.load().await?);
    take_over.await?;
    cache
        .namespace
        .await_value("StatefulSet", "cache", "/spec/podManagementPolicy", json!("Parallel"))
        .await?;
    let tally = cache.check_lossless(load).await?;
    assert_eq!((tally.failed, cache.endpoints().await?, &cache.uids().await?), (0, master, &pods));
    assert_eq!(cache.events("Replicating").await?, [""; 0]);
    cache.await_protection("NoDoor", &["cache-0, cache-1", "dragonflydb.io/restart"]).await?;

    cache.survive_a_crash(0..100).await?;
    let load = cache.load().await?;
    cache.request("restart", "adopted").await?;
    cache.await_replaced(&pods).await?;
    cache.await_protection("Protected", &[]).await?;
    cache.check_lossless(load).await.map(drop)
}

/// For a moment the pods still name the deleted StatefulSet, as they do in a watch that lags.
async fn lose_stateful_set(cache: &Instance) -> Result<()> {
    let (namespace, pods) = (&cache.namespace, cache.uids().await?);
    let uid = &namespace.get("Service", "cache").await?["metadata"]["uid"];
    // With a second owner, the garbage collector spares them.
    let owner = json!({"apiVersion": "v1", "kind": "Service", "name": "cache", "uid": uid});
    let patch = json!({"metadata": {"ownerReferences": [owner]}});
    namespace.kubectl(&format!("patch pod cache-0 cache-1 --patch {patch}")).await?;
    namespace.kubectl("delete statefulset cache").await?;
    namespace.await_value("StatefulSet", "cache", "/status/readyReplicas", json!(2)).await?;
    assert_eq!(cache.uids().await?, pods);
    Ok(())
}

#[tokio::test]
async fn running_instances_are_adopted_with_no_failed_write_and_their_backups_restore() -> Result<()>
{
    alone("adopted", async |namespace, operator| {
        operator.stop().await?;
        let (second, target) =
            (Namespace::create("older").await?, Namespace::create("restored").await?);
        let (current, older) = tokio::try_join!(
            upstream::instance(namespace, false),
            upstream::instance(&second, true)
        )?;
        for pod in ["cache-0", "cache-1"] {
            current.admin(pod).await?.run("SAVE").await?;
        }
        let backup = Backup::take(namespace).await?;

        // Both loads run before the operator starts.
        let both = tokio::sync::Barrier::new(2);
        let start = async {
            both.wait().await;
            operator.start().await
        };
        let wait = async {
            both.wait().await;
            Ok(())
        };
        tokio::try_join!(
            check_undisturbed_then_restart(&current, start),
            check_undisturbed_then_restart(&older, wait)
        )?;

        // V13.
        backup.restore(&target, &Restore::default()).await?;
        let restored = Instance::named(&target, "cache");
        restored.whole().await?;
        restored.await_keys(0..100).await?;
        assert_eq!(target.list("PersistentVolumeClaim", "").await?.len(), 2);

        lose_stateful_set(&restored).await?;
        for adopted in [namespace, &target] {
            let template =
                adopted.get("StatefulSet", "cache").await?["spec"]["template"].to_string();
            assert!(template.contains("dragonfly:v1.39.0"), "{template}");
        }

        // A new release has another template, here by way of its default image.
        let (pods, load) = (current.uids().await?, current.load().await?);
        let image = "dragonflydb/dragonfly:v1.26.1";
        operator.configure(&format!("--set dragonflyImage={image}")).await?;
        namespace
            .await_value(
                "StatefulSet",
                "cache",
                "/spec/template/spec/containers/0/image",
                json!(image),
            )
            .await?;
        assert_eq!((current.check_lossless(load).await?.failed, current.uids().await?), (0, pods));

        let pods = restored.uids().await?;
        restored.edit(json!({"image": image})).await?;
        restored.await_replaced(&pods).await?;
        restored.await_keys(0..100).await?;
        tokio::try_join!(second.remove(), target.remove()).map(drop)
    })
    .await
}
