//! A running instance gets a backup's data, all of it or none.

use anyhow::{Context, Result, ensure};
use dragonfly_suite::backups::{Run, add_keys, storage, with_volumes};
use dragonfly_suite::instance::Instance;
use dragonfly_suite::plugin::{plugin, says};
use dragonfly_suite::s3;
use serde_json::{Value, json};

use crate::scenario;

async fn await_count(cache: &Instance, keys: u64) -> Result<()> {
    cache.whole().await?;
    cache
        .on_every_pod(&format!("there are {keys} keys"), async |pod| {
            let found: u64 = cache.admin(pod).await?.ask("DBSIZE").await?;
            ensure!(found == keys, "it has {found}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn the_plugin_undoes_a_flushall_and_then_that_restore() -> Result<()> {
    scenario("undo", async |namespace| {
        let cache = Instance::with_keys(namespace, with_volumes(json!({"replicas": 3}))).await?;
        let before = cache.uids().await?;
        says(namespace, "backup cache", 1, &["set spec.backup.storage"]).await?;
        add_keys(namespace).await?;
        cache.edit(json!({"backup": {"storage": storage(&namespace.name)}})).await?;
        let replica = cache.replicas().await?.remove(0);
        says(
            namespace,
            "backup cache",
            0,
            &["Stored 100 keys in s3://lab/", &format!("volume of {replica}")],
        )
        .await?;

        let client = cache.connect().await?;
        client.run("FLUSHALL").await?;
        client.write_keys(500..503).await?;
        says(namespace, "restore cache", 1, &["add --confirm cache"]).await?;
        let told = plugin(namespace, "restore cache --confirm cache", 0).await?;
        await_count(&cache, 100).await?;
        cache.await_keys(0..100).await?;
        assert!(client.run("SET late 1").await.is_err(), "a client stayed on the old data");
        assert_eq!(cache.status().await?.master_changes[0].cause, "restore");

        let safety = told
            .split("in the backup ")
            .nth(1)
            .and_then(|rest| rest.split('.').next())
            .context(told.clone())?;
        let id = Run::named(namespace, "DragonflyBackup", safety).completes().await?;
        says(namespace, "backups cache", 0, &[safety, &id, "Complete"]).await?;
        plugin(
            namespace,
            &format!("restore cache --confirm cache --backup {safety} --skip-safety-backup"),
            0,
        )
        .await?;
        await_count(&cache, 3).await?;
        cache.await_clean().await?;
        assert_eq!(cache.uids().await?, before);
        cache.survive_a_crash(500..503).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_single_pod_serves_on_through_a_load_that_lacks_keys_and_then_gets_a_whole_one()
-> Result<()> {
    scenario("undo-single", async |namespace| {
        let cache = Instance::with_backups(namespace, json!({})).await?;
        let backup = cache.back_up().await?.ends("Complete").await?.backup.context("no backup")?;
        // As if the server had skipped a file.
        let path = format!("/{}/{}/manifest.json", namespace.name, backup.folder);
        let mut manifest: Value = serde_json::from_str(&s3::request(&[], &path).await?)?;
        (manifest["keys"], manifest["leastKeys"]) = (json!(200), json!(190));
        s3::request(&["-X", "PUT", "--json", &manifest.to_string()], &path).await?;

        let load = cache.load().await?;
        let failed =
            cache.restore(json!({"skipSafetyBackup": true})).await?.ends("LoadFailed").await?;
        assert!(
            failed.message().contains("it has 100 keys, but 200 were saved"),
            "{}",
            failed.message()
        );
        namespace.await_gone("Pod", "cache-1").await?;
        assert_eq!(cache.check_lossless(load).await?.failed, 0);

        cache
            .restore(json!({"from": {"backup": {"allowFewerKeys": true}}}))
            .await?
            .completes()
            .await?;
        namespace.await_gone("Pod", "cache-1").await?;
        await_count(&cache, 100).await?;
        cache.await_clean().await
    })
    .await
}
