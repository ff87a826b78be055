//! Replicas that keep their data through a handover, and replicas that differ thread by thread.

use anyhow::{Context, Result, ensure};
use dragonfly_suite::cluster::run;
use dragonfly_suite::eventually;
use dragonfly_suite::instance::Instance;
use serde_json::json;

use crate::scenario;

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn a_sibling_keeps_its_data_and_misses_no_write_while_keys_expire() -> Result<()> {
    scenario("partial", async |namespace| {
        // The backlog that a small memory limit gives.
        let args = ["--proactor_threads=2", "--maxmemory=512mb", "--shard_repl_backlog_len=32"];
        let cache = Instance::with_keys(namespace, json!({"replicas": 3, "args": args})).await?;
        let load = cache.load().await?;
        let hand_over = async {
            let mut partial = 0;
            for turn in 0..4 {
                let old = cache.whole().await?;
                cache.request("switchover", &format!("best@{turn}")).await?;
                cache.await_successor(&old).await?;
                cache.whole().await?;
                let sibling = cache.replicas().await?.into_iter().find(|pod| *pod != old);
                let admin = cache.admin(&sibling.context("there is none")?).await?;
                partial += admin.info("replication").await?["psync_successes"].parse::<u32>()?;
            }
            // On a busy machine one may lag, and rightly sync in full.
            ensure!(partial > 0, "every sync was a full one");
            cache.check_lossless(load).await.map(drop)
        };
        tokio::select! { outcome = hand_over => outcome, () = cache.expire_keys() => unreachable!() }
    })
    .await
}

#[tokio::test]
async fn a_copy_that_was_left_unproven_is_synced_in_full() -> Result<()> {
    scenario("unproven", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        let admin = cache.admin(&cache.replicas().await?[0]).await?;
        let before = cache.await_event("Replicating").await?;
        // As an operator leaves it that dies after the REPLICAOF. The user's priority was 7.
        admin.run("CONFIG SET replica_priority -8").await?;
        eventually("it has been synced again", async || {
            ensure!(cache.events("Replicating").await? == [&*before, &*before]);
            ensure!(admin.setting("replica_priority").await? == "7");
            Ok(())
        })
        .await?;
        cache.whole().await?;
        cache.await_keys(0..100).await
    })
    .await
}

/// Drops what the master sends on the link of one of its threads.
async fn block_thread(cache: &Instance, replica: &str, thread: usize) -> Result<()> {
    let list: String = cache.admin(&cache.master().await?).await?.ask("CLIENT LIST").await?;
    let from = format!(" addr={}:", cache.ip(replica).await?);
    let is_it =
        |line: &&str| line.contains("name=repl_flow") && line.contains(&format!(" tid={thread} "));
    let port =
        list.lines().filter(is_it).find_map(|line| line.split_once(&from)?.1.split(' ').next());
    let process = cache.namespace.process(replica, "pause").await?;
    let line = format!(
        "--net --target {process} iptables -A INPUT -p tcp --dport {} -j DROP",
        port.with_context(|| list.clone())?
    );
    run("nsenter", &line.split(' ').collect::<Vec<_>>(), "").await.map(drop)
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn what_wait_confirmed_on_every_replica_survives_and_the_rest_is_reported() -> Result<()> {
    scenario("threads", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 3})).await?;
        let (old, replicas, client) =
            (cache.master().await?, cache.replicas().await?, cache.connect().await?);
        client.write_keys(100..200).await?;
        assert_eq!(client.ask::<u32>("WAIT 2 20000").await?, 2);
        for (thread, replica) in replicas.iter().enumerate() {
            block_thread(&cache, replica, thread).await?;
        }
        client.write_keys(200..300).await?;
        for replica in &replicas {
            eventually("it has one thread's share", async || {
                let keys: u32 = cache.admin(replica).await?.ask("DBSIZE").await?;
                ensure!((201..300).contains(&keys), "it has {keys}");
                Ok(())
            })
            .await?;
        }
        cache.signal(&old, "KILL").await?;
        let new = cache.await_successor(&old).await?;
        let other = replicas.iter().find(|pod| **pod != new).context("there is none")?;
        assert!(cache.await_event("WritesMissed").await?.contains(&format!("that {other} has")));
        cache.await_keys(0..200).await
    })
    .await
}
