//! A master whose writes stop while it answers PING.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::eventually;
use dragonfly_suite::instance::{Instance, signal};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::scenario;

async fn await_timeout(instance: &Instance, millis: &str) -> Result<()> {
    let check = async |pod: &str| {
        ensure!(instance.admin(pod).await?.setting("replication_timeout").await? == millis);
        Ok(())
    };
    instance.on_every_pod("the replication timeout is set", check).await
}

#[tokio::test]
async fn the_replication_timeout_is_short_unless_the_user_sets_it() -> Result<()> {
    scenario("timeout", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        await_timeout(&cache, "2000").await?;
        cache.edit(json!({"config": {"replication_timeout": 9000}})).await?;
        await_timeout(&cache, "9000").await?;
        cache.survive_a_crash(0..100).await?;
        await_timeout(&cache, "9000").await
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn a_frozen_replica_is_dropped_and_a_slow_full_sync_still_ends() -> Result<()> {
    scenario("frozen", async |namespace| {
        // On a busy machine the writes take so long that the replica would be replaced as hung.
        let spec = json!({"replicas": 2, "failover": {"hungTimeout": "2m"}});
        let cache = Instance::with_keys(namespace, spec).await?;
        let (replica, client) = (cache.replicas().await?.remove(0), cache.connect().await?);
        let (before, process) = (cache.uids().await?, cache.process(&replica).await?);
        signal(&process, "STOP").await?;
        for number in 0..20_000 {
            let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(100).collect();
            client.call::<()>(&["SET", &number.to_string(), &noise.repeat(100)]).await?;
        }
        client.write_keys(100..101).await?;

        // It now needs a full sync, and never runs for long before it stops for longer than the timeout.
        let throttle = async {
            loop {
                signal(&process, "CONT").await?;
                sleep(Duration::from_millis(250)).await;
                signal(&process, "STOP").await?;
                sleep(Duration::from_secs(3)).await;
            }
        };
        let master = cache.admin(&cache.master().await?).await?;
        let synced = async {
            while !master.info("replication").await?.get("slave0").is_some_and(|link| link.contains("online")) {
                sleep(Duration::from_millis(200)).await;
            }
            anyhow::Ok(())
        };
        tokio::select! { outcome = throttle => return outcome, outcome = timeout(Duration::from_secs(180), synced) => outcome?? }
        signal(&process, "CONT").await?;
        cache.whole().await?;
        cache.await_keys(0..101).await?;
        await_timeout(&cache, "2000").await?;
        cache.check_unharmed(&before).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn a_master_with_one_stuck_thread_is_replaced() -> Result<()> {
    scenario("stuck", async |namespace| {
        let args = ["--proactor_threads=4", "--maxmemory=1024mb"];
        let spec = json!({"replicas": 2, "args": args, "failover": {"hungTimeout": "3s"}});
        let cache = Instance::with_keys(namespace, spec).await?;
        let (old, client) = (cache.master().await?, cache.connect().await?);
        let _stuck =
            tokio::spawn(
                async move { client.call::<()>(&["EVAL", "while true do end", "0"]).await },
            );
        cache.await_successor(&old).await?;
        eventually("writes resume", async || cache.connect().await?.write_keys(100..116).await)
            .await?;
        cache.whole().await?;
        cache.await_keys(0..116).await
    })
    .await
}
