//! Crashes, hangs and handovers, and the faults that must not cause a failover.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::{Namespace, SMALL_SERVER, lab, lab_state};
use dragonfly_suite::faults::Firewall;
use dragonfly_suite::instance::{Instance, signal};
use dragonfly_suite::load::{Load, PATIENT, Target};
use dragonfly_suite::server::Connection;
use dragonfly_suite::{eventually, throughout};
use redis::AsyncCommands;
use serde_json::json;

use crate::partitions::await_arming;
use crate::{alone, scenario};

#[tokio::test]
async fn a_master_that_restarts_empty_with_no_operator_takes_no_write() -> Result<()> {
    alone("restarted", async |namespace, operator| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 3})).await?;
        let (old, replicas) = (cache.master().await?, cache.replicas().await?);
        operator.stop().await?;
        cache.signal(&old, "KILL").await?;
        eventually("it is back, empty", async || {
            ensure!(cache.admin(&old).await?.ask::<u64>("DBSIZE").await? == 0);
            Ok(())
        })
        .await?;
        throughout(Duration::from_secs(3), async || {
            for ip in [cache.cluster_ip().await?, cache.ip(&old).await?] {
                ensure!(
                    async { Connection::open(&ip, 6379).await?.run("SET early 1").await }
                        .await
                        .is_err(),
                    "it took a write"
                );
            }
            cache.admin(&replicas[0]).await?.check_keys(0..100).await
        })
        .await?;
        operator.start().await?;
        assert_ne!(cache.whole().await?, old);
        cache.await_keys(0..100).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_stall_an_operator_restart_and_a_replica_lost_in_an_api_outage_fail_no_write()
