//! Backups to a bucket: on request and on a schedule, their retention, and tests of them.

use anyhow::{Context, Result, ensure};
use dragonfly_api::Phase;
use dragonfly_suite::backups::{Run, add_keys, storage, with_volumes};
use dragonfly_suite::bucket_proxy::{Fault, Proxy};
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::instance::{Instance, manifest, password};
use dragonfly_suite::pki::Certificate;
use dragonfly_suite::plugin::says;
use dragonfly_suite::velero::{Backup, Restore};
use dragonfly_suite::{eventually, s3};
use serde_json::json;

use crate::scenario;

/// The ids of the folders that have a manifest, oldest first.
pub async fn stored(path: &str) -> Result<Vec<String>> {
    let all = s3::objects(path).await?;
    let folders =
        all.iter().filter_map(|key| key.strip_suffix("/manifest.json")?.rsplit('/').next());
    Ok(folders.map(String::from).collect())
}

async fn settled(run: &Run) -> Result<String> {
    let status =
        run.await_status("is cleaned up after", |it| it.is_finished() && !it.cleanup_due).await?;
    ensure!(status.cleanup_error.is_none(), "{:?}", status.cleanup_error);
    run.completes().await
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cure() -> Result<()> {
    scenario("backup-input", async |namespace| {
        let with = |backup| with_volumes(json!({"backup": backup}));
        let restore = json!({"apiVersion": "dragonflydb.io/v1alpha1", "kind": "DragonflyRestore", "metadata": {"name": "a"}, "spec": {"instance": "cache", "confirm": "yes"}});
        let specs = [
            (json!({"backup": {"storage": storage("a")}}), "set spec.snapshot.persistentVolumeClaimSpec"),
            (with(json!({"storage": {"url": "https://s3.example/b"}})), "goes in endpoint"),
            (with(json!({"storage": {"url": "s3://b", "endpoint": "s3.example:9000"}})), "must begin with https://"),
            (with(json!({"storage": storage("a"), "schedule": "daily"})), "@daily"),
            (with(json!({"storage": storage("a"), "retention": {"maxAge": "6m"}})), "such as 12h"),
            (with_volumes(json!({"bootstrap": {"backup": {"name": "a", "id": "b"}}})), "remove storage"),
            (with_volumes(json!({"bootstrap": {"backup": {"before": "2026-03-01 12:00"}}})), "such as 2026-03-01T12:00:00Z"),
            (with_volumes(json!({"bootstrap": {}})), "needs a source"),
        ];
        for (object, cure) in specs.map(|(spec, cure)| (manifest("cache", spec), cure)).into_iter().chain([(restore, "set spec.confirm")]) {
            let refusal = namespace.create_now(&object).await.unwrap_err().to_string();
            assert!(refusal.contains(cure), "{refusal}");
        }
        let orphan = Instance::named(namespace, "typo").back_up().await?;
        orphan.await_status("says what it lacks", |it| it.message().contains("named \"typo\"")).await.map(drop)
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_schedule_backs_up_a_protected_instance_through_a_private_ca_and_tests_that() -> Result<()>
{
    scenario("scheduled", async |namespace| {
        namespace.restrict().await?;
        let authority = Certificate::new(None).await?;
        let proxy = Proxy::start(Some(&Certificate::new(Some(&authority)).await?)).await?;
        namespace.secret("ca", authority.secret()?).await?;
        namespace.secret("auth", json!({"password": "first"})).await?;
        add_keys(namespace).await?;
        let (mut bucket, mut authentication) = (storage(&namespace.name), password());
        (bucket["endpoint"], authentication["protectAdminPort"]) = (json!(proxy.endpoint), json!(true));
        let spec = with_volumes(json!({"authentication": authentication, "backup": {"storage": bucket}}));
        let cache = Instance::create(namespace, "cache", spec).await?;
        cache.admin(&cache.whole().await?).await?.write_keys(0..100).await?;
        assert!(cache.back_up().await?.ends("BucketError").await?.message().contains("set caSecret"));

        let ca = json!({"caSecret": {"name": "ca", "key": "tls.crt"}});
        cache.edit(json!({"backup": {"storage": ca, "schedule": "* * * * *", "testSchedule": "* * * * *"}})).await?;
        let proven = eventually("a test has passed", async || cache.status().await?.backups.and_then(|all| all.last_test?.id).context("none yet")).await?;
        assert!(stored(&namespace.name).await?.contains(&proven));
        says(namespace, "status cache", 0, &["Last backup:", "Last test:"]).await?;
        cache.edit(json!({"backup": {"schedule": "0 0 30 2 *", "testSchedule": null}})).await?;
        cache.await_reason("Backups", "InvalidSchedule").await?;
        cache.edit(json!({"backup": {"schedule": null}})).await?;

        let last = cache.back_up().await?.ends("Complete").await?.backup.context("no backup")?;
        s3::request(&["-X", "DELETE"], &format!("/{}/{}/dump-0000.dfs", namespace.name, last.folder)).await?;
        says(namespace, "restore cache --test", 1, &["dump-0000.dfs is missing"]).await?;
        cache.await_reason("Backups", "TestFailed").await?;
        says(namespace, "doctor cache", 1, &["is missing", "restore --test"]).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn retention_spares_a_backup_that_is_being_read_and_a_clone_neither_repeats_nor_prunes()
-> Result<()> {
    scenario("retention", async |namespace| {
        let cache =
            Instance::with_backups(namespace, json!({"backup": {"retention": {"count": 1}}}))
                .await?;
        let first = cache.back_up().await?;
        let old = settled(&first).await?;

        let proxy = Proxy::start(None).await?;
        let mut slow = storage(&namespace.name);
        slow["endpoint"] = json!(proxy.endpoint);
        proxy.set(Fault::Hold);
        let reader = Instance::create(
            namespace,
            "reader",
            with_volumes(json!({"bootstrap": {"backup": {"storage": slow}}})),
        )
        .await?;
        proxy.await_hold().await?;
        let second = settled(&cache.back_up().await?).await?;
        assert_eq!(stored(&namespace.name).await?, [old, second]);
        proxy.set(Fault::None);
        reader.whole().await?;
        reader.await_keys(0..100).await?;
        namespace.kubectl("delete dragonfly reader").await?;

        let last = cache.back_up().await?;
        let newest = settled(&last).await?;
        assert_eq!(stored(&namespace.name).await?, [&*newest]);
        first.ends("Expired").await?;

        let (clone, objects) = (Namespace::create("clone").await?, Backup::take(namespace).await?);
        objects.restore(&clone, &Restore::default()).await?;
        let copy = Instance::named(&clone, "cache");
        copy.whole().await?;
        assert_eq!(Run::named(&clone, "DragonflyBackup", &last.name).completes().await?, newest);
        assert_eq!(
            Run::named(&clone, "DragonflyBackup", &first.name).status().await?.phase,
            Some(Phase::Expired)
        );
        let mut both = [newest, settled(&copy.back_up().await?).await?];
        both.reverse();
        assert_eq!(stored(&namespace.name).await?, both);
        clone.remove().await
    })
    .await
}
