//! Sharded clusters, on the real server.

mod failover;
mod map;
mod migration;
mod resharding;

use anyhow::Result;
use dragonfly_suite::cluster::runs_real_server;

/// As many as the target names, whatever `RUNS` is.
const RESHARDINGS: usize = 20;

pub async fn print(is_wanted: impl Fn(&str) -> bool, count: usize) -> Result<()> {
    let parts = ["failover", "1 GB", "64", "resharding"];
    for part in parts.into_iter().filter(|part| is_wanted(&format!("Shards, {part}"))) {
        let table = match part {
            _ if !runs_real_server()? => {
                "SKIPPED shards: they need the real server (DRAGONFLY_BIN)".into()
            }
            "failover" => failover::table(count).await?,
            "1 GB" => migration::table().await?,
            "64" => map::table(count).await?,
            _ => resharding::table(RESHARDINGS).await?,
        };
        println!("\n{table}");
    }
    Ok(())
}
