//! How much memory a full server takes beyond its derived `maxmemory`.

use std::time::Duration;

use anyhow::Result;
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::instance::{Instance, claim};
use serde_json::json;

use crate::process::Process;

/// The memory limit in MiB, the CPU limit, and the values' size.
const CASES: [(u32, u32, usize); 5] =
    [(400, 1, 100), (400, 1, 1000), (400, 1, 1_000_000), (1024, 3, 1000), (2048, 2, 10_000)];
const LONGEST_SYNC: Duration = Duration::from_secs(600);

/// Deletes keys and fills their room, through the Service. Never returns.
async fn churn(instance: &Instance, size: usize) {
    let connected = async || -> Result<()> {
        let (client, mut cursor) = (instance.connect().await?, 0);
        loop {
            let scan = format!("SCAN {cursor} COUNT {}", (200_000 / size).clamp(1, 1000));
            let (next, keys): (u64, Vec<String>) = client.ask(&scan).await?;
            client.run(&format!("DEL none {}", keys.join(" "))).await?;
            client.fill(10, size).await?;
            cursor = next;
        }
    };
    loop {
        connected().await.ok();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub async fn table() -> Result<String> {
    let mut table = String::from(
        "| Limit | Threads | Values | `maxmemory` | Peak | OOM kills |\n|--:|--:|--:|--:|--:|--:|\n",
    );
    for (limit, cpu, size) in CASES {
        let resources = json!({"limits": {"memory": format!("{limit}Mi"), "cpu": cpu}, "requests": {"cpu": "10m"}});
        let spec = json!({"replicas": 2, "args": [], "resources": resources, "snapshot": {"keep": 1, "persistentVolumeClaimSpec": claim()}});
        let cache = Instance::with_keys(&Namespace::create("headroom").await?, spec).await?;
        let master = cache.admin(&cache.master().await?).await?;
        master.fill(limit.try_into()?, size).await?;
        let maxmemory = master.maxmemory().await? >> 20;
        let stress = async {
            master.run("SAVE").await?;
            let old = cache.master().await?;
            cache.request("switchover", "best").await?;
            cache.await_successor(&old).await?;
            cache.whole_within(LONGEST_SYNC).await
        };
        tokio::select! { done = stress => drop(done?), () = churn(&cache, size) => {} }
        let mut peak = 0.0;
        for pod in cache.uids().await?.keys() {
            peak = Process(cache.process(pod).await?.parse()?).mebibytes("VmHWM")?.max(peak);
        }
        let kills = cache.events("OOMKilled").await?.len();
        let row = format!(
            "| {limit} MiB | {cpu} | {size} B | {maxmemory} MiB | {peak:.0} MiB | {kills} |\n"
        );
        eprint!("{row}");
        table += &row;
        cache.namespace.remove().await?;
    }
    Ok(table)
}
