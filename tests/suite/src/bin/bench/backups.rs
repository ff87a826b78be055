//! Backups and restores, beside the same work done by hand.

use std::time::Duration;

use anyhow::Result;
use dragonfly_suite::backups::{add_keys, storage, with_volumes};
use dragonfly_suite::cluster::{Namespace, run};
use dragonfly_suite::instance::Instance;
use dragonfly_suite::{eventually, s3};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::planned::AMOUNTS;
use crate::process::Process;
use crate::report::median_and_worst;

const FILES: [&str; 3] = ["summary", "0000", "0001"];
const COLUMNS: [&str; 9] = [
    "Backup, s",
    "Bare save and copy, s",
    "Longest write during it, ms",
    "Without, ms",
    "Bootstrap, s",
    "Bare copy and load, s",
    "An empty instance's start, s",
    "Upload's memory, MiB",
    "Download's memory, MiB",
];

fn spec(mut fields: Value) -> Value {
    fields["args"] = json!(["--proactor_threads=2", "--maxmemory=2gb", "--dbfilename=dump"]);
    with_volumes(fields)
}

async fn seconds<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let began = Instant::now();
    work.await.map(|_| began.elapsed().as_secs_f64())
}

/// Also gives the highest resident memory of any Job's process meanwhile.
async fn watching_memory(work: impl Future<Output = Result<f64>>) -> Result<(f64, f64)> {
    let mut peak = 0.0;
    let watch = async {
        loop {
            let jobs =
                Process::all()?.filter(|it| it.name().is_ok_and(|name| name == "dragonfly-backu"));
            peak = jobs.filter_map(|job| job.mebibytes("VmHWM").ok()).fold(peak, f64::max);
            sleep(Duration::from_millis(200)).await;
        }
    };
    let took: Result<f64> = tokio::select! { took = work => took, failed = watch => failed };
    Ok((took?, peak))
}

/// With curl, all at once, between a pod's volume and the bucket.
async fn copy(namespace: &Namespace, pod: &str, flag: &str) -> Result<()> {
    let volume = namespace.volume(&format!("df-{pod}")).await?.display().to_string();
    let one = async |file: &str| {
        let local = format!("{volume}/bare-{file}.dfs");
        s3::request(&[flag, &local], &format!("/{}/bare-{file}.dfs", namespace.name)).await?;
        run("chmod", &["a+r", &local], "").await
    };
    try_join_all(FILES.map(one)).await.map(drop)
}

async fn serving(namespace: &Namespace, name: &str, fields: Value) -> Result<Instance> {
    let instance = Instance::named(namespace, name);
    namespace.create_now(&dragonfly_suite::instance::manifest(name, spec(fields))).await?;
    eventually("it serves", async || instance.connect().await?.run("SET a 1").await).await?;
    Ok(instance)
}

async fn remove(instance: &Instance) -> Result<()> {
    instance.admin(&instance.master().await?).await?.run("FLUSHALL").await?;
    instance
        .namespace
        .kubectl(&format!("delete dragonfly {} --cascade=foreground", instance.name))
        .await
        .map(drop)
}

async fn measure(cache: &Instance, turn: usize) -> Result<[f64; COLUMNS.len()]> {
    let (namespace, replica) = (&cache.namespace, cache.replicas().await?.remove(0));
    let longest = async |load: dragonfly_suite::load::Load| {
        anyhow::Ok(load.finish().await?.longest_gap.as_secs_f64() * 1000.0)
    };
    let load = cache.load().await?;
    let (backup, upload) =
        watching_memory(seconds(async { cache.back_up().await?.completes().await })).await?;
    let during = longest(load).await?;
    cache.await_clean().await?;
    let load = cache.load().await?;
    sleep(Duration::from_secs_f64(backup)).await;
    let without = longest(load).await?;
    let load = cache.load().await?;
    let bare_backup = seconds(async {
        cache.admin(&replica).await?.run("SAVE DF bare").await?;
        copy(namespace, &replica, "-T").await
    })
    .await?;
    drop(load);

    let (clone, empty) = (format!("clone{turn}"), format!("empty{turn}"));
    let bootstrap = json!({"bootstrap": {"backup": {"storage": storage(&namespace.name)}}});
    let (restore, download) =
        watching_memory(seconds(serving(namespace, &clone, bootstrap))).await?;
    remove(&Instance::named(namespace, &clone)).await?;
    let start = seconds(serving(namespace, &empty, json!({}))).await?;
    let (empty, pod) = (Instance::named(namespace, &empty), format!("{empty}-0"));
    let bare_restore = seconds(async {
        copy(namespace, &pod, "-o").await?;
        empty.admin(&pod).await?.run("DFLY LOAD /dragonfly/snapshots/bare-summary.dfs").await
    })
    .await?;
    remove(&empty).await?;
    Ok([backup, bare_backup, during, without, restore, bare_restore, start, upload, download])
}

pub async fn table(count: usize) -> Result<String> {
    let mut table = format!(
        "| Data | Runs | {} |\n|---|{}\n",
        COLUMNS.join(" | "),
        "--:|".repeat(COLUMNS.len() + 1)
    );
    for (data, values) in AMOUNTS.into_iter().filter(|(_, values)| *values > 0) {
        let namespace = Namespace::create("bench").await?;
        add_keys(&namespace).await?;
        let backup = json!({"storage": storage(&namespace.name), "retention": {"count": 1}});
        let cache = Instance::create(&namespace, "cache", spec(json!({"backup": backup}))).await?;
        let master = cache.admin(&cache.whole().await?).await?;
        for batch in 0..values / 20_000 {
            master.run(&format!("DEBUG POPULATE 20000 fill{batch} 1000 RAND")).await?;
        }
        cache.edit(json!({"replicas": 2})).await?;
        cache.whole().await?;
        let mut runs = Vec::new();
        for turn in 0..count {
            runs.push(measure(&cache, turn).await?);
        }
        let median = |column: usize| {
            format!("{:.1}", median_and_worst(runs.iter().map(|run| run[column]).collect()).0)
        };
        table += &format!(
            "| {data} | {count} | {} |\n",
            (0..COLUMNS.len()).map(median).collect::<Vec<_>>().join(" | ")
        );
        remove(&cache).await?;
        namespace.remove().await?;
    }
    Ok(table)
}
