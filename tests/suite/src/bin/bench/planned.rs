//! Handovers of every kind, and cold starts, with a growing amount of data.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::eventually;
use dragonfly_suite::instance::{Instance, claim};
use dragonfly_suite::load::{Load, Target};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::CALM;
use crate::report::median_and_worst;

/// A name, and the number of values.
pub type Amount = (&'static str, usize);
pub const AMOUNTS: [Amount; 3] = [("none", 0), ("100 MB", 100_000), ("1 GB", 1_000_000)];
/// Long enough for a server that is busy with a full sync.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_SYNC: Duration = Duration::from_secs(600);
/// In the order of their turns. A rollout takes longest, so it has the fewest.
const KINDS: [&str; 10] = [
    "Switchover",
    "Deletion",
    "Switchover",
    "Drain",
    "Switchover",
    "Scale-down",
    "Rollout",
    "Deletion",
    "Drain",
    "Switchover",
];

/// Three pods that hold this many values of 1,000 random bytes.
async fn filled(
    namespace: &Namespace,
    name: &str,
    values: usize,
    mut spec: Value,
) -> Result<Instance> {
    spec["args"] = json!(["--proactor_threads=1", "--maxmemory=2gb", "--dbfilename=dump"]);
    let instance = Instance::create(namespace, name, spec).await?;
    let master = instance.admin(&instance.whole_within(LONGEST_SYNC).await?).await?;
    for batch in 0..values / 20_000 {
        master.run(&format!("DEBUG POPULATE 20000 fill{batch} 1000 RAND")).await?;
    }
    instance.edit(json!({"replicas": 3})).await?;
    instance.whole_within(LONGEST_SYNC).await.map(|_| instance)
}

async fn hand_over(instance: &Instance, kind: &str, turn: usize) -> Result<()> {
    let (namespace, old) = (&instance.namespace, instance.master().await?);
    match kind {
        "Switchover" => instance.request("switchover", &format!("best@{turn}")).await?,
        "Rollout" => instance.request("restart", &turn.to_string()).await?,
        "Scale-down" => instance.edit(json!({"replicas": 2})).await?,
        "Deletion" => drop(namespace.kubectl(&format!("delete pod {old} --wait=false")).await?),
        _ => {
            let node = instance.node(&old).await?;
            namespace
                .kubectl(&format!(
                    "drain node-{node} --pod-selector=app={},role=master",
                    instance.name
                ))
                .await?;
            namespace.kubectl(&format!("uncordon node-{node}")).await?;
        }
    }
    instance.await_successor(&old).await.map(drop)
}

fn titled(head: &str, rows: String) -> String {
    if rows.is_empty() { rows } else { format!("\n{head}\n{rows}") }
}

/// `count` handovers with each amount of data, and ten times as many with none.
pub async fn handovers(amounts: &[Amount], count: usize) -> Result<String> {
    let head = "| Handover | Data | Runs | Without writes, median | Worst | Writes | Lost, on any pod |\n|---|--:|--:|--:|--:|--:|--:|";
    let mut table = String::new();
    for &(data, values) in amounts {
        let turns = if values == 0 { 10 * count } else { count };
        let namespace = Namespace::create("bench").await?;
        let instance = filled(&namespace, "cache", values, json!({})).await?;
        let mut rows = BTreeMap::<_, (Vec<f64>, usize, usize)>::new();
        for (turn, kind) in KINDS.into_iter().cycle().take(turns).enumerate() {
            if kind == "Scale-down" {
                instance.request("switchover", &format!("cache-2@{turn}")).await?;
                namespace
                    .await_value("Dragonfly", "cache", "/status/master", json!("cache-2"))
                    .await?;
                instance.whole_within(LONGEST_SYNC).await?;
            }
            let load = Load::start(Target::Address(instance.cluster_ip().await?), PATIENCE).await?;
            let measured = async {
                sleep(CALM).await;
                hand_over(&instance, kind, turn).await?;
                instance.whole_within(LONGEST_SYNC).await
            };
            tokio::select! { whole = measured => drop(whole?), () = instance.expire_keys() => {} }
            let tally = load.finish().await?;
            let mut lost = 0;
            for pod in instance.uids().await?.keys() {
                // A replica that has the last write has all that it will ever get.
                let last = tally.acknowledged.iter().copied().next_back().into_iter();
                eventually("the last write arrives", async || {
                    instance.admin(pod).await?.check_keys(last.clone()).await
                })
                .await?;
                lost += instance.admin(pod).await?.missing(&tally.acknowledged).await?;
            }
            let row = rows.entry(kind).or_default();
            row.0.push(tally.longest_gap.as_secs_f64());
            (row.1, row.2) = (row.1 + tally.acknowledged.len(), row.2 + lost);
            instance.edit(json!({"replicas": 3})).await?;
            instance.whole_within(LONGEST_SYNC).await?;
        }
        for (kind, (gaps, writes, lost)) in rows {
            let (runs, (median, worst)) = (gaps.len(), median_and_worst(gaps));
            let row = format!(
                "| {kind} | {data} | {runs} | {median:.3} s | {worst:.3} s | {writes} | {lost} |\n"
            );
            eprint!("{row}");
            table += &row;
        }
        namespace.kubectl("delete dragonfly cache --cascade=foreground").await?;
        namespace.remove().await?;
    }
    Ok(titled(head, table))
}

pub async fn cold_starts(amounts: &[Amount], count: usize) -> Result<String> {
    let head = "| Cold start, 3 pods | Runs | From the last load's end to the endpoint, median | Worst |\n|---|--:|--:|--:|";
    let mut table = String::new();
    for &(data, values) in amounts.iter().filter(|(_, values)| *values > 0) {
        let namespace = Namespace::create("bench").await?;
        let instance = filled(
            &namespace,
            "cache",
            values,
            json!({"snapshot": {"persistentVolumeClaimSpec": claim()}}),
        )
        .await?;
        let mut times = Vec::new();
        for _ in 0..count {
            instance.edit(json!({"replicas": 0})).await?;
            namespace.kubectl("wait --for=delete pods --all --timeout=300s").await?;
            instance.edit(json!({"replicas": 3})).await?;
            // A pod that loads again, as a replica, has been through the election.
            let loaded = async |pod| {
                eventually("it has loaded", async || {
                    let admin = instance.admin(pod).await?;
                    ensure!(
                        admin.run("PING").await.is_ok()
                            || admin.info("replication").await?["role"] != "master"
                    );
                    Ok(())
                })
                .await
            };
            let routed = async {
                eventually("there is an endpoint", async || {
                    ensure!(!instance.endpoints().await?.is_empty());
                    Ok(Instant::now())
                })
                .await
            };
            let all_loaded = async {
                tokio::try_join!(loaded("cache-0"), loaded("cache-1"), loaded("cache-2"))
                    .map(|_| Instant::now())
            };
            let (loaded_at, routed_at) = tokio::try_join!(all_loaded, routed)?;
            times.push((routed_at - loaded_at).as_secs_f64());
            ensure!(
                instance
                    .admin(&instance.whole_within(LONGEST_SYNC).await?)
                    .await?
                    .ask::<usize>("DBSIZE")
                    .await?
                    == values,
                "keys are missing"
            );
        }
        let (median, worst) = median_and_worst(times);
        let row = format!("| {data} | {count} | {median:.2} s | {worst:.2} s |\n");
        eprint!("{row}");
        table += &row;
        namespace.remove().await?;
    }
    Ok(titled(head, table))
}
