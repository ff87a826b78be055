//! NetworkPolicies and firewalls, which can fake any one sign of a dead pod.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::SMALL_SERVER;
use dragonfly_suite::faults::Firewall;
use dragonfly_suite::instance::Instance;
use dragonfly_suite::{eventually, throughout};
use futures::future::try_join_all;
use serde_json::json;

use crate::{alone, scenario};

#[tokio::test]
async fn a_policy_that_admits_the_operator_node_by_node_deposes_no_master() -> Result<()> {
    alone("blocked", async |namespace, operator| {
        let cases = [("reject", "REJECT", true), ("drop", "DROP", true), ("idle", "DROP", false)];
        let create = async |(name, action, has_load)| {
            let cache = Instance::create(namespace, name, json!({"replicas": 2})).await?;
            let pods = [cache.whole().await?, cache.replicas().await?.remove(0)];
            let load = if has_load { Some(cache.load().await?) } else { None };
            anyhow::Ok((cache.uids().await?, pods, action, load, cache))
        };
        let all = try_join_all(cases.map(create)).await?;
        operator.stop().await?;
        let mut firewalls = Vec::new();
        for (_, [master, replica], action, _, cache) in &all {
            let master = Firewall::raise(cache, master, action).await?;
            firewalls.push((master, Firewall::raise(cache, replica, action).await?));
        }
        operator.start().await?;
        operator.leader().await?;
        let check = all.into_iter().zip(firewalls).map(async |(case, (master, replica))| {
            let (before, _, _, load, cache) = case;
            let unharmed = async || cache.check_unharmed(&before).await;
            throughout(Duration::from_secs(2), unharmed).await?;
            replica.lower().await?;
            throughout(Duration::from_secs(5), unharmed).await?;
            assert!(
                cache.await_reason("Available", "AdminPortBlocked").await?.contains("port 9999")
            );
            assert_eq!(cache.status().await?.phase.as_deref(), Some("Ready"));
            master.lower().await?;
            cache.whole().await?;
            if let Some(load) = load {
                assert_eq!(cache.check_lossless(load).await?.failed, 0);
            }
            unharmed().await
        });
        try_join_all(check).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn the_policy_keeps_neighbours_from_the_admin_port() -> Result<()> {
    scenario("enforced", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({})).await?;
        let ip = cache.ip("cache-0").await?;
        namespace.bare_server("neighbour", "1", SMALL_SERVER).await?;
        let ask = async |port| {
            namespace
                .kubectl(&format!("exec neighbour -- redis-cli -h {ip} -p {port} DBSIZE"))
                .await
        };
        eventually("only the client port is open", async || {
            ensure!(ask(6379).await? == "100\n" && ask(9999).await.is_err());
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
async fn under_default_deny_egress_replicas_sync_or_the_status_says_why_not() -> Result<()> {
    scenario("egress", async |namespace| {
        let deny = json!({"podSelector": {}, "policyTypes": ["Egress"]});
        namespace.apply(json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "deny"}, "spec": deny})).await?;
        let bare = Instance::create(namespace, "bare", json!({"networkPolicyEnabled": false})).await?;
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        // Its pod waits to start, or it could connect before its node has the policy.
        let wait = json!({"name": "wait", "image": "lab/busybox:1", "args": ["-c", "while nc -w 1 $KUBERNETES_SERVICE_HOST 443; do sleep 0.2; done"]});
        bare.whole().await?;
        bare.edit(json!({"replicas": 2, "initContainers": [wait], "rollout": {"paused": true}})).await?;
        cache.survive_a_crash(0..100).await?;
        bare.await_message("Ready", "must allow its egress").await?;

        namespace.kubectl("delete networkpolicy deny").await?;
        namespace.await_value("NetworkPolicy", "cache", "/spec/policyTypes", json!(["Ingress"])).await?;
        bare.await_reason("Ready", "AllSynced").await.map(drop)
    })
    .await
}
