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

#[derive(PartialEq)]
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

async fn state(bucket: &Bucket, folder: &Folder, files: &Files) -> Result<State> {
    Ok(match Manifest::read(bucket, &folder.path).await {
        Ok(None) => State::Incomplete,
        Ok(Some(manifest)) => {
            let mut listed = manifest.files.iter();
            match listed.all(|file| files.get(&file.name) == Some(&file.bytes)) {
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
    let manifest = files.keys().filter(|name| *name == manifest::NAME);
    for name in manifest.chain(files.keys().filter(|name| name.starts_with(manifest::STEM))) {
        bucket.store.delete(&bucket.path(&format!("{}/{name}", folder.path))?).await?;
    }
    Ok(())
}
