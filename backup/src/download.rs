//! Fetches a backup or an RDB file, and refuses one that is not whole. It writes nothing to the bucket.

use std::io::Write;

use anyhow::{Result, bail};
use dragonfly_api::BackupInfo;
use dragonfly_api::job::{Download, Failure, Selection};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use ring::digest;

use crate::bucket::{AT_ONCE, Bucket, PART};
use crate::manifest::{self, Manifest, damaged};
use crate::staged::Staged;
use crate::{catalog, rdb};

/// Pages that are not yet on the disk count against the memory limit.
const PARTS_BETWEEN_SYNCS: usize = 12;

pub async fn run(bucket: &Bucket, staged: &Staged, wanted: &Download) -> Result<BackupInfo> {
    staged.remove_all()?;
    let folder = match &wanted.selection {
        Selection::Rdb => return fetch_rdb(bucket, staged).await,
        Selection::Folder(folder) => folder.clone(),
        Selection::Newest(choice, own) => {
            catalog::choose(bucket, choice, own, wanted.shard.is_some()).await?
        }
    };
    let folder = match wanted.shard {
        Some(number) => catalog::shard_path(bucket, &folder, number).await?,
        None => folder,
    };
    let Some(Manifest { mut backup, files, .. }) = Manifest::read(bucket, &folder).await? else {
        let message = format!("{}/{folder} no longer has a backup. Choose another.", bucket.url);
        bail!(Failure::new("BackupNotFound", message));
    };
    if !wanted.slots.is_empty() && wanted.slots != backup.slots {
        let message = format!(
            "The backup {} was made when the slots were spread otherwise. Restore it into a new cluster, with spec.template.bootstrap.",
            backup.id
        );
        bail!(Failure::new("OtherSlots", message));
    }
    if let Some(most) = wanted.maxmemory.filter(|most| backup.used_memory > *most) {
        let (id, needed, most) = (&backup.id, (backup.used_memory >> 20) + 1, most >> 20);
        let message = format!(
            "The backup {id} needs {needed}Mi, and maxmemory is {most}Mi. Raise spec.resources.limits.memory, and maxmemory if it is set."
        );
        bail!(Failure::new("BackupTooLarge", message));
    }
    for (file, suffix) in files.iter().zip(manifest::suffixes()) {
        let (name, source) = (&file.name, bucket.path(&format!("{folder}/{}", file.name))?);
        let Some(size) = size(bucket, &source).await? else {
            bail!(damaged(&folder, format!("{name} is missing")));
        };
        let mut sum = digest::Context::new(&digest::SHA256);
        fetch(bucket, &source, size, &staged.path(&suffix), |bytes| sum.update(bytes)).await?;
        if manifest::hex(sum) != file.sha256 {
            bail!(damaged(&folder, format!("{name} has been altered")));
        }
        println!("fetched {name}: {size} bytes");
    }
    if wanted.allow_fewer_keys {
        backup.least_keys = 0;
    }
    Ok(backup)
}

async fn fetch_rdb(bucket: &Bucket, staged: &Staged) -> Result<BackupInfo> {
    let Some(size) = size(bucket, &bucket.root).await? else {
        let message = format!("rdb.url: there is no file {}; correct it.", bucket.url);
        bail!(Failure::new("BackupNotFound", message));
    };
    let header = match size {
        0 => Default::default(),
        _ => bucket.store.get_range(&bucket.root, 0..size.min(rdb::HEADER)).await?,
    };
    rdb::check_header(&header)?;
    let id = bucket.root.filename().unwrap_or_default().into();
    let backup = BackupInfo { id, bytes: size.try_into()?, ..BackupInfo::default() };
    let mut sum = rdb::Checksum::default();
    fetch(bucket, &bucket.root, size, &backup.file(&staged.0), |bytes| sum.update(bytes)).await?;
    sum.check()?;
    Ok(backup)
}

async fn size(bucket: &Bucket, path: &Path) -> Result<Option<u64>> {
    match bucket.promptly(bucket.store.head(path)).await? {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        found => Ok(Some(found?.size)),
    }
}

async fn fetch(
    bucket: &Bucket,
    source: &Path,
    size: u64,
    target: &str,
    mut inspect: impl FnMut(&[u8]),
) -> Result<()> {
    let get = |number| {
        let (store, source, from) = (bucket.store.clone(), source.clone(), number * PART);
        tokio::spawn(async move { store.get_range(&source, from..size.min(from + PART)).await })
    };
    let mut parts = stream::iter(0..size.div_ceil(PART)).map(get).buffered(AT_ONCE);
    let (mut file, mut count) = (std::fs::File::create(target)?, 0);
    while let Some(bytes) = parts.try_next().await?.transpose()? {
        inspect(&bytes);
        file.write_all(&bytes)?;
        count += 1;
        if count % PARTS_BETWEEN_SYNCS == 0 {
            file.sync_data()?;
        }
    }
    Ok(())
}
