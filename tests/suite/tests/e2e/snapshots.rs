//! Snapshots that stay usable, and cold starts from them.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dragonfly_suite::instance::{Instance, claim, manifest};
use dragonfly_suite::{eventually, s3};
use serde_json::{Value, json};

use crate::{alone, scenario};

/// An init container that holds its pod for as long as the volume has a file named `brake`.
pub fn brake(name: &str) -> Value {
    let hold = ["sh", "-c", "trap exit TERM; while [ -e /v/brake ]; do sleep 0.2; done"];
    json!({"name": name, "image": "lab/busybox:1", "command": hold, "volumeMounts": [{"name": "df", "mountPath": "/v"}]})
}

/// Saves once enough time has passed for the snapshot to count as newer than those before it.
pub async fn save_later(instance: &Instance, pod: &str) -> Result<()> {
    tokio::time::sleep(Duration::from_secs(7)).await;
    instance.admin(pod).await?.run("SAVE").await
}

fn with_claims(replicas: u32) -> Value {
    json!({"replicas": replicas, "snapshot": {"persistentVolumeClaimSpec": claim()}})
}

async fn await_held(instance: &Instance, pod: &str, held: bool) -> Result<()> {
    eventually(&format!("{pod} is held: {held}"), async || {
        ensure!(instance.admin(pod).await?.setting("dbfilename").await?.contains("held") == held);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn better_data_that_comes_after_the_wait_is_kept_until_a_person_chooses() -> Result<()> {
    scenario("late-data", async |namespace| {
        let mut spec = with_claims(2);
        (spec["initContainers"], spec["failover"]) =
            (json!([brake("slow")]), json!({"coldStartTimeout": "2s"}));
        let cache = Instance::with_keys(namespace, spec.clone()).await?;
        let (master, replica) = (cache.master().await?, cache.replicas().await?.remove(0));
        let brake = namespace.volume(&format!("df-{master}")).await?.join("brake");
        std::fs::write(&brake, "")?;
        namespace.kubectl("delete dragonfly cache --cascade=foreground").await?;

        let cache = Instance::create(namespace, "cache", spec).await?;
        cache.await_reason("Available", "MasterServing").await?;
        assert_eq!(cache.master().await?, replica);
        cache.admin(&replica).await?.write_keys(500..510).await?;
        std::fs::remove_file(brake)?;
        let advice = cache.await_reason("Ready", "DataHeldAside").await?;
        cache.admin(&master).await?.check_keys(0..100).await?;
        cache.request("elect", &format!("{master}@{}", advice.rsplit('@').next().unwrap())).await?;
        assert_eq!(cache.whole().await?, master);
        assert_eq!(cache.admin(&replica).await?.ask::<u64>("DBSIZE").await?, 100);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_process_with_no_role_does_not_replace_its_snapshot_even_with_no_operator() -> Result<()>
{
    alone("unvouched", async |namespace, operator| {
        let cache = Instance::with_keys(namespace, with_claims(1)).await?;
        cache.admin("cache-0").await?.run("SAVE").await?;
        operator.stop().await?;
        cache.signal("cache-0", "KILL").await?;
        await_held(&cache, "cache-0", true).await?;
        eventually("it is emptied", async || cache.admin("cache-0").await?.run("FLUSHALL").await)
            .await?;
        namespace.kubectl("delete pod cache-0").await?;
        operator.start().await?;
        cache.whole().await?;
        cache.await_keys(0..100).await
    })
    .await
}

#[tokio::test]
async fn on_a_shared_claim_only_the_master_saves() -> Result<()> {
    scenario("shared", async |namespace| {
        namespace.apply(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "shared"}, "spec": claim()})).await?;
        let snapshot = json!({"existingPersistentVolumeClaimName": "shared", "cron": "0 4 1 1 *"});
        let cache = Instance::with_keys(namespace, json!({"replicas": 2, "snapshot": snapshot})).await?;
        let (old, new) = (cache.master().await?, cache.replicas().await?.remove(0));
        await_held(&cache, &new, true).await?;
        cache.request("switchover", &new).await?;
        cache.await_successor(&old).await?;
        await_held(&cache, &new, false).await?;
        await_held(&cache, &old, true).await?;

        let load = cache.load().await?;
        cache.whole().await?;
        namespace.kubectl("delete pods --all").await?;
        cache.check_lossless(load).await.map(drop)
    })
    .await
}

/// Gives the file, unless the save failed.
async fn request_snapshot(instance: &Instance) -> Result<Option<String>> {
    let request = fastrand::u64(..).to_string();
    instance.request("snapshot", &request).await?;
    instance
        .namespace
        .await_value("Dragonfly", &instance.name, "/status/snapshotRequest/request", json!(request))
        .await?;
    let status = instance.status().await?;
    let is_done = status.snapshot_request.is_some_and(|request| request.done);
    Ok(status.last_snapshot.filter(|_| is_done).map(|last| last.file.replace("/v/", "")))
}

#[tokio::test]
async fn snapshots_are_saved_on_request_and_pruned_to_a_count_or_to_fit() -> Result<()> {
    scenario("pruned", async |namespace| {
        let args = ["--proactor_threads=1", "--maxmemory=300mb"];
        let small = json!([{"name": "df", "emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}}]);
        let spec = |keep: Value| json!({"args": args, "additionalVolumes": small, "snapshot": {"dir": "/v", "existingPersistentVolumeClaimName": "replaced", "keep": keep}});
        let fitted = Instance::create(namespace, "fitted", spec(Value::Null)).await?;
        let others = ["dump-backup-0000.dfs", "dump-backup-summary.dfs", "dump-notes.txt"];
        let save_four = async |instance: &Instance| {
            let (pod, mut files) = (instance.whole().await?, Vec::new());
            namespace.kubectl(&format!("exec {pod} -- touch /v/{}", others.join(" /v/"))).await?;
            while files.len() < 4 {
                files.push(request_snapshot(instance).await?.context("the save failed")?);
                files.dedup();
            }
            anyhow::Ok(files)
        };
        let await_left = async |pod: &str, files: &[String]| {
            let shards = files.iter().map(|file| file.replace("summary", "0000"));
            let wanted: BTreeSet<_> = shards.chain(files.iter().cloned()).chain(others.map(String::from)).collect();
            eventually("the right files are left", async || {
                let listing = namespace.kubectl(&format!("exec {pod} -- ls /v")).await?;
                ensure!(listing.lines().map(String::from).collect::<BTreeSet<_>>() == wanted, "{pod} has {listing}, not {files:?}");
                Ok(())
            })
            .await
        };
        let all = save_four(&fitted).await?;
        // By the time that this one is pruned, the other's script has seen the memory before it grows.
        let few = save_four(&Instance::create(namespace, "counted", spec(json!(2))).await?).await?;
        await_left("counted-0", &few[2..]).await?;
        await_left("fitted-0", &all).await?;

        let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(8 << 20).collect();
        fitted.admin("fitted-0").await?.call::<()>(&["SET", "noise", &noise]).await?;
        await_left("fitted-0", &all[3..]).await?;
        assert_eq!(request_snapshot(&fitted).await?, None);
        fitted.await_reason("Snapshots", "SaveFailed").await?;
        await_left("fitted-0", &all[3..]).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_damaged_snapshot_is_named_with_a_way_out_that_works() -> Result<()> {
    scenario("damaged", async |namespace| {
        let cache = Instance::with_keys(namespace, with_claims(2)).await?;
        let replica = cache.replicas().await?.remove(0);
        await_held(&cache, &replica, false).await?;
        cache.admin(&replica).await?.run("SAVE").await?;
        for file in std::fs::read_dir(namespace.volume(&format!("df-{replica}")).await?)? {
            std::fs::write(file?.path(), "damaged beyond repair")?;
        }
        cache.signal(&replica, "KILL").await?;
        let advice = cache.await_reason("Snapshots", "SnapshotDamaged").await?;
        assert!(advice.starts_with(&replica), "{advice}");
        namespace
            .kubectl(&advice[advice.find("delete ").unwrap()..advice.find(". If not").unwrap()])
            .await?;
        cache.whole().await?;
        cache.await_keys(0..100).await?;
        cache.await_reason("Snapshots", "NoFailure").await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_snapshot_that_lacks_a_shards_file_loses_to_a_whole_one_and_is_never_just_served()
-> Result<()> {
    scenario("shard", async |namespace| {
        let cache = Instance::with_keys(namespace, with_claims(2)).await?;
        let (master, replica) = (cache.master().await?, cache.replicas().await?.remove(0));
        await_held(&cache, &replica, false).await?;
        let restart_without_a_file = async |pods: &[&String]| {
            cache.edit(json!({"replicas": 0})).await?;
            namespace.await_value("Dragonfly", "cache", "/status/replicas", json!(0)).await?;
            for pod in pods {
                let files = std::fs::read_dir(namespace.volume(&format!("df-{pod}")).await?)?;
                let shards = files.flatten().map(|file| file.path());
                let last = shards.filter(|path| path.to_string_lossy().contains("dump-0")).max();
                std::fs::remove_file(last.context("it has no snapshot")?)?;
            }
            cache.edit(json!({"replicas": 2})).await
        };
        restart_without_a_file(&[&master]).await?;
        assert_eq!(cache.whole().await?, replica);
        cache.await_keys(0..100).await?;

        await_held(&cache, &master, false).await?;
        restart_without_a_file(&[&master, &replica]).await?;
        cache.await_reason("Snapshots", "SnapshotDamaged").await?;
        let advice = cache.await_reason("Available", "SnapshotDamaged").await?;
        assert!(advice.contains("cache-0, cache-1"), "{advice}");
        assert_eq!(cache.endpoints().await?, [""; 0]);
        // A pod that is slow to answer just then is held aside, and takes a second choice.
        eventually("the choice is carried out", async || {
            let status = cache.status().await?;
            let ready = status.condition("Ready").context("there are no conditions")?;
            if let Some((_, epoch)) = ready.message.rsplit_once("elect=<pod>@") {
                cache.request("elect", &format!("{master}@{epoch}")).await?;
            }
            ensure!(ready.status == "True", "{}", ready.message);
            Ok(())
        })
        .await?;
        assert_eq!(cache.whole().await?, master);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_master_that_cannot_save_is_not_stopped() -> Result<()> {
    scenario("unsaved", async |namespace| {
        let changes = [
            ("rolled", 1, json!({"env": [{"name": "A", "value": "1"}]})),
            ("stopped", 2, json!({"replicas": 0})),
        ];
        let check = async |(name, replicas, change)| {
            let cache = Instance::create(namespace, name, with_claims(replicas)).await?;
            let volume = namespace.volume(&format!("df-{}", cache.whole().await?)).await?;
            cache.write_everywhere(0..100).await?;
            let before = cache.uids().await?;
            std::fs::set_permissions(&volume, PermissionsExt::from_mode(0o555))?;
            cache.edit(change).await?;
            assert!(cache.await_reason("SpecApplied", "SaveFailed").await?.contains("kubectl -n"));
            cache.await_event("SaveFailed").await?;
            cache.check_unharmed(&before).await?;

            std::fs::set_permissions(&volume, PermissionsExt::from_mode(0o777))?;
            if replicas > 1 {
                namespace.await_value("Dragonfly", name, "/status/replicas", json!(0)).await?;
                cache.edit(json!({"replicas": replicas})).await?;
            }
            cache.await_replaced(&before).await?;
            cache.await_keys(0..100).await
        };
        futures::future::try_join_all(changes.map(check)).await.map(drop)
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn a_bucket_that_cannot_be_read_gives_no_empty_master() -> Result<()> {
    scenario("no-bucket", async |namespace| {
        let mut spec = manifest("cache", json!({}))["spec"].take();
        s3::save_to(&mut spec, &namespace.name).await?;
        spec["args"].as_array_mut().unwrap().push(json!("--s3_endpoint=127.0.0.1:9"));
        let cache = Instance::create(namespace, "cache", spec).await?;
        cache.await_reason("Snapshots", "StorageUnreadable").await?;
        assert_eq!((cache.status().await?.master, cache.endpoints().await?), (None, Vec::new()));
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(real_server, ignore = "it needs the stand-in, which can pose as an old server")]
async fn an_old_server_that_may_have_hidden_such_a_failure_waits_for_a_person() -> Result<()> {
    scenario("old-bucket", async |namespace| {
        let spec = json!({"snapshot": {"dir": "s3://lab/old"}, "env": [{"name": "STAND_IN_VERSION", "value": "v1.26.1"}]});
        let cache = Instance::with_keys(namespace, spec).await?;
        cache.signal("cache-0", "KILL").await?;
        let advice = cache.await_message("Available", "cannot read its bucket").await?;
        cache.request("elect", &format!("cache-0@{}", advice.rsplit('@').next().unwrap())).await?;
        cache.whole().await.map(drop)
    })
    .await
}
