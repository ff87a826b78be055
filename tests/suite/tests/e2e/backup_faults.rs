//! No fault harms the instance, or leaves a backup that is wrongly called complete.

use anyhow::{Context, Result};
use dragonfly_suite::backups::add_keys;
use dragonfly_suite::bucket_proxy::{Fault, Proxy};
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::instance::Instance;
use dragonfly_suite::plugin::says;
use serde_json::json;

use crate::backups::stored;
use crate::{alone, scenario};

pub async fn behind_proxy(namespace: &Namespace, replicas: u32) -> Result<(Instance, Proxy)> {
    let (cache, proxy) = (
        Instance::with_backups(namespace, json!({"replicas": replicas})).await?,
        Proxy::start(None).await?,
    );
    cache.edit(json!({"backup": {"storage": {"endpoint": proxy.endpoint}}})).await?;
    cache.whole().await.map(|_| (cache, proxy))
}

#[tokio::test]
async fn wrong_keys_a_bad_bucket_and_a_killed_job_fail_only_the_backup() -> Result<()> {
    scenario("bucket-faults", async |namespace| {
        let (cache, proxy) = behind_proxy(namespace, 1).await?;
        let (before, load) = (cache.uids().await?, cache.load().await?);
        namespace.secret("s3", json!({"AWS_ACCESS_KEY_ID": "unknown-key", "AWS_SECRET_ACCESS_KEY": "wrong-secret"})).await?;
        let denied = json!(cache.back_up().await?.ends("AccessDenied").await?).to_string();
        assert!(!denied.contains("wrong-secret") && !denied.contains("unknown-key"), "{denied}");
        cache.await_reason("Backups", "BackupFailed").await?;
        says(namespace, "doctor cache", 1, &["Check the credentials", "dragonfly backup cache"]).await?;
        add_keys(namespace).await?;

        for (fault, reason, words) in [(Fault::Silent, "BucketSilent", "did not answer"), (Fault::Full, "BucketError", "507"), (Fault::Cut, "BucketError", "dump-0000.dfs")] {
            proxy.set(fault);
            let status = cache.back_up().await?.ends(reason).await?;
            assert!(status.message().contains(words), "{}", status.message());
        }
        proxy.set(Fault::Hold);
        let killed = cache.back_up().await?;
        proxy.await_hold().await?;
        namespace.kubectl("delete pods --selector=dragonflydb.io/job-of --now").await?;
        killed.ends("JobInterrupted").await?;
        assert_eq!(stored(&namespace.name).await?, [""; 0]);

        proxy.set(Fault::None);
        let (one, other) = tokio::try_join!(cache.back_up(), cache.back_up())?;
        let mut ids = [one.completes().await?, other.completes().await?];
        ids.sort();
        assert_eq!(stored(&namespace.name).await?, ids);
        cache.await_reason("Backups", "BackedUp").await?;
        cache.await_clean().await?;
        assert_eq!(cache.check_lossless(load).await?.failed, 0);
        cache.check_unharmed(&before).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_backup_and_a_restore_go_on_through_a_failover_and_a_new_operator() -> Result<()> {
    alone("backup-restart", async |namespace, operator| {
        let (cache, proxy) = behind_proxy(namespace, 3).await?;
        proxy.set(Fault::Hold);
        let backup = cache.back_up().await?;
        proxy.await_hold().await?;
        cache.survive_a_crash(0..100).await?;
        operator.restart().await?;
        proxy.set(Fault::None);
        let id = backup.completes().await?;
        assert_eq!(backup.status().await?.backup.context("no backup")?.keys, Some(100));

        cache.connect().await?.run("FLUSHALL").await?;
        proxy.set(Fault::Hold);
        let restore = cache.restore(json!({})).await?;
        proxy.await_hold().await?;
        operator.restart().await?;
        proxy.set(Fault::None);
        assert_eq!(restore.completes().await?, id);
        cache.whole().await?;
        cache.await_keys(0..100).await?;
        cache.await_clean().await
    })
    .await
}
