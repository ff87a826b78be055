//! A stand-in for Dragonfly: real Valkey behind Dragonfly's flags, ports and replication commands.
//!
//! It exists to test the Kubernetes wiring, and the contract suite holds it to the real server's
//! answers. It has none of Dragonfly's data traps, and no cron, S3, memcached, client
//! certificates or TLS on the admin port.

mod acl;
mod cluster;
mod commands;
mod connection;
mod flags;
mod pause;
mod replication;
mod resp;
mod snapshots;
mod valkey;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use std::time::Instant;

use anyhow::{Context, Result, bail};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use connection::Client;
use flags::Flags;
use replication::Upstream;
use valkey::Valkey;

struct Server {
    flags: Flags,
    valkey: Valkey,
    /// Drawn once for the process, unlike Valkey's.
    replid: String,
    started: Instant,
    state: Mutex<State>,
    /// Held by each command in cluster mode, so that a config or a migration can pause them all.
    commands: tokio::sync::RwLock<()>,
}

#[derive(Default)]
struct State {
    settings: BTreeMap<String, String>,
    clients: BTreeMap<u64, Client>,
    last_client_id: u64,
    refused_writes: u64,
    /// Until when `CLIENT PAUSE` holds writes, and all commands.
    pauses: [Option<Instant>; 2],
    upstream: Option<Upstream>,
    /// Whether it has had a replica, or been one. Until then its offset is 0.
    journals: bool,
    cluster: cluster::Cluster,
    saves: snapshots::Saves,
    tls: Option<tokio_rustls::TlsAcceptor>,
}

impl Server {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let flags = Flags::read()?;
    let mut terminate = signal(SignalKind::terminate())?;
    let (valkey, mut process) = Valkey::start(&flags).await?;
    let replid = valkey.info("server").await?.remove("run_id").context("Valkey has no run_id")?;
    let live = [
        ("maxclients", "64000"),
        ("snapshot_cron", ""),
        ("replica_partial_sync", "true"),
        ("replica_priority", "100"),
        ("replication_timeout", "30000"),
        ("dir", ""),
        ("dbfilename", snapshots::DEFAULT_NAME),
        ("requirepass", ""),
        ("slowlog_max_len", "20"),
        ("tcp_keepalive", "300"),
        ("masterauth", ""),
        ("masteruser", ""),
        (cluster::migration::TIMEOUT, "30000"),
    ];
    let settings =
        live.map(|(name, default)| (name.into(), flags.get(name).unwrap_or(default).into())).into();
    let server = Arc::new(Server {
        flags,
        valkey,
        replid,
        started: Instant::now(),
        commands: Default::default(),
        state: Mutex::new(State { settings, ..State::default() }),
    });

    server.state().tls = connection::tls(&server.flags)?;
    acl::start(&server).await?;
    let host: IpAddr = server.flags.get("bind").unwrap_or("0.0.0.0").parse()?;
    let mut ports = JoinSet::new();
    for (port, admin) in
        [(Some(server.flags.port()), false), (server.flags.get("admin_port"), true)]
    {
        let Some(port) = port else { continue };
        let listener = TcpListener::bind(SocketAddr::new(host, port.parse()?)).await?;
        ports.spawn(connection::accept(server.clone(), listener, admin));
    }
    eprintln!("the Dragonfly stand-in is listening");
    tokio::select! {
        status = process.wait() => bail!("Rdb load failed, or Valkey ended: {status:?}"),
        _ = terminate.recv() => {}
    }
    ports.shutdown().await;
    server.state().clients.values().for_each(|client| client.task.abort());
    snapshots::save(&server, None).await?;
    // It ends without a reply.
    server.valkey.ask(&["SHUTDOWN", "NOSAVE", "NOW"]).await.ok();
    process.wait().await?;
    Ok(())
}
