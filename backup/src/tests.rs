//! Uploads, downloads and retention, between a folder and a store in memory.

use std::fs;
use std::sync::Arc;

use dragonfly_api::job::{Download, Failure, Prune, Selection, shard_folder};
use dragonfly_api::{BackupInfo, BackupStorage};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use serde_json::{Value, json};

use super::*;

const SUMMARY: &[u8] = b"REDIS0009\xfa\x0bshard-count\xc0\x02\xff";
const OWN: &str = "shop/cache/uid";

struct Case {
    bucket: Bucket,
    dir: tempfile::TempDir,
}

fn id(day: u8) -> String {
    format!("202601{day:02}T000000Z-a")
}

fn reason<T>(outcome: Result<T>) -> String {
    outcome.err().map(|error| error.downcast::<Failure>().unwrap().reason).unwrap_or_default()
}

impl Case {
    fn new() -> Self {
        let bucket = Bucket {
            store: Arc::new(InMemory::new()),
            root: "path".into(),
            url: "s3://b/path".into(),
        };
        Self { bucket, dir: tempfile::tempdir().unwrap() }
    }

    fn staged(&self, stem: &str) -> Staged {
        Staged(format!("{}/{stem}", self.dir.path().display()))
    }

    async fn upload(&self, instance: &str, id: &str, shards: &[&[u8]]) -> Result<BackupInfo> {
        let staged = self.staged(&format!("_backup-{id}"));
        for (suffix, bytes) in manifest::suffixes().zip([SUMMARY].iter().chain(shards)) {
            fs::write(staged.path(&suffix), bytes)?;
        }
        let folder = format!("{instance}/{id}");
        let backup = BackupInfo { id: id.into(), folder, used_memory: 100, ..Default::default() };
        upload::run(&self.bucket, &staged, backup).await
    }

    async fn add(&self, instance: &str, ids: &[String]) {
        for id in ids {
            self.upload(instance, id, &[b"one", b"two"]).await.unwrap();
        }
    }

    /// None deletes it.
    async fn alter(&self, day: u8, file: &str, text: Option<&str>) {
        let path = self.bucket.path(&format!("{OWN}/{}/{file}", id(day))).unwrap();
        match text {
            Some(text) => drop(self.bucket.store.put(&path, text.to_owned().into()).await.unwrap()),
            None => self.bucket.store.delete(&path).await.unwrap(),
        }
    }

    async fn fetch(&self, choice: Value, maxmemory: i64) -> Result<String> {
        let selection = Selection::Newest(serde_json::from_value(choice)?, "shop/cache".into());
        let wanted = Download {
            selection,
            maxmemory: Some(maxmemory),
            allow_fewer_keys: false,
            shard: None,
            slots: Vec::new(),
        };
        Ok(download::run(&self.bucket, &self.staged("_restore-1"), &wanted).await?.id)
    }

    async fn prune(&self, retention: Value, proven: Option<u8>) -> Vec<String> {
        let retention = serde_json::from_value(retention).unwrap();
        let prune = Prune { folder: OWN.into(), retention, proven: proven.map(id) };
        prune::run(&self.bucket, &prune, "2026-01-20T12:00Z".parse().unwrap()).await.unwrap()
    }
}

#[tokio::test]
async fn a_file_of_several_parts_comes_back_as_it_was_and_only_our_own_leftovers_go() {
    let case = Case::new();
    let others = ["dump-summary.dfs", "_backup-old-0000.dfs", "_restore-old.rdb"];
    let exist = || others.map(|name| fs::exists(case.staged(name).0).unwrap());
    others.iter().for_each(|name| fs::write(case.staged(name).0, "").unwrap());
    let large: Vec<u8> = (0..=250).cycle().take(17 << 20).collect();
    case.upload(OWN, &id(1), &[&large, b""]).await.unwrap();
    assert_eq!(exist(), [true, false, true]);
    case.fetch(json!({}), 100).await.unwrap();
    assert!(fs::read(case.staged("_restore-1").path("-0000.dfs")).unwrap() == large);
    assert_eq!(exist(), [true, false, false]);
}

