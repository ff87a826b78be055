use std::sync::Arc;

use anyhow::{Context, Result};
use dragonfly_operator::controller::{Controller, Settings};
use dragonfly_operator::endpoints;
use dragonfly_operator::flags::Flags;
use dragonfly_operator::k8s::lease::{Leadership, Lease};
use dragonfly_operator::telemetry::logging;
use dragonfly_operator::telemetry::metrics::Metrics;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

/// A debug build's pass needs most of the default 2 MiB. Only what is used takes memory.
const STACK: usize = 8 << 20;

fn main() -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(2).thread_stack_size(STACK).enable_all().build()?.block_on(run())
}

async fn run() -> Result<()> {
    let flags = Flags::from_command_line();
    logging::init(&flags.logging);
    // Each pod takes up to three connections, and some runtimes start a process with 1,024 files.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        warn!(%error, "cannot raise the limit of open files");
    }
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let mut config = match &flags.kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).context("--kubeconfig")?;
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?
        }
        None => kube::Config::infer().await.context("no cluster to talk to: set --kubeconfig")?,
    };
    // A failed write is decided again from a fresh view, never sent again.
    config.default_retry = false;
    let settings = Settings {
        namespaces: flags.namespaces(&config.default_namespace),
        operator_namespace: flags.own_namespace(&config.default_namespace),
        default_image: flags.default_image(),
        job_image: flags.job_image.clone().filter(|image| !image.is_empty()),
        cluster: flags.cluster(),
        max_instances: flags.max_instances,
    };
    info!(version = env!("CARGO_PKG_VERSION"), namespaces = ?settings.namespaces, "starting");
    let client = kube::Client::try_from(config)?;

    let mut lease = flags.leader_elect.then(|| {
        Lease::new(client.clone(), &settings.operator_namespace).reachable_at(flags.probe_address())
    });
    let leadership = lease.as_ref().map_or_else(Leadership::unconditional, Lease::leadership);
    let metrics = Arc::new(Metrics::default());
    let controller = Controller::start(client, settings, leadership, metrics.clone());
    let registry = Arc::new(metrics.registry(controller.gauges()));
    endpoints::serve(&flags, controller.readiness(), registry).await?;

    let synced = controller.synced();
    let campaign = async {
        // A leader that cannot see the cluster would only keep a working one out.
        synced.await;
        match &mut lease {
            Some(lease) => lease.campaign().await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        () = controller.run() => anyhow::bail!("the watches ended"),
        () = campaign => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    if let Some(lease) = lease {
        lease.release().await;
    }
    info!("stopped");
    Ok(())
}
