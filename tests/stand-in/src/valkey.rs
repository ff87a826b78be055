//! The Valkey process that holds the data.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use crate::acl::OWN_USER;
use crate::flags::Flags;
use crate::{resp, snapshots};

pub type Fields = BTreeMap<String, String>;

const SETTINGS: [(&str, &str); 9] = [
    ("enable-debug-command", "local"),
    ("port", "0"),
    ("save", ""),
    ("loglevel", "warning"),
    ("repl-diskless-sync-delay", "0"),
    ("repl-diskless-load", "flush-before-load"),
    // Like Dragonfly: an idle master's offset stands still, and a replica never gives its master up.
    ("repl-ping-replica-period", "100000"),
    ("repl-timeout", "200000"),
    ("loading-process-events-interval-bytes", "1024"),
];

pub struct Valkey {
    socket: PathBuf,
    /// Where it saves.
    pub file: PathBuf,
}

impl Valkey {
    pub async fn start(flags: &Flags) -> Result<(Self, Child)> {
        // Writable even under a read-only root. It outlives a container, so its files do not count.
        let scratch = PathBuf::from(format!("/dev/shm/stand-in-{}", flags.port()));
        std::fs::remove_dir_all(&scratch).ok();
        std::fs::create_dir_all(&scratch)?;
        let file = scratch.join("data.rdb");
        if let Some(snapshot) = snapshots::newest(flags) {
            std::fs::copy(snapshot, &file)?;
        }
        let socket = scratch.join("valkey.sock");
        let mut command = Command::new("valkey-server");
        command
            .arg("--unixsocket")
            .arg(&socket)
            .arg("--dir")
            .arg(&scratch)
            .args(["--dbfilename", "data.rdb"]);
        command.args(["--replica-announce-port", flags.port()]);
        command.args(["--user", OWN_USER, "on", "nopass", "allkeys", "allchannels", "+@all"]);
        // Valkey's sizes are binary only with a b.
        let size = flags.get("maxmemory").unwrap_or("16gb").to_lowercase().replace('i', "b");
        command.args(["--maxmemory", &size]);
        for (name, value) in SETTINGS {
            command.args([&format!("--{name}"), value]);
        }
        let mut process = command.kill_on_drop(true).spawn()?;
        let valkey = Self { socket, file };
        while valkey.connect().await.is_err() {
            ensure!(process.try_wait()?.is_none(), "Rdb load failed, or Valkey did not start");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Ok((valkey, process))
    }

    pub async fn connect_as_client(&self) -> Result<BufReader<UnixStream>> {
        Ok(BufReader::new(UnixStream::connect(&self.socket).await?))
    }

    pub async fn connect(&self) -> Result<BufReader<UnixStream>> {
        let mut connection = self.connect_as_client().await?;
        connection.write_all(&resp::array(&["AUTH", OWN_USER, "any"])).await?;
        resp::read_reply(&mut connection).await.map(|_| connection)
    }

    pub async fn ask(&self, words: &[impl AsRef<[u8]>]) -> Result<Vec<u8>> {
        let mut connection = self.connect().await?;
        connection.write_all(&resp::array(words)).await?;
        resp::read_reply(&mut connection).await
    }

    pub async fn info(&self, section: &str) -> Result<Fields> {
        Ok(fields(&self.ask(&["INFO", section]).await?))
    }
}

pub fn fields(info: &[u8]) -> Fields {
    let text = String::from_utf8_lossy(info);
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}
