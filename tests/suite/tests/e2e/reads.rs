//! The read Service while replicas sync, and snapshots that spare the master.

use anyhow::{Result, ensure};
use dragonfly_suite::eventually;
use dragonfly_suite::faults::Firewall;
use dragonfly_suite::instance::{Instance, claim};
use serde_json::json;

use crate::scenario;

#[tokio::test]
async fn the_master_reads_and_saves_only_while_no_replica_is_in_sync() -> Result<()> {
    scenario("fallback", async |namespace| {
        let snapshot = json!({"persistentVolumeClaimSpec": claim(), "cron": "0 4 1 1 *", "enableOnReplicasOnly": true});
        let cache = Instance::with_keys(namespace, json!({"replicas": 2, "readService": {}, "snapshot": snapshot})).await?;
        let (first, second) = (cache.master().await?, cache.replicas().await?.remove(0));
        let saves = async |pod| anyhow::Ok(!cache.admin(pod).await?.setting("snapshot_cron").await?.is_empty());
        let await_roles = async |reader: &String, master| {
            eventually(&format!("{reader} reads and saves"), async || {
                ensure!(namespace.endpoints("cache-read").await? == [reader.as_str()]);
                ensure!(!cache.admin(reader).await?.setting("snapshot_cron").await?.is_empty());
                ensure!(saves(master).await? == (reader == master));
                Ok(())
            })
            .await
        };
        await_roles(&second, &first).await?;
        let firewall = Firewall::hold_links(&cache, &first).await?;
        // Not a crash, after which the pod may be deleted, and its firewall with it.
        cache.request("switchover", "best@1").await?;
        cache.await_successor(&first).await?;
        await_roles(&second, &second).await?;
        firewall.lower().await?;
        cache.whole().await?;
        await_roles(&first, &second).await
    })
    .await
}
