//! End-to-end tests on the lab's cluster, with the operator installed by its chart: `./dev e2e`.

mod admin_port;
mod adoption;
mod backup_faults;
mod backups;
mod bad_input;
mod bootstrap;
mod certificates;
mod chart_values;
mod credentials;
mod doctor;
mod edits;
mod election;
mod examples;
mod failover;
mod features;
mod firewalls;
mod handover_clients;
mod handovers;
mod held_changes;
mod image_swap;
mod images;
mod limits;
mod monitoring;
mod moving_in;
mod neighbours;
mod node_agent;
mod objects;
mod operator;
mod partial_syncs;
mod partitions;
mod passwords;
mod platforms;
mod plugin;
mod pod_options;
mod preflight;
mod reads;
mod restore;
mod restore_in_place;
mod rights;
mod rollouts;
mod routes;
mod scaling;
mod services;
mod settings;
mod shard_features;
mod shards;
mod sizing;
mod slot_map;
mod snapshots;
mod stalls;
mod standby;
mod takeover;
mod tiering;
mod tools;
mod unstartable;
mod upgrade;
mod users;
mod volumes;
mod webhooks;

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Once;

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::{Namespace, Operator, lab, runs_real_server, server_in_use};
use dragonfly_suite::velero::runs_real_velero;
use dragonfly_suite::{announce, upstream};
use futures::FutureExt;
use tokio::sync::Semaphore;
use tokio::time::{Duration, Instant, sleep};

/// Tests share the cluster, except those that stop the operator or a node.
static CLUSTER: Semaphore = Semaphore::const_new(AT_ONCE as usize);
const AT_ONCE: u32 = 3;

/// Runs a test in a namespace of its own, beside others.
async fn scenario(name: &str, test: impl AsyncFnOnce(&Namespace) -> Result<()>) -> Result<()> {
    let _shared = CLUSTER.acquire().await?;
    in_namespace(name, test, async || Ok(())).await
}

/// Runs a test with the cluster to itself, and puts the nodes and the operator back as they were.
async fn alone(
    name: &str,
    test: impl AsyncFnOnce(&Namespace, &Operator) -> Result<()>,
) -> Result<()> {
    // Behind all the others in the queue, so that the cluster has to drain only once.
    sleep(Duration::from_secs(2)).await;
    let _exclusive = CLUSTER.acquire_many(AT_ONCE).await?;
    let operator = Operator::installed().await?;
    let put_back = async || {
        lab("mend").await?;
        operator.0.kubectl("uncordon node-1 node-2 node-3").await?;
        operator.start().await?;
        operator.leader().await.map(drop)
    };
    in_namespace(name, async |namespace| test(namespace, &operator).await, put_back).await
}

async fn in_namespace(
    name: &str,
    test: impl AsyncFnOnce(&Namespace) -> Result<()>,
    put_back: impl AsyncFnOnce() -> Result<()>,
) -> Result<()> {
    static ANNOUNCED: Once = Once::new();
    let server = server_in_use()?;
    ensure!(
        runs_real_server()? == cfg!(real_server),
        "DRAGONFLY_BIN must be as it was for the lab"
    );
    let velero = if runs_real_velero()? { "real" } else { "replayed" };
    let go_operator = if upstream::program().is_some() { "real" } else { "replayed" };
    ANNOUNCED.call_once(|| announce(format!("end-to-end suite: the server is {server}, Velero is {velero}, and the Go operator is {go_operator}")));
    let (began, namespace) = (Instant::now(), Namespace::create(name).await?);
    let outcome = AssertUnwindSafe(test(&namespace)).catch_unwind().await;
    if !matches!(outcome, Ok(Ok(()))) {
        namespace.explain().await;
    }
    let cleaned = put_back().await.and(namespace.remove().await);
    // The runner's own times include the wait for a turn.
    announce(format!("{} took {:.0?}", namespace.name, began.elapsed()));
    // And it tells of an error only when all have ended.
    if let Ok(Err(error)) = &outcome {
        announce(format!("{} failed: {error:#}", namespace.name));
    }
    outcome.unwrap_or_else(|panic| resume_unwind(panic)).and(cleaned)
}
