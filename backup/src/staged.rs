//! A task's files on the volume, beside the server's own snapshots.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use dragonfly_api::job::{BACKUP_PREFIX, Failure, RESTORE_PREFIX};

use crate::manifest::suffixes;

/// Stored scripts may push a summary's fields this far back.
const HEADER: u64 = 4 << 20;
const SHARD_COUNT: &[u8] = b"\x0bshard-count";

/// The path with which their names begin.
pub struct Staged(pub String);

impl Staged {
    pub fn path(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.0)
    }

    /// Its own, and what earlier runs of the same kind left behind, if they were deleted midway.
    pub fn remove_all(&self) -> io::Result<()> {
        self.remove(true)
    }

    pub fn remove_others(&self) -> io::Result<()> {
        self.remove(false)
    }

    fn remove(&self, own_too: bool) -> io::Result<()> {
        let (dir, own) = self.0.rsplit_once('/').ok_or(io::ErrorKind::InvalidInput)?;
        let kind = [BACKUP_PREFIX, RESTORE_PREFIX].into_iter().find(|kind| own.starts_with(kind));
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(kind.unwrap_or(own)) && (own_too || !name.starts_with(own)) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// How the names of the snapshot's files end. The server would load it with one missing.
    pub fn snapshot(&self) -> Result<Vec<String>> {
        let found: Vec<_> =
            suffixes().take_while(|suffix| Path::new(&self.path(suffix)).exists()).collect();
        let shards = match found.first() {
            Some(summary) => shard_count(&self.path(summary)).context("the summary")?,
            None => None,
        };
        if found.len() <= shards.unwrap_or(1) {
            let message = "A file of the snapshot is gone from the pod's volume. Back up again.";
            bail!(Failure::new("SnapshotIncomplete", message));
        }
        Ok(found)
    }
}

/// Servers before v1.32.0 do not write it.
fn shard_count(summary: &str) -> io::Result<Option<usize>> {
    let mut header = Vec::new();
    File::open(summary)?.take(HEADER).read_to_end(&mut header)?;
    Ok(header.windows(SHARD_COUNT.len() + 3).find_map(|window| {
        match *window.strip_prefix(SHARD_COUNT)? {
            [0xc0, count, _] => Some(count.into()),
            [0xc1, low, high] => Some(u16::from_le_bytes([low, high]).into()),
            _ => None,
        }
    }))
}
