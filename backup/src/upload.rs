//! Stores a snapshot's files, checks that they are there, and only then writes the manifest.

use std::io::Read;

use anyhow::{Result, bail};
use dragonfly_api::BackupInfo;
use dragonfly_api::job::Failure;
use object_store::path::Path;
use object_store::{ObjectStoreExt, WriteMultipart};
use ring::digest;

use crate::bucket::{AT_ONCE, Bucket, PART};
use crate::manifest::{self, File, Manifest};
use crate::staged::Staged;

/// S3's limit for one file.
const MOST_PARTS: u64 = 10_000;

pub async fn run(bucket: &Bucket, staged: &Staged, backup: BackupInfo) -> Result<BackupInfo> {
    // An earlier Job may have got this far, unseen.
    if let Some(manifest) = Manifest::read(bucket, &backup.folder).await? {
        return Ok(manifest.backup);
    }
    staged.remove_others()?;
    let mut manifest = Manifest { version: manifest::VERSION, backup, files: Vec::new() };
    let folder = manifest.backup.folder.clone();
    for suffix in staged.snapshot()? {
        let name = format!("{}{suffix}", manifest::STEM);
        let target = bucket.path(&format!("{folder}/{name}"))?;
        let (bytes, sha256) = store(bucket, &staged.path(&suffix), &target).await?;
        let stored = bucket.store.head(&target).await?.size;
        if stored != bytes {
            let message = format!("The bucket took {bytes} bytes for {name}, but has {stored}.");
            bail!(Failure::new("BucketError", message));
        }
        println!("stored {name}: {bytes} bytes");
        manifest.files.push(File { name, bytes, sha256 });
    }
    manifest.backup.bytes = manifest.bytes();
    let path = bucket.path(&format!("{folder}/{}", manifest::NAME))?;
    bucket.store.put(&path, serde_json::to_vec_pretty(&manifest)?.into()).await?;
    Ok(manifest.backup)
}

/// Gives the size and the checksum.
async fn store(bucket: &Bucket, source: &str, target: &Path) -> Result<(u64, String)> {
    let file = std::fs::File::open(source)?;
    let (size, mut sum) = (file.metadata()?.len(), digest::Context::new(&digest::SHA256));
    let part = PART.max(size.div_ceil(MOST_PARTS));
    let mut read = || {
        let mut bytes = Vec::with_capacity(part.min(size).try_into()?);
        (&file).take(part).read_to_end(&mut bytes)?;
        sum.update(&bytes);
        anyhow::Ok(bytes)
    };
    if size <= part {
        bucket.store.put(target, read()?.into()).await?;
        return Ok((size, manifest::hex(sum)));
    }
    let upload = bucket.store.put_multipart(target).await?;
    let mut upload = WriteMultipart::new_with_chunk_size(upload, part.try_into()?);
    let sent = async {
        for _ in 0..size.div_ceil(part) {
            upload.wait_for_capacity(AT_ONCE).await?;
            upload.put(read()?.into());
        }
        anyhow::Ok(upload.wait_for_capacity(1).await?)
    };
    if let Err(error) = sent.await {
        // Or the store would keep the parts, and charge for them.
        bucket.promptly(upload.abort()).await.ok();
        return Err(error);
    }
    upload.finish().await?;
    Ok((size, manifest::hex(sum)))
}
