//! Snapshots under Dragonfly's names. The summary holds all of Valkey's file.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tokio::io::AsyncWriteExt;

use crate::Server;
use crate::flags::Flags;
use crate::resp::{self, simple};

pub const DEFAULT_NAME: &str = "dump-{timestamp}";
const SUMMARY: &str = "-summary.dfs";

#[derive(Default)]
pub struct Saves {
    success: (i64, String),
    failure: (i64, String),
    keys: u64,
}

impl fmt::Display for Saves {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { success: (saved, file), failure: (failed, error), keys } = self;
        write!(out, "rdb_string:{keys}\r\n")?;
        write!(out, "last_success_save:{saved}\r\nlast_saved_file:{file}\r\nsaving:0\r\n")?;
        write!(out, "last_failed_save:{failed}\r\nlast_error:{error}\r\n")
    }
}

pub fn newest(flags: &Flags) -> Option<PathBuf> {
    let prefix = flags.get("dbfilename").unwrap_or(DEFAULT_NAME).split('{').next()?;
    let files = std::fs::read_dir(flags.get("dir")?).ok()?.flatten().filter(|file| {
        file.file_name()
            .to_str()
            .is_some_and(|name| name.starts_with(prefix) && name.ends_with(SUMMARY))
    });
    Some(files.max_by_key(|file| file.metadata().and_then(|file| file.modified()).ok())?.path())
}

pub async fn save(server: &Server, name: Option<String>) -> Result<Vec<u8>> {
    let now = Timestamp::now();
    let outcome = write(server, name, now).await;
    let saves = &mut server.state().saves;
    Ok(match outcome {
        Ok((file, keys)) => {
            (saves.success, saves.keys) = ((now.as_second(), file), keys);
            simple("+OK")
        }
        Err(error) => {
            saves.failure = (now.as_second(), error.to_string());
            simple(format!("-ERR {error}"))
        }
    })
}

pub async fn load(server: &Server, file: &str) -> Result<Vec<u8>> {
    server.valkey.ask(&["FLUSHALL"]).await?;
    if std::fs::copy(file, &server.valkey.file).is_err() {
        return Ok(simple("-ERR File not found"));
    }
    // Or a former sibling would go on from where it was.
    server.valkey.ask(&["DEBUG", "CHANGE-REPL-ID"]).await?;
    server.valkey.ask(&["DEBUG", "RELOAD", "NOSAVE"]).await
}

/// Gives the summary's path, and the number of keys.
async fn write(server: &Server, name: Option<String>, now: Timestamp) -> Result<(String, u64)> {
    let [dir, own] = ["dir", "dbfilename"]
        .map(|name| server.state().settings.get(name).cloned().unwrap_or_default());
    let name = name.unwrap_or(own);
    let extension = Path::new(&name).extension().map(|extension| extension.display());
    if let Some(extension) = extension {
        anyhow::bail!("DF snapshot format requires no filename extension. Got \".{extension}\"");
    }
    ensure!(
        !dir.is_empty() && !dir.contains("://") && !name.is_empty(),
        "there is no folder to save to"
    );
    // In one write, so that no other client comes between them.
    let mut valkey = server.valkey.connect().await?;
    valkey.write_all(b"SAVE\r\nDBSIZE\r\n").await?;
    ensure!(resp::read_reply(&mut valkey).await? == b"+OK\r\n", "Valkey did not save");
    let keys = String::from_utf8(resp::read_reply(&mut valkey).await?)?
        .trim_start_matches(':')
        .trim()
        .parse()?;
    std::fs::create_dir_all(&dir)?;
    let stem = format!(
        "{dir}/{}",
        name.replace("{timestamp}", &now.strftime("%Y-%m-%dT%H:%M:%S").to_string())
    );
    let (summary, partial) = (format!("{stem}{SUMMARY}"), format!("{stem}{SUMMARY}.tmp"));
    std::fs::copy(&server.valkey.file, &partial)
        .inspect_err(|_| drop(std::fs::remove_file(&partial)))?;
    std::fs::write(format!("{stem}-0000.dfs"), "")?;
    std::fs::rename(partial, &summary)?;
    Ok((summary, keys))
}
