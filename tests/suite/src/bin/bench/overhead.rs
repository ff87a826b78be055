//! What the probes and scripts cost a pod.

use std::time::Duration;

use anyhow::Result;
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::instance::{Instance, claim};
use serde_json::json;
use tokio::time::sleep;

use crate::process::Process;
use crate::report::median_and_worst;

/// Each probe runs a whole number of times in it.
const PERIOD: Duration = Duration::from_secs(60);

/// All that runs under the pod's shim but the server. The shim starts runc for each probe.
fn spent(server: Process) -> Result<f64> {
    let mut shim = server;
    while !shim.name()?.starts_with("containerd-shim") {
        shim = shim.parent()?;
    }
    Ok(shim.family_cpu_seconds()? - server.family_cpu_seconds()?)
}

pub async fn table() -> Result<String> {
    let namespace = Namespace::create("bench").await?;
    let mut all = Vec::new();
    for (name, snapshot) in
        [("plain", json!(null)), ("snapshots", json!({"persistentVolumeClaimSpec": claim()}))]
    {
        let args = ["--proactor_threads=1", "--maxmemory=300mb"];
        let instance = Instance::create(
            &namespace,
            name,
            json!({"replicas": 3, "args": args, "snapshot": snapshot}),
        )
        .await?;
        instance.whole().await?;
        let mut servers = Vec::new();
        for pod in instance.uids().await?.keys() {
            servers.push(Process(instance.process(pod).await?.parse()?));
        }
        all.push((name, servers));
    }
    let read = || -> Result<Vec<Vec<f64>>> {
        all.iter().map(|(_, servers)| servers.iter().copied().map(spent).collect()).collect()
    };
    sleep(PERIOD / 10).await;
    let before = read()?;
    sleep(PERIOD).await;
    let mut table = String::from(
        "| Probes and scripts, 3 pods | Of a core for each pod, median | Worst |\n|---|--:|--:|\n",
    );
    for (((name, _), before), after) in all.iter().zip(before).zip(read()?) {
        let share = |(before, after): (f64, f64)| 100.0 * (after - before) / PERIOD.as_secs_f64();
        let (median, worst) = median_and_worst(before.into_iter().zip(after).map(share).collect());
        table += &format!("| {name} | {median:.2}% | {worst:.2}% |\n");
    }
    namespace.remove().await.map(|()| table)
}
