//! Moving 1 GB: between two bare servers, and between two shards.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_api::MigrationPhase;
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::instance::claim;
use dragonfly_suite::server::Connection;
use dragonfly_suite::sharded::Sharded;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

const VALUES: u64 = 1_000_000;
const ARGS: [&str; 3] = ["--proactor_threads=2", "--maxmemory=2gb", "--dbfilename=dump"];
const LONGEST: Duration = Duration::from_secs(600);

/// The upper half of the slots gets values of 1,000 random bytes.
async fn fill(master: &Connection) -> Result<()> {
    for batch in 0..VALUES / 20_000 {
        master.run(&format!("DEBUG POPULATE 20000 fill{batch} 1000 RAND SLOTS 8192 16383")).await?;
    }
    Ok(())
}

/// The seconds until `is_done`, after which the target must have every key.
async fn time(target: &Connection, mut is_done: impl AsyncFnMut() -> Result<bool>) -> Result<f64> {
    let began = Instant::now();
    let wait = async {
        while !is_done().await? {
            sleep(Duration::from_millis(50)).await;
        }
        anyhow::Ok(began.elapsed().as_secs_f64())
    };
    let seconds = timeout(LONGEST, wait).await??;
    let keys: u64 = target.ask("DBSIZE").await?;
    ensure!(keys == VALUES, "the target has {keys} keys");
    Ok(seconds)
}

async fn bare(namespace: &Namespace) -> Result<f64> {
    let start = async |id, node| {
        let flags = format!(
            "dragonfly --logtostderr --version_check=false --cluster_mode=yes --cluster_node_id={id} --admin_port=9999 --journal_omit_redundant_writes=false"
        );
        let ip = namespace.bare_server(id, node, &format!("{flags} {}", ARGS.join(" "))).await?;
        anyhow::Ok((Connection::open(&ip, 9999).await?, ip))
    };
    let ((source, from), (target, to)) = (start("a", "1").await?, start("b", "2").await?);
    let configure = async |migrations| {
        let config = json!([
            {"slot_ranges": [{"start": 0, "end": 16_383}], "master": {"id": "a", "ip": from, "port": 6379}, "replicas": [], "migrations": migrations},
            {"slot_ranges": [], "master": {"id": "b", "ip": to, "port": 6379}, "replicas": []},
        ]);
        let words = ["DFLYCLUSTER", "CONFIG", &config.to_string()];
        target.call::<()>(&words).await?;
        source.call::<()>(&words).await
    };
    configure(json!([])).await?;
    fill(&source).await?;
    configure(json!([{"node_id": "b", "ip": to, "port": 9999, "slot_ranges": [{"start": 8192, "end": 16_383}]}])).await?;
    time(&target, async || {
        let jobs: Vec<Vec<redis::Value>> = source.ask("DFLYCLUSTER SLOT-MIGRATION-STATUS").await?;
        Ok(format!("{jobs:?}").contains("FINISHED"))
    })
    .await
}

/// From the record of the migration until that of its outcome.
async fn sharded(namespace: &Namespace, mut template: serde_json::Value) -> Result<f64> {
    template["args"] = json!(ARGS);
    let big = Sharded::create(namespace, "big", json!({"shards": 1, "template": template})).await?;
    big.whole().await?;
    let master = async |at| big.shard(at).admin(&big.shard(at).whole_within(LONGEST).await?).await;
    big.edit(json!({"shards": 2, "pauseResharding": true})).await?;
    fill(&master(0).await?).await?;
    let target = master(1).await?;
    big.edit(json!({"pauseResharding": false})).await?;
    big.await_phase(MigrationPhase::Copying).await?;
    time(&target, async || Ok(big.map().await?.slots.len() == 2)).await
}

pub async fn table() -> Result<String> {
    let mut table = String::from("| Moving 1 GB | Until the slots are the target's |\n|---|--:|\n");
    let volumes = json!({"persistentVolumeClaimSpec": claim()});
    for (name, template) in [
        ("Two bare servers", None),
        ("Shards of one pod", Some(json!({"replicas": 1}))),
        ("With a replica each", Some(json!({"replicas": 2}))),
        ("And with volumes", Some(json!({"replicas": 2, "snapshot": volumes}))),
    ] {
        let namespace = Namespace::create("bench").await?;
        let seconds = match template {
            None => bare(&namespace).await?,
            Some(template) => sharded(&namespace, template).await?,
        };
        eprintln!("{name}: {seconds:.1} s");
        table += &format!("| {name} | {seconds:.1} s |\n");
        namespace.kubectl(&format!("delete namespace {}", namespace.name)).await?;
    }
    Ok(table)
}
