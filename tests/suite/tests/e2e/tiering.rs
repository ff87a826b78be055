//! Values that the server has moved to its tiering volume.

use anyhow::{Result, ensure};
use dragonfly_suite::instance::{Instance, claim};
use serde_json::json;

use crate::scenario;

const KEYS: u64 = 2000;
const BYTES: usize = 8000;

async fn await_offloaded(cache: &Instance) -> Result<()> {
    cache
        .on_every_pod("the values are on the volume, and can be read", async |pod| {
            let admin = cache.admin(pod).await?;
            let entries: u64 = admin.info("tiered").await?["tiered_entries"].parse()?;
            ensure!(entries > KEYS / 2, "{entries} are");
            ensure!(admin.ask::<u64>("DBSIZE").await? == KEYS + 100);
            ensure!(admin.ask::<Vec<u8>>("GET large:7").await?.len() == BYTES);
            Ok(())
        })
        .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn they_outlast_a_crash_and_a_rollout() -> Result<()> {
    scenario("tiering", async |namespace| {
        let args = ["--proactor_threads=2", "--maxmemory=512mb", "--tiered_offload_threshold=1"];
        let spec =
            json!({"replicas": 2, "args": args, "tiering": {"persistentVolumeClaimSpec": claim()}});
        let cache = Instance::with_keys(namespace, spec).await?;
        cache.connect().await?.run(&format!("DEBUG POPULATE {KEYS} large {BYTES} RAND")).await?;
        await_offloaded(&cache).await?;
        cache.survive_a_crash(0..100).await?;
        await_offloaded(&cache).await?;
        let pods = cache.uids().await?;
        cache.request("restart", "1").await?;
        cache.await_replaced(&pods).await?;
        await_offloaded(&cache).await
    })
    .await
}
