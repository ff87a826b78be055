//! Finds backups in a bucket, by their paths: `<namespace>/<instance>/<its UID>/<id>/<file>`.
//! A cluster's has a folder for each shard, between the id and the files.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;

use anyhow::{Result, bail};
use dragonfly_api::job::{Failure, SAFETY_SUFFIX, id_time, shard_folder};
use dragonfly_api::{BackupChoice, given, limits};
use futures::{StreamExt, TryStreamExt};

use crate::bucket::Bucket;
use crate::manifest;

/// How many names a message suggests.
const SUGGESTED: usize = 5;

/// A folder that is named like a backup's. They sort by time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Folder {
    pub id: String,
    /// Below the URL.
    pub path: String,
    /// As `namespace/name`.
    instance: String,
}

/// The sizes of a folder's files, by their paths in it.
pub type Files = BTreeMap<String, u64>;

/// How many shards it is of, if it is a cluster's.
fn shards(files: &Files) -> Option<usize> {
    let count = |path: &String| path.split_once('/')?.0.split_once("-of-")?.1.parse().ok();
    files.keys().find_map(count).filter(|count| (1..=limits::SHARDS).contains(count))
}

/// What begins the paths of each snapshot's files: nothing, or a shard's folder.
pub fn snapshots(files: &Files) -> Vec<String> {
    let folders = |count| (0..count).map(|number| shard_folder(number, count) + "/").collect();
    shards(files).map_or(vec![String::new()], folders)
}

/// The path of one shard's files, in the cluster's backup at `path`.
pub async fn shard_path(bucket: &Bucket, path: &str, number: usize) -> Result<String> {
    let all = list(bucket, path).await?;
    let count = all.values().find_map(shards).unwrap_or_default();
    Ok(format!("{path}/{}", shard_folder(number, count)))
}

impl Folder {
    pub fn is_safety_backup(&self) -> bool {
        self.id.ends_with(SAFETY_SUFFIX)
    }
}

pub async fn list(bucket: &Bucket, below: &str) -> Result<BTreeMap<Folder, Files>> {
    let mut objects = pin!(bucket.store.list(Some(&bucket.path(below)?)).peekable());
    bucket.promptly(objects.as_mut().peek()).await?;
    let mut all = BTreeMap::<_, Files>::new();
    while let Some(object) = objects.try_next().await? {
        let mut parts: Vec<_> = object.location.as_ref().split('/').collect();
        let mut file = parts.pop().unwrap_or_default().to_owned();
        if let Some(shard) = parts.pop_if(|folder| folder.starts_with("shard-")) {
            file = format!("{shard}/{file}");
        }
        let [.., namespace, name, _, id] = parts[..] else { continue };
        let is_id = id.split_once("Z-").is_some_and(|(time, _)| time.len() == 15);
        let below = parts.iter().skip(bucket.root.parts().count());
        let path = below.copied().collect::<Vec<_>>().join("/");
        if is_id && !path.is_empty() {
            let folder = Folder { id: id.into(), path, instance: format!("{namespace}/{name}") };
            all.entry(folder).or_default().insert(file, object.size);
        }
    }
    Ok(all)
}

/// The path of the newest that fits. `own` is the instance that is to load it.
pub async fn choose(
    bucket: &Bucket,
    choice: &BackupChoice,
    own: &str,
    is_for_cluster: bool,
) -> Result<String> {
    let named = given(&choice.instance).map(|name| match own.split_once('/') {
        Some((namespace, _)) if !name.contains('/') => format!("{namespace}/{name}"),
        _ => name.into(),
    });
    // An instance's own path may be shared, and another's data must not stand in for its own.
    let named = named.or(choice.storage.is_none().then(|| own.into()));
    let mut all = list(bucket, named.as_deref().unwrap_or_default()).await?;
    let instances: BTreeSet<_> = all.keys().map(|folder| folder.instance.clone()).collect();
    if instances.len() > 1 && given(&choice.id).is_none() {
        if !instances.contains(own) {
            let message = format!(
                "{} has the backups of several instances, such as {}. Set instance to one of them.",
                bucket.url,
                suggest(instances.iter())
            );
            bail!(Failure::new("BackupAmbiguous", message));
        }
        all.retain(|folder, _| folder.instance == own);
    }
    let is_complete = |(_, files): &(&Folder, &Files)| {
        snapshots(files)
            .iter()
            .all(|prefix| files.contains_key(&format!("{prefix}{}", manifest::NAME)))
    };
    let complete = || all.iter().rev().filter(is_complete).map(|(folder, _)| folder);
    let limit = choice.before.as_ref().map(|time| id_time(time.0));
    let fits = |folder: &&Folder| {
        // After a mistake has been undone, the safety backup is the newest, and has that mistake.
        given(&choice.id).map_or(!folder.is_safety_backup(), |id| folder.id == id)
            && limit.as_ref().is_none_or(|limit| folder.id < *limit)
    };
    if let Some(folder) = complete().find(fits) {
        if all.get(folder).and_then(shards).is_some() != is_for_cluster {
            bail!(Failure::other_kind(is_for_cluster));
        }
        return Ok(folder.path.clone());
    }
    let whose = named.map(|name| format!(" of {name}")).unwrap_or_default();
    let (reason, what) = match all.keys().rfind(fits) {
        Some(Folder { id, .. }) => ("BackupIncomplete", format!("The upload of {id} never ended.")),
        None => ("BackupNotFound", format!("{} has no such backup{whose}.", bucket.url)),
    };
    let cure = match suggest(complete().map(|folder| &folder.id)) {
        ids if ids.is_empty() => "Check url and instance.".into(),
        ids => format!("The newest complete ones are {ids}."),
    };
    bail!(Failure::new(reason, format!("{what} {cure}")))
}

fn suggest<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.take(SUGGESTED).map(String::as_str).collect::<Vec<_>>().join(", ")
}
