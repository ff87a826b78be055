//! The file that makes a folder a backup. It is written last.

use anyhow::{Result, bail};
use dragonfly_api::BackupInfo;
use dragonfly_api::job::Failure;
use object_store::ObjectStoreExt;
use ring::digest;
use serde::{Deserialize, Serialize};

use crate::bucket::Bucket;

pub const NAME: &str = "manifest.json";
pub const VERSION: u64 = 1;
/// Begins each file's name, as by default on a server's volume.
pub const STEM: &str = "dump";
/// In bytes. A server of 1,024 threads needs a fifth of it.
const LARGEST: u64 = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u64,
    #[serde(flatten)]
    pub backup: BackupInfo,
    pub files: Vec<File>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct File {
    pub name: String,
    pub bytes: u64,
    pub sha256: String,
}

/// How the names of a snapshot's files end, in the manifest's order.
pub fn suffixes() -> impl Iterator<Item = String> {
    ["-summary.dfs".into()].into_iter().chain((0..).map(|shard| format!("-{shard:04}.dfs")))
}

pub fn hex(sum: digest::Context) -> String {
    sum.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn damaged(folder: &str, what: impl std::fmt::Display) -> Failure {
    let cure = "Choose another with id or before";
    Failure::new("BackupDamaged", format!("The backup in {folder} is damaged: {what}. {cure}."))
}

impl Manifest {
    pub async fn read(bucket: &Bucket, folder: &str) -> Result<Option<Self>> {
        let path = bucket.path(&format!("{folder}/{NAME}"))?;
        let found = match bucket.promptly(bucket.store.get(&path)).await? {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found?,
        };
        let unreadable = || damaged(folder, format!("its {NAME} cannot be read"));
        if found.meta.size > LARGEST {
            bail!(unreadable());
        }
        let fields: serde_json::Value =
            serde_json::from_slice(&found.bytes().await?).map_err(|_| unreadable())?;
        let version = fields.get("version").and_then(|it| it.as_u64()).ok_or_else(unreadable)?;
        if version != VERSION {
            let message = format!(
                "The backup in {folder} has format {version}, and this operator reads {VERSION}. Upgrade the operator."
            );
            bail!(Failure::new("UnsupportedFormat", message));
        }
        let mut manifest: Self = serde_json::from_value(fields).map_err(|_| unreadable())?;
        // The names become paths on the volume.
        let mut names = manifest.files.iter().zip(suffixes());
        let is_whole = names.all(|(file, suffix)| file.name == format!("{STEM}{suffix}"))
            && manifest.files.len() > 1
            && manifest.bytes() == manifest.backup.bytes;
        if !is_whole {
            bail!(damaged(folder, format!("its {NAME} does not list all of a snapshot's files")));
        }
        // The folder may have been moved.
        manifest.backup.folder = folder.into();
        Ok(Some(manifest))
    }

    pub fn bytes(&self) -> i64 {
        self.files.iter().fold(0, |sum, file| sum.saturating_add_unsigned(file.bytes))
    }
}
