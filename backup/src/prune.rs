//! Deletes an instance's backups that are past its retention.

use anyhow::Result;
use dragonfly_api::job::{Failure, Prune, id_time};
use k8s_openapi::jiff::Timestamp;
use object_store::ObjectStoreExt;

use crate::bucket::Bucket;
use crate::catalog::{self, Files, Folder};
use crate::manifest::{self, Manifest};

/// Their ids must fit the termination message. The rest go after the next backup.
const MOST_AT_ONCE: usize = 100;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Good,
    Damaged,
    Incomplete,
    /// A later operator wrote it.
    Unknown,
}

/// Gives the ids of those that it has deleted.
pub async fn run(bucket: &Bucket, prune: &Prune, now: Timestamp) -> Result<Vec<String>> {
    let Prune { retention, proven, .. } = prune;
    let limit = retention.age().and_then(|age| now.checked_sub(age).ok()).map(id_time);
    let (mut newer, mut pruned) = (0, Vec::new());
    for (folder, files) in catalog::list(bucket, &prune.folder).await?.iter().rev() {
        // Another instance's URL may lead to a folder inside this one.
        if folder.path != format!("{}/{}", prune.folder, folder.id) {
            continue;
        }
        let state = state(bucket, folder, files).await?;
        let is_past = state == State::Incomplete
            || retention.count.is_some_and(|count| newer >= count)
            || limit.as_ref().is_some_and(|limit| folder.id < *limit);
        let must_stay =
            newer == 0 || state == State::Unknown || proven.as_ref() == Some(&folder.id);
        if is_past && !must_stay && pruned.len() < MOST_AT_ONCE {
            delete(bucket, folder, files).await?;
            pruned.push(folder.id.clone());
        }
        newer += i32::from(state == State::Good && !folder.is_safety_backup());
    }
    Ok(pruned)
}

/// A cluster's is as good as its worst shard.
async fn state(bucket: &Bucket, folder: &Folder, files: &Files) -> Result<State> {
    let mut worst = State::Good;
    for prefix in catalog::snapshots(files) {
        worst = worst.max(snapshot_state(bucket, folder, &prefix, files).await?);
    }
    Ok(worst)
}

async fn snapshot_state(
    bucket: &Bucket,
    folder: &Folder,
    prefix: &str,
    files: &Files,
) -> Result<State> {
    let path = format!("{}/{prefix}", folder.path);
    Ok(match Manifest::read(bucket, path.trim_end_matches('/')).await {
        Ok(None) => State::Incomplete,
        Ok(Some(manifest)) => {
            let mut listed = manifest.files.iter();
            match listed
                .all(|file| files.get(&format!("{prefix}{}", file.name)) == Some(&file.bytes))
            {
                true => State::Good,
                false => State::Damaged,
            }
        }
        Err(error) => match error.downcast_ref::<Failure>().map(|failure| &*failure.reason) {
            Some("BackupDamaged") => State::Damaged,
            Some("UnsupportedFormat") => State::Unknown,
            _ => return Err(error),
        },
    })
}

/// The manifest first, so that what is left of an interrupted deletion is no backup.
async fn delete(bucket: &Bucket, folder: &Folder, files: &Files) -> Result<()> {
    let named = |begins: &'static str| {
        files.keys().filter(move |path| {
            path.rsplit('/').next().is_some_and(|name| name.starts_with(begins))
        })
    };
    for name in named(manifest::NAME).chain(named(manifest::STEM)) {
        bucket.store.delete(&bucket.path(&format!("{}/{name}", folder.path))?).await?;
    }
    Ok(())
}
