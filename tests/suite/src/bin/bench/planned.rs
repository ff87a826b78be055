//! Handovers of every kind, and cold starts, with a growing amount of data.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::eventually;
use dragonfly_suite::instance::{Instance, claim};
use dragonfly_suite::load::{Load, Target};
use futures::future::try_join_all;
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
    spec["args"] = json!(["--proactor_threads=2", "--maxmemory=2gb", "--dbfilename=dump"]);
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

#[derive(Default)]
struct Row {
    gaps: Vec<f64>,
    waits: Vec<f64>,
    errors: u64,
    writes: usize,
    lost: usize,
}

fn titled(head: &str, rows: String) -> String {
    if rows.is_empty() { rows } else { format!("\n{head}\n{rows}") }
}

/// `count` handovers with each amount of data, and with none the 100 that the target names.
pub async fn handovers(amounts: &[Amount], count: usize) -> Result<String> {
    let head = "| Handover | Data | Runs | Without writes, median | Worst | A new connection waits, median | Error replies | Writes | Lost, on any pod |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|";
    let (mut table, mut siblings) = (String::new(), String::new());
    for &(data, values) in amounts {
        let turns = if values == 0 { 100 } else { count };
        let namespace = Namespace::create("bench").await?;
        let instance = filled(&namespace, "cache", values, json!({})).await?;
        let mut rows = BTreeMap::<_, Row>::new();
        let mut syncs = Vec::new();
        for (turn, kind) in KINDS.into_iter().cycle().take(turns).enumerate() {
            if kind == "Scale-down" {
                instance.request("switchover", &format!("cache-2@{turn}")).await?;
                namespace
                    .await_value("Dragonfly", "cache", "/status/master", json!("cache-2"))
                    .await?;
                instance.whole_within(LONGEST_SYNC).await?;
            }
            let load = Load::start(Target::Address(instance.cluster_ip().await?), PATIENCE).await?;
            let anew = Load::start(Target::Anew(instance.cluster_ip().await?), PATIENCE).await?;
            let measured = async {
                sleep(CALM).await;
                let timed = async {
                    if kind == "Switchover" {
                        syncs.push(sibling_sync(&instance).await?);
                    }
                    Ok(())
                };
                tokio::try_join!(timed, hand_over(&instance, kind, turn))?;
                instance.whole_within(LONGEST_SYNC).await
            };
            tokio::select! { whole = measured => drop(whole?), () = instance.expire_keys() => {} }
            let (mut tally, anew) = (load.finish().await?, anew.finish().await?);
            tally.acknowledged.extend(anew.acknowledged);
            let mut lost = 0;
            let last = [fastrand::u64(..1 << 32)];
            instance.connect().await?.write_keys(last[0]..last[0] + 1).await?;
            for pod in instance.uids().await?.keys() {
                // A replica that has the last write has all that it will ever get.
                let last = last.into_iter();
                eventually("the last write arrives", async || {
                    instance.admin(pod).await?.check_keys(last.clone()).await
                })
                .await?;
                lost += instance.admin(pod).await?.missing(&tally.acknowledged).await?;
            }
            let row = rows.entry(kind).or_default();
            row.gaps.push(tally.longest_gap.as_secs_f64());
            row.waits.push(anew.longest_gap.as_secs_f64());
            row.errors += tally.error_replies + anew.error_replies;
            (row.writes, row.lost) = (row.writes + tally.acknowledged.len(), row.lost + lost);
            instance.edit(json!({"replicas": 3})).await?;
            instance.whole_within(LONGEST_SYNC).await?;
        }
        for (kind, Row { gaps, waits, errors, writes, lost }) in rows {
            let (wait, _) = median_and_worst(waits);
            let (runs, (median, worst)) = (gaps.len(), median_and_worst(gaps));
            let row = format!(
                "| {kind} | {data} | {runs} | {median:.3} s | {worst:.3} s | {wait:.2} s | {errors} | {writes} | {lost} |\n"
            );
            eprint!("{row}");
            table += &row;
        }
        let (runs, (median, worst)) = (syncs.len(), median_and_worst(syncs));
        siblings += &format!("| {data} | {runs} | {median:.3} s | {worst:.3} s |\n");
        namespace.kubectl("delete dragonfly cache --cascade=foreground").await?;
        namespace.remove().await?;
    }
    let second = "| Switchover, data | Runs | From the promotion until the other replica is in sync, median | Worst |\n|---|--:|--:|--:|";
    Ok(titled(head, table) + &titled(second, siblings))
}

/// The seconds from the next promotion until the third pod has the successor's data.
async fn sibling_sync(instance: &Instance) -> Result<f64> {
    let mut admins = Vec::new();
    for pod in instance.replicas().await? {
        admins.push(instance.admin(&pod).await?);
    }
    let (began, mut promoted) = (Instant::now(), None);
    loop {
        let mut all = [admins[0].info("replication").await?, admins[1].info("replication").await?];
        all.sort_by_key(|info| info["role"] != "master");
        let [new, other] = all;
        if new["role"] == "master" {
            let promoted = *promoted.get_or_insert_with(Instant::now);
            if other["master_replid"] == new["master_replid"]
                && other.contains_key("slave_repl_offset")
            {
                return Ok(promoted.elapsed().as_secs_f64());
            }
        }
        ensure!(began.elapsed() < LONGEST_SYNC, "the replicas do not come into sync");
        sleep(Duration::from_millis(10)).await;
    }
}

/// A rollout of an instance with a million values of 100 bytes, under clients of its read Service.
pub async fn reads(count: usize) -> Result<String> {
    let head = "| Rollout, 1,000,000 keys | Runs | Longest gap in reads, median | Worst | Error replies |\n|---|--:|--:|--:|--:|";
    let mut table = String::new();
    for replicas in [2, 3] {
        let namespace = Namespace::create("bench").await?;
        let spec = json!({"replicas": replicas, "readService": {}, "args": ["--proactor_threads=2", "--maxmemory=1gb"]});
        let instance = Instance::create(&namespace, "cache", spec).await?;
        let master = instance.admin(&instance.whole().await?).await?;
        for batch in 0..50 {
            master.run(&format!("DEBUG POPULATE 20000 fill{batch} 100 RAND")).await?;
        }
        let service = namespace.cluster_ip("cache-read").await?;
        let (mut gaps, mut errors) = (Vec::new(), 0);
        for turn in 0..count {
            // Several, so that each replica has one.
            let start = || Load::start(Target::Reads(service.clone()), PATIENCE);
            let (readers, pods) =
                (try_join_all([(); 4].map(|()| start())).await?, instance.uids().await?);
            instance.request("restart", &turn.to_string()).await?;
            instance.await_replaced(&pods).await?;
            let tallies = try_join_all(readers.into_iter().map(Load::finish)).await?;
            gaps.extend(tallies.iter().map(|it| it.longest_gap).max().map(|gap| gap.as_secs_f64()));
            errors += tallies.iter().map(|tally| tally.error_replies).sum::<u64>();
        }
        let (median, worst) = median_and_worst(gaps);
        table +=
            &format!("| {replicas} pods | {count} | {median:.2} s | {worst:.2} s | {errors} |\n");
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