-> Result<()> {
    alone("undisturbed", async |namespace, operator| {
        let mut watched = Vec::new();
        for (name, replicas) in [("three", 3), ("lone", 1)] {
            let instance = Instance::create(namespace, name, json!({"replicas": replicas})).await?;
            let process = instance.process(&instance.whole().await?).await?;
            let load = Load::start(Target::Address(instance.cluster_ip().await?), PATIENT).await?;
            watched.push((instance.status().await?.record.unwrap().epoch, process, load, instance));
        }
        let signal_all = async |name| {
            futures::future::try_join_all(
                watched.iter().map(|(_, process, ..)| signal(process, name)),
            )
            .await
        };
        signal_all("STOP").await?;
        tokio::time::sleep(Duration::from_secs(5)).await;
        signal_all("CONT").await?;

        operator.0.kubectl("delete pods --all").await?;
        operator.start().await?;
        operator.leader().await?;

        // Long enough for the operator to step down, and for the self-fence to notice.
        let three = &watched[0].3;
        let replica = three.process(&three.replicas().await?[0]).await?;
        await_arming(three, 2).await?;
        lab("daemon-stop control kube-apiserver").await?;
        let serves = async || watched[0].2.await_writes(1).await;
        throughout(Duration::from_secs(8), serves).await?;
        signal(&replica, "KILL").await?;
        throughout(Duration::from_secs(8), serves).await?;
        lab("mend").await?;

        // It works again, in the same processes.
        Instance::create(namespace, "after", json!({})).await?.whole().await?;
        assert!(
            operator
                .0
                .list("Pod", "")
                .await?
                .iter()
                .all(|pod| pod["status"]["containerStatuses"][0]["restartCount"] == 0)
        );
        for (epoch, _, load, instance) in watched {
            instance.whole().await?;
            assert_eq!(
                (load.finish().await?.failed, instance.status().await?.record.unwrap().epoch),
                (0, epoch)
            );
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_hung_master_is_replaced_after_the_configured_time() -> Result<()> {
    scenario("hung", async |namespace| {
        let cache = Instance::with_keys(
            namespace,
            json!({"replicas": 2, "failover": {"hungTimeout": "1h"}}),
        )
        .await?;
        let old = cache.master().await?;
        cache.signal(&old, "STOP").await?;
        cache.await_reason("Available", "MasterNotAnswering").await?;
        // Past the default.
        throughout(Duration::from_secs(17), async || {
            ensure!(cache.events("Failover").await?.is_empty());
            Ok(())
        })
        .await?;
        cache.edit(json!({"failover": {"hungTimeout": "2s"}})).await?;
        assert_eq!(cache.await_successor(&old).await?, cache.whole().await?);
        assert!(cache.await_event("PodDeleted").await?.contains(&old));
        cache.await_reason("UpToDate", "PodsCurrent").await?;
        cache.await_keys(0..100).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_master_whose_kubelet_is_cut_off_hands_over_and_drops_its_clients() -> Result<()> {
    alone("kubelet", async |namespace, operator| {
        let node = operator.other_node().await?;
        let cache =
            Instance::with_master_on(namespace, "cache", &node, 1, json!({"replicas": 3})).await?;
        let load = Load::start(Target::Address(cache.cluster_ip().await?), PATIENT).await?;
        let idle = cache.connect().await?;
        lab(&format!("daemon-stop node-{node} kubelet")).await?;
        let new = cache.await_successor("cache-0").await?;
        assert!(cache.await_event("Handover").await?.contains("is not Ready"));
        let written = load.finish().await?.acknowledged;
        assert_eq!(cache.admin(&new).await?.missing(&written).await?, 0);
        assert!(idle.run("PING").await.is_err());
        lab("mend").await?;
        assert_eq!(cache.whole().await?, new);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn flapping_readiness_and_labels_never_give_two_endpoints() -> Result<()> {
    scenario("flapping", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 3})).await?;
        let flap = async {
            for ready in ["False", "True"].into_iter().cycle().take(10) {
                let status =
                    json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}})
                        .to_string();
                namespace
                    .kubectl_with(
                        &[
                            "patch",
                            "pod",
                            "cache-0",
                            "cache-1",
                            "cache-2",
                            "--subresource=status",
                            "-p",
                            &status,
                        ],
                        "",
                    )
                    .await?;
                namespace.kubectl("label --overwrite pods --all role=master").await?;
            }
            anyhow::Ok(())
        };
        let watch = async {
            loop {
                ensure!(cache.endpoints().await?.len() <= 1, "two endpoints");
            }
        };
        tokio::select! { outcome = flap => outcome?, outcome = watch => return outcome }
        cache.whole().await?;
        cache.await_keys(0..100).await
    })
    .await
}

#[tokio::test]
async fn a_replica_that_strays_is_healed() -> Result<()> {
    scenario("astray", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        let (master, replica) = (cache.master().await?, cache.replicas().await?.remove(0));
        let admin = cache.admin(&replica).await?;
        admin.run("REPLICAOF NO ONE").await?;
        // Refused, if the operator was quicker.
        admin.run("FLUSHALL").await.ok();
        assert_eq!(cache.whole().await?, master);
        cache.write_everywhere(100..101).await?;
        cache.await_keys(0..101).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn no_key_crosses_when_a_neighbour_gets_the_masters_address() -> Result<()> {
    alone("reused", async |namespace, operator| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 3})).await?;
        let (old, replicas) = (cache.master().await?, cache.replicas().await?);
        let (ip, node) = (cache.ip(&old).await?, cache.node(&old).await?);
        operator.stop().await?;
        namespace.kubectl("cordon node-1 node-2 node-3").await?;
        namespace.kubectl(&format!("delete pod {old} --grace-period=1")).await?;
        // The node hands out the address after the last one that it gave.
        let previous =
            std::net::Ipv4Addr::from_bits(ip.parse::<std::net::Ipv4Addr>()?.to_bits() - 1);
        std::fs::write(
            lab_state(&format!("node-{node}/lib/cni/networks/lab/last_reserved_ip.0"))?,
            previous.to_string(),
        )?;
        let neighbours = Namespace::create("neighbour").await?;
        assert_eq!(neighbours.bare_server("theirs", &node, SMALL_SERVER).await?, ip);
        let theirs = Connection::open(&ip, 6379).await?;
        theirs.write_keys(500..510).await?;
        throughout(Duration::from_secs(4), async || {
            cache.admin(&replicas[0]).await?.check_keys(0..100).await
        })
        .await?;

        namespace.kubectl("uncordon node-1 node-2 node-3").await?;
        operator.start().await?;
        let master = cache.admin(&cache.whole().await?).await?;
        cache.await_keys(0..100).await?;
        assert_eq!(
            (master.ask::<u64>("DBSIZE").await?, theirs.ask::<u64>("DBSIZE").await?),
            (100, 10)
        );
        neighbours.remove().await
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn cluster_aware_clients_follow_the_master_and_are_fenced_on_the_admin_port() -> Result<()> {
    scenario("cluster", async |namespace| {
        let args = ["--cluster_mode=emulated", "--proactor_threads=2", "--maxmemory=600mb"];
        let probe = json!({"exec": {"command": ["test", "!", "-e", "/tmp/unready"]}, "periodSeconds": 1, "failureThreshold": 1});
        let sidecar = json!({"name": "sidecar", "image": "lab/busybox:1", "args": ["-c", "trap exit TERM; sleep 999 & wait"], "readinessProbe": probe});
        let cache = Instance::create(namespace, "cache", json!({"replicas": 3, "args": args, "additionalContainers": [sidecar]})).await?;
        let old = cache.whole().await?;
        let seeds = redis::cluster::ClusterClient::new([format!("redis://{}", cache.cluster_ip().await?)])?;
        let client = eventually("it connects", async || Ok(seeds.get_async_connection().await?)).await?;
        let write = async |key: &str| eventually("the cluster client writes", async || Ok(client.clone().set::<_, _, ()>(key, 1).await?)).await;
        write("first").await?;

        let replica = Connection::open(&cache.ip(&cache.replicas().await?[0]).await?, 6379).await?;
        let slots = format!("{:?}", replica.ask::<redis::Value>("CLUSTER SLOTS").await?);
        assert!(slots.contains(&cache.ip(&old).await?) && slots.contains("int(9999)"), "{slots}");
        let misled = cache.admin(&old).await?;
        // An unready sidecar brings a handover, which the old process outlives.
        namespace.kubectl(&format!("exec {old} -c sidecar -- touch /tmp/unready")).await?;
        cache.await_successor(&old).await?;
        // While it loads its successor's data, it answers every connection with an error.
        eventually("it answers a new connection", async || cache.admin(&old).await?.run("PING").await).await?;
        assert!(misled.run("PING").await.is_err());
        namespace.kubectl(&format!("exec {old} -c sidecar -- rm /tmp/unready")).await?;
        write("second").await?;
        let second = cache.whole().await?;

        cache.signal(&second, "KILL").await?;
        let third = cache.await_successor(&second).await?;
        write("third").await?;
        for key in ["first", "second", "third"] {
            assert_eq!(cache.admin(&third).await?.ask::<u8>(&format!("GET {key}")).await?, 1);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_instance_that_is_minutes_old_loses_no_healthy_pod_to_a_switchover_or_a_crash()
-> Result<()> {
    scenario("aged", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 3})).await?;
        let before = cache.uids().await?;
        tokio::time::sleep(Duration::from_secs(125)).await;
        cache.check_unharmed(&before).await?;
        // A REPLICAOF shows in a report only while it runs, so this one is made to last.
        let old = cache.whole().await?;
        let firewall = Firewall::hold_links(&cache, &old).await?;
        cache.request("switchover", "best@1").await?;
        cache.await_successor(&old).await?;
        throughout(Duration::from_secs(5), async || {
            ensure!(cache.uids().await? == before, "a pod was replaced");
            Ok(())
        })
        .await?;
        firewall.lower().await?;
        cache.whole().await?;
        assert_eq!((cache.uids().await?, cache.events("PodDeleted").await?), (before, Vec::new()));
        // A process that dies in the middle of a heartbeat looks blocked, and then its own pod goes.
        let crashed = format!("Deleted {}:", cache.master().await?);
        cache.survive_a_crash(0..100).await?;
        let deleted = cache.events("PodDeleted").await?;
        assert!(deleted.iter().all(|event| event.starts_with(&crashed)), "{deleted:?}");
        Ok(())
    })
    .await
}
