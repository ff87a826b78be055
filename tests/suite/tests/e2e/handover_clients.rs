//! What clients see of a handover, and what is left when one is cut short.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::text;
use dragonfly_suite::eventually;
use dragonfly_suite::instance::{Instance, signal};
use dragonfly_suite::load::{Load, PATIENT, Target};
use dragonfly_suite::server::Connection;
use serde_json::json;
use tokio::time::sleep;

use crate::{alone, scenario};

/// Asks for a switchover, and gives the successor once the Service leads to it.
async fn begin(cache: &Instance) -> Result<String> {
    let successor = cache.replicas().await?.remove(0);
    cache.request("switchover", &successor).await?;
    eventually("the Service has moved", async || {
        ensure!(cache.endpoints().await? == [successor.as_str()]);
        Ok(successor.clone())
    })
    .await
}

#[tokio::test]
async fn neither_a_lasting_connection_nor_a_new_one_gets_an_error_reply() -> Result<()> {
    scenario("no-errors", async |namespace| {
        // The tests share two cores, and kube-proxy is slow on them.
        let spec = json!({"replicas": 2, "failover": {"handoverDelay": "3s"}});
        let cache = Instance::with_keys(namespace, spec).await?;
        let anew = Load::start(Target::Anew(cache.cluster_ip().await?), PATIENT).await?;
        let (first, lasting) = (cache.master().await?, cache.load().await?);
        cache.request("switchover", "best").await?;
        let second = cache.await_successor(&first).await?;
        cache.whole().await?;
        namespace.kubectl(&format!("delete pod {second}")).await?;
        let (lasting, anew) =
            (cache.check_lossless(lasting).await?, cache.check_lossless(anew).await?);
        assert_eq!((lasting.error_replies, anew.error_replies), (0, 0));
        assert_eq!(cache.events("Handover").await?.len(), 2);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_client_that_ends_every_pause_loses_no_write_and_no_replica_misses_one() -> Result<()> {
    scenario("unpaused", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 3})).await?;
        let mut admins = Vec::new();
        for pod in cache.uids().await?.keys() {
            admins.push(Connection::open(&cache.ip(pod).await?, 9999).await?);
        }
        let unpause = async {
            loop {
                for admin in &admins {
                    admin.run("CLIENT UNPAUSE").await.ok();
                }
                sleep(Duration::from_millis(2)).await;
            }
        };
        let (old, load) = (cache.master().await?, cache.load().await?);
        cache.request("switchover", "best").await?;
        tokio::select! {
            successor = cache.await_successor(&old) => drop(successor?),
            () = cache.expire_keys() => {}
            () = unpause => {}
        }
        cache.check_lossless(load).await.map(drop)
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn the_service_goes_back_if_the_successor_hangs_before_its_promotion() -> Result<()> {
    scenario("hung-successor", async |namespace| {
        let spec = json!({"replicas": 2, "failover": {"handoverDelay": "5s"}});
        let cache = Instance::with_keys(namespace, spec).await?;
        let process = cache.process(&cache.replicas().await?[0]).await?;
        let (old, load) = (cache.master().await?, cache.load().await?);
        begin(&cache).await?;
        signal(&process, "STOP").await?;
        cache.await_event("ChangeCalledOff").await?;
        eventually("the Service leads to the master", async || {
            ensure!(cache.endpoints().await? == [old.as_str()]);
            Ok(())
        })
        .await?;
        assert_eq!(load.tally().failed, 0);
        signal(&process, "CONT").await?;
        cache.check_lossless(load).await.map(drop)
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn an_operator_that_dies_halfway_leaves_the_old_master_the_only_writer() -> Result<()> {
    alone("halfway", async |namespace, operator| {
        let spec = json!({"replicas": 2, "failover": {"handoverDelay": "5s"}});
        let cache = Instance::with_keys(namespace, spec).await?;
        let leader = text(&operator.leader().await?["metadata"]["name"]);
        let process = operator.0.process(&leader, "manager").await?;
        let anew = Load::start(Target::Anew(cache.cluster_ip().await?), PATIENT).await?;
        let (old, lasting) = (cache.master().await?, cache.load().await?);
        let successor = begin(&cache).await?;
        signal(&process, "KILL").await?;
        lasting.await_writes(100).await?;
        assert_eq!(cache.admin(&successor).await?.info("replication").await?["role"], "slave");
        cache.await_event("ChangeCalledOff").await?;
        cache.await_successor(&old).await?;
        cache.check_lossless(lasting).await?;
        cache.check_lossless(anew).await.map(drop)
    })
    .await
}
