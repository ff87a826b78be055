//! Ends a node's connections through an instance's Service to a pod that has left it and does not
//! answer. A dead node sends no reset, so only the client's own node can free the client.

mod kernel;
mod probe;
mod routes;
mod sweep;
mod watch;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result, bail};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};
use tracing_subscriber::EnvFilter;

#[derive(Parser)]
#[command(version, about)]
struct Flags {
    /// The namespaces to watch, separated by commas. Empty means all.
    #[arg(long, env = "WATCH_NAMESPACE", default_value = "", value_name = "NAMES")]
    watch_namespace: String,
    /// Where the container runtime mounts the pods' network namespaces.
    #[arg(long, value_name = "PATH")]
    netns_dir: PathBuf,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let flags = Flags::parse();
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into()))
        .with_ansi(std::io::stdout().is_terminal())
        .init();
    let mut terminate = signal(SignalKind::terminate())?;
    let client = kube::Client::try_default().await.context("no cluster to talk to")?;
    let namespaces: Vec<_> =
        flags.watch_namespace.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    info!(version = env!("CARGO_PKG_VERSION"), ?namespaces, "starting");
    if let Err(error) = kernel::sockets::try_destroying() {
        warn!(
            %error,
            "cannot destroy sockets, which takes NET_ADMIN and a kernel with \
             CONFIG_INET_DIAG_DESTROY; a client will be freed only when it next sends"
        );
    }

    let watches = Arc::new(watch::Watches::new(&namespaces));
    let (wake, woken) = mpsc::sync_channel(1);
    let sweeps = tokio::task::spawn_blocking({
        let watches = watches.clone();
        move || sweep::run(&woken, || watches.routes(), &flags.netns_dir)
    });
    // Leaving this drops `wake`, which ends the sweeps.
    tokio::select! {
        () = watches.run(client, wake) => bail!("the watches ended"),
        ended = sweeps => bail!("the sweeps ended: {ended:?}"),
        _ = terminate.recv() => Ok(()),
    }
}