#[tokio::test]
async fn a_snapshot_that_lacks_its_last_shard_is_no_backup() {
    let case = Case::new();
    assert_eq!(reason(case.upload(OWN, &id(1), &[b"one"]).await), "SnapshotIncomplete");
    assert_eq!(reason(case.fetch(json!({}), 100).await), "BackupNotFound");
}

#[tokio::test]
async fn each_kind_of_damage_is_named_and_no_older_backup_stands_in() {
    let file = |name| json!({"name": name, "bytes": 0, "sha256": ""});
    let escaping =
        json!({"version": 1, "files": [file("dump-summary.dfs"), file("../dump-0000.dfs")]});
    for (name, text, wanted) in [
        ("dump-0001.dfs", None, "BackupDamaged"),
        ("dump-0001.dfs", Some("owt"), "BackupDamaged"),
        ("manifest.json", Some("{"), "BackupDamaged"),
        ("manifest.json", Some(&*escaping.to_string()), "BackupDamaged"),
        ("manifest.json", Some(r#"{"version": 2}"#), "UnsupportedFormat"),
    ] {
        let case = Case::new();
        case.add(OWN, &[id(1), id(2)]).await;
        case.alter(2, name, text).await;
        assert_eq!(reason(case.fetch(json!({}), 100).await), wanted, "{name} {text:?}");
        assert_eq!(reason(case.fetch(json!({"id": id(1)}), 99).await), "BackupTooLarge");
    }
}

#[tokio::test]
async fn a_manifest_that_leaves_a_shard_out_is_damaged() {
    let case = Case::new();
    case.add(OWN, &[id(1)]).await;
    let folder = format!("{OWN}/{}", id(1));
    let mut read = manifest::Manifest::read(&case.bucket, &folder).await.unwrap().unwrap();
    read.files.pop();
    case.alter(1, "manifest.json", Some(&json!(read).to_string())).await;
    assert_eq!(reason(case.fetch(json!({}), 100).await), "BackupDamaged");
}

#[tokio::test]
async fn the_newest_complete_backup_that_fits_is_chosen() {
    let (case, safety) = (Case::new(), id(4) + "-safety");
    let anywhere = json!({"storage": {"url": ""}});
    case.add("blog/pages/uid", &[id(9)]).await;
    assert_eq!(reason(case.fetch(json!({}), 100).await), "BackupNotFound");
    assert_eq!(case.fetch(anywhere.clone(), 100).await.unwrap(), id(9));
    case.add("shop/carts/uid", &[id(8)]).await;
    assert_eq!(reason(case.fetch(anywhere.clone(), 100).await), "BackupAmbiguous");

    case.add("shop/cache/earlier", &[id(1)]).await;
    case.add(OWN, &[id(2), id(3), safety.clone()]).await;
    case.alter(3, "manifest.json", None).await;
    for (choice, wanted) in [
        (json!({}), id(2)),
        (anywhere, id(2)),
        (json!({"before": "2026-01-02T00:00:00Z"}), id(1)),
        (json!({"id": safety}), safety.clone()),
        (json!({"instance": "carts"}), id(8)),
        (json!({"instance": "blog/pages"}), id(9)),
    ] {
        assert_eq!(case.fetch(choice, 100).await.unwrap(), wanted);
    }
    assert_eq!(reason(case.fetch(json!({"id": id(3)}), 100).await), "BackupIncomplete");
}

#[tokio::test]
async fn retention_spares_the_newest_good_backup_the_proven_one_and_all_that_is_not_ours() {
    let case = Case::new();
    let others = ["shop/cache/earlier", "shop/cache/uid2", "shop/cache/uid/a/b/uid"];
    for other in others {
        case.add(other, &[id(1)]).await;
    }
    case.add(OWN, &[2, 3, 4, 5, 6, 7, 8, 9].map(id)).await;
    case.add(OWN, &[id(10) + "-safety"]).await;
    case.alter(9, "dump-0000.dfs", None).await;
    case.alter(7, "manifest.json", None).await;
    case.alter(2, "manifest.json", Some(r#"{"version": 2}"#)).await;
    assert_eq!(case.prune(json!({"count": 3}), Some(3)).await, [7, 4].map(id));
    assert_eq!(case.prune(json!({"maxAge": "15d"}), None).await, [5, 3].map(id));
    assert_eq!(case.prune(json!({"maxAge": "1h"}), None).await, [id(6)]);
    let left = catalog::list(&case.bucket, "").await.unwrap().into_keys().map(|folder| folder.id);
    assert_eq!(left.take(6).collect::<Vec<_>>(), [1, 1, 1, 2, 8, 9].map(id));
}

#[tokio::test]
async fn a_clusters_backup_counts_only_with_every_shard_and_is_not_for_an_instance() {
    let case = Case::new();
    for (day, shard) in [(1, 0), (1, 1), (2, 0), (2, 1), (3, 0)] {
        let staged = case.staged(&format!("_backup-{day}"));
        for suffix in manifest::suffixes().take(3) {
            fs::write(staged.path(&suffix), SUMMARY).unwrap();
        }
        let folder = format!("{OWN}/{}/{}", id(day), shard_folder(shard, 2));
        let backup = BackupInfo { id: id(day), folder, shards: Some(2), ..Default::default() };
        upload::run(&case.bucket, &staged, backup).await.unwrap();
    }
    let choice = serde_json::from_value(json!({})).unwrap();
    let newest = catalog::choose(&case.bucket, &choice, "shop/cache", true).await.unwrap();
    assert_eq!(newest, format!("{OWN}/{}", id(2)));
    assert_eq!(reason(case.fetch(json!({}), 100).await), "OtherKind");
    assert_eq!(case.prune(json!({"count": 1}), None).await, [id(1)]);
}

/// Buckets hold this for good, so it must never be edited.
#[tokio::test]
async fn a_manifest_of_version_1_is_read() {
    let case = Case::new();
    let stored = r#"{"version": 1, "id": "20260101T000000Z-a", "folder": "a/b/c/d", "time": "2026-01-01T00:00:00Z",
        "keys": 7, "leastKeys": 5, "bytes": 3, "usedMemory": 9, "serverVersion": "v1.40.1", "files": [
        {"name": "dump-summary.dfs", "bytes": 1, "sha256": "aa"}, {"name": "dump-0000.dfs", "bytes": 2, "sha256": "bb"}]}"#;
    case.alter(1, "manifest.json", Some(stored)).await;
    let folder = format!("{OWN}/{}", id(1));
    let read = manifest::Manifest::read(&case.bucket, &folder).await.unwrap().unwrap();
    let mut wanted: Value = serde_json::from_str(stored).unwrap();
    wanted["folder"] = json!(folder);
    assert_eq!(json!(read), wanted);
}

#[test]
fn a_secret_with_the_wrong_keys_is_refused_before_any_request() {
    let variables = [("accessKey".into(), "key".into())].into();
    for url in ["s3://b", "gs://b", "az://b"] {
        let storage = json!({"url": url, "endpoint": "http://127.0.0.1:1", "credentialsSecret": {"name": "s"}});
        let storage: BackupStorage = serde_json::from_value(storage).unwrap();
        assert_eq!(reason(Bucket::open(&storage, &variables)), "InvalidCredentials");
    }
}

#[tokio::test]
async fn a_cleanup_also_removes_what_a_deleted_backup_has_left() {
    let case = Case::new();
    let files = ["_backup-own", "_backup-deleted", "_restore-other", "dump"];
    let paths = files.map(|stem| case.staged(stem).path("-summary.dfs"));
    paths.iter().for_each(|path| fs::write(path, SUMMARY).unwrap());
    let stem = case.staged(files[0]).0;
    run(Task { storage: BackupStorage::default(), stem, action: Action::Clean(None) })
        .await
        .unwrap();
    assert_eq!(paths.map(|path| fs::exists(path).unwrap()), [false, false, true, true]);
}
