//! New instances that start with a backup.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dragonfly_suite::backups::{add_keys, storage, with_volumes};
use dragonfly_suite::cluster::{Namespace, run};
use dragonfly_suite::instance::{Instance, memory_limit};
use dragonfly_suite::{repository, s3, throughout};
use serde_json::json;

use crate::scenario;

/// Waits until the status has these words, and sees that nothing is served.
pub async fn await_refusal(instance: &Instance, words: &str) -> Result<()> {
    instance.await_message("Available", words).await?;
    throughout(Duration::from_secs(1), async || {
        ensure!(
            instance.endpoints().await?.is_empty() && instance.status().await?.master.is_none()
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_clone_waits_out_a_missing_and_an_altered_backup_and_keeps_its_data_after_a_crash()
-> Result<()> {
    scenario("bootstrap", async |namespace| {
        let (cache, other) = (
            Instance::with_backups(namespace, json!({})).await?,
            Namespace::create("clone").await?,
        );
        add_keys(&other).await?;
        let choice = json!({"backup": {"storage": storage(&namespace.name)}});
        let clone =
            Instance::create(&other, "copy", with_volumes(json!({"bootstrap": choice}))).await?;
        await_refusal(&clone, "has no such backup").await?;
        clone.edit(json!({"paused": true})).await?;

        let good = cache.back_up().await?.completes().await?;
        cache.write_everywhere(100..200).await?;
        let bad = cache.back_up().await?.ends("Complete").await?.backup.context("no backup")?;
        s3::request(
            &["-X", "PUT", "--json", "{}"],
            &format!("/{}/{}/dump-0000.dfs", namespace.name, bad.folder),
        )
        .await?;
        let objects = s3::listing(&namespace.name).await?;
        clone.edit(json!({"paused": false})).await?;
        await_refusal(&clone, "dump-0000.dfs has been altered").await?;

        clone.edit(json!({"bootstrap": {"backup": {"before": bad.time}}})).await?;
        let master = clone.whole().await?;
        assert!(other.kubectl("get dfrestore").await?.contains(&good));
        clone.await_clean().await?;
        let epoch = clone.status().await?.record.context("no record")?.epoch;
        clone.signal(&master, "KILL").await?;
        other.await_value("Dragonfly", "copy", "/status/record/epoch", json!(epoch + 1)).await?;
        clone.whole().await?;
        clone.await_keys(0..100).await?;
        assert_eq!(clone.connect().await?.ask::<u64>("DBSIZE").await?, 100);
        assert_eq!(s3::listing(&namespace.name).await?, objects);
        other.remove().await
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "the stand-in cannot save that much")]
async fn a_named_backup_that_is_too_large_loads_once_there_is_room_and_never_again() -> Result<()> {
    scenario("oversized", async |namespace| {
        let cache = Instance::with_backups(namespace, json!({})).await?;
        cache.connect().await?.run("DEBUG POPULATE 3300 fill 100000").await?;
        let backup = cache.back_up().await?;
        backup.completes().await?;
        namespace.kubectl("delete dragonfly cache").await?;
        let spec = json!({"args": ["--proactor_threads=1"], "resources": memory_limit("350Mi"), "bootstrap": {"backup": {"name": backup.name}}});
        let copy = Instance::create(namespace, "copy", with_volumes(spec)).await?;
        await_refusal(&copy, "Raise spec.resources.limits.memory").await?;
        copy.edit(json!({"resources": memory_limit("1Gi")})).await?;
        copy.whole().await?;
        copy.await_keys(0..100).await?;

        copy.connect().await?.run("FLUSHALL").await?;
        copy.edit(json!({"replicas": 0})).await?;
        copy.await_reason("Ready", "ScaledToZero").await?;
        copy.edit(json!({"replicas": 1})).await?;
        copy.whole().await?;
        assert_eq!(copy.connect().await?.ask::<u64>("DBSIZE").await?, 0);
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn the_examples_bring_a_deleted_instance_back() -> Result<()> {
    scenario("backup-examples", async |namespace| {
        let apply = async |file: &str| {
            let place = format!(
                "s|url: .*|url: s3://lab/{}|; s|# endpoint: .*|endpoint: http://{}|",
                namespace.name,
                s3::ADDRESS
            );
            namespace
                .apply(
                    run("sed", &[&place, &repository(&format!("examples/backups/{file}"))], "")
                        .await?,
                )
                .await
        };
        add_keys(namespace).await?;
        let cache = Instance::named(namespace, "cache");
        apply("nightly.yaml").await?;
        cache.whole().await?;
        cache.write_everywhere(0..100).await?;
        cache.back_up().await?.completes().await?;
        namespace.kubectl("delete dragonfly,dfbackup,pvc --all --cascade=foreground").await?;
        apply("from-the-bucket.yaml").await?;
        cache.whole().await?;
        cache.await_keys(0..100).await
    })
    .await
}
