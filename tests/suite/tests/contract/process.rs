//! A server process on loopback.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Once;
use std::sync::atomic::{AtomicU16, Ordering};

use anyhow::{Context, Result, ensure};
use dragonfly_suite::server::Connection;
use dragonfly_suite::{announce, eventually};

pub const HOST: &str = "127.0.0.1";

/// Below the ephemeral range, so that no outgoing connection takes it before the server does.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(17_000);
    std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed))
        .find(|port| TcpListener::bind((HOST, *port)).is_ok())
        .unwrap()
}

fn program() -> PathBuf {
    static ANNOUNCED: Once = Once::new();
    let real = real_server();
    ANNOUNCED.call_once(|| {
        announce(format!(
            "contract suite: the server is {}",
            real.as_deref().unwrap_or("the stand-in")
        ))
    });
    real.map_or_else(
        || PathBuf::from(env!("CARGO_BIN_EXE_demo")).with_file_name("dragonfly-stand-in"),
        PathBuf::from,
    )
}

pub struct Server {
    command: Command,
    pub process: Child,
    pub dir: PathBuf,
    pub port: u16,
    pub admin_port: u16,
}

impl Server {
    pub async fn start(env: &[(&str, &str)], args: &[&str]) -> Result<Self> {
        let (port, admin_port) = (free_port(), free_port());
        let dir = std::env::temp_dir().join(format!("contract-{}-{port}", std::process::id()));
        std::fs::create_dir_all(&dir)?;
        let mut command = Command::new(program());
        command.args([
            format!("--port={port}"),
            format!("--admin_port={admin_port}"),
            format!("--dir={}", dir.display()),
        ]);
        command.args([
            "--bind=127.0.0.1",
            "--admin_bind=127.0.0.1",
            "--version_check=false",
            "--logtostderr",
            "--admin_nopass",
        ]);
        command.args([
            "--proactor_threads=1",
            "--maxmemory=512mb",
            "--dbfilename=dump",
            "--break_replication_on_master_restart=true",
        ]);
        command
            .args(args)
            .envs(env.iter().copied())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0);
        let server = Self { process: command.spawn()?, command, dir, port, admin_port };
        server.await_start().await?;
        Ok(server)
    }

    pub async fn await_start(&self) -> Result<()> {
        eventually("it answers", async || match self.admin().await?.run("PING").await {
            Err(error) if error.to_string().contains("NOAUTH") => Ok(()),
            other => other,
        })
        .await
    }

    pub async fn plain() -> Result<Self> {
        Self::start(&[], &[]).await
    }

    /// A master with 100 keys, and a synced replica.
    pub async fn pair() -> Result<(Self, Self)> {
        let (master, replica) = (Self::plain().await?, Self::plain().await?);
        master.admin().await?.write_keys(0..100).await?;
        replica.follow(master.admin_port).await?;
        replica.await_sync(&master).await?;
        Ok((master, replica))
    }

    pub async fn admin(&self) -> Result<Connection> {
        Connection::open(HOST, self.admin_port).await
    }

    pub async fn client(&self) -> Result<Connection> {
        Connection::open(HOST, self.port).await
    }

    pub async fn replication(&self) -> Result<BTreeMap<String, String>> {
        self.admin().await?.info("replication").await
    }

    pub async fn follow(&self, port: u16) -> Result<()> {
        self.admin().await?.run(&format!("REPLICAOF {HOST} {port}")).await
    }

    pub async fn await_sync(&self, master: &Self) -> Result<()> {
        eventually("the replica has the master's offset", async || {
            let (offset,): (u64,) = master.admin().await?.ask("DFLY REPLICAOFFSET").await?;
            ensure!(
                self.replication().await?.get("slave_repl_offset") == Some(&offset.to_string())
            );
            ensure!(
                master
                    .replication()
                    .await?
                    .get("slave0")
                    .is_some_and(|line| line.contains("state=online"))
            );
            Ok(())
        })
        .await
    }

    pub async fn await_link_down(&self) -> Result<BTreeMap<String, String>> {
        eventually("the link is down", async || {
            Some(self.replication().await?)
                .filter(|info| info["master_link_status"] == "down")
                .context("it is up")
        })
        .await
    }

    /// The stand-in is two processes.
    pub fn kill(&mut self) {
        if self.process.try_wait().is_ok_and(|ended| ended.is_none()) {
            Command::new("sh")
                .args(["-c", r#"kill -s KILL -- "-$0""#, &self.process.id().to_string()])
                .status()
                .ok();
            self.process.wait().ok();
        }
    }

    pub async fn restart(&mut self) -> Result<()> {
        self.process = self.command.spawn()?;
        self.await_start().await
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        std::fs::remove_dir_all(&self.dir).ok();
        std::fs::remove_dir_all(format!("/dev/shm/stand-in-{}", self.port)).ok();
    }
}

pub fn real_server() -> Option<String> {
    std::env::var("DRAGONFLY_BIN").ok().filter(|path| !path.is_empty())
}
