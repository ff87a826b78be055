//! Clusters and namespaces that ask more of a pod than a plain one does.

use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use dragonfly_suite::cluster::items;
use dragonfly_suite::eventually;
use dragonfly_suite::instance::{Instance, claim};
use dragonfly_suite::server::Connection;
use serde_json::json;

use crate::scenario;

#[tokio::test]
async fn a_plain_manifest_runs_under_the_restricted_profile_beside_a_service_named_dfly()
-> Result<()> {
    scenario("restricted", async |namespace| {
        namespace.restrict().await?;
        namespace.kubectl("create service clusterip dfly --tcp=80").await?;
        Instance::with_keys(namespace, json!({"replicas": 2})).await?.survive_a_crash(0..100).await
    })
    .await
}

#[tokio::test]
async fn where_openshift_assigns_the_ids_none_is_asked_for() -> Result<()> {
    scenario("openshift", async |namespace| {
        namespace.kubectl(&format!("annotate namespace {} openshift.io/sa.scc.uid-range=1000680000/10000", namespace.name)).await?;
        namespace.restrict().await?;
        let plain = Instance::create(namespace, "plain", json!({"replicas": 0})).await?;
        plain.await_reason("SpecApplied", "Applied").await?;
        let template = namespace.get("StatefulSet", "plain").await?["spec"]["template"].to_string();
        assert!(["fsGroup", "runAsUser", "runAsGroup"].iter().all(|id| !template.contains(id)), "{template}");
        // What its admission would then add.
        let assigned = json!({"runAsUser": 1_000_680_000, "fsGroup": 1_000_680_000});
        let spec = json!({"replicas": 2, "podSecurityContext": assigned, "snapshot": {"persistentVolumeClaimSpec": claim()}});
        let cache = Instance::with_keys(namespace, spec).await?;
        cache.request("snapshot", "1").await?;
        cache.await_event("SnapshotSaved").await?;
        cache.survive_a_crash(0..100).await
    })
    .await
}

#[tokio::test]
async fn a_sidecar_may_come_before_the_server() -> Result<()> {
    scenario("sidecar", async |namespace| {
        let proxy = json!({"name": "istio-proxy", "image": "lab/busybox:1", "args": ["-c", "trap exit TERM; sleep 999 & wait"]});
        let cache = Instance::with_keys(namespace, json!({"replicas": 2, "additionalContainers": [proxy]})).await?;
        assert_eq!(cache.pods().await?[0]["spec"]["containers"][0]["name"], "istio-proxy");
        assert_eq!(namespace.kubectl("exec cache-0 -- redis-cli DBSIZE").await?.trim(), "100");
        cache.await_protection("Protected", &[]).await?;
        cache.survive_a_crash(0..100).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn too_little_memory_for_the_threads_is_explained() -> Result<()> {
    scenario("threads", async |namespace| {
        let spec = json!({"args": ["--proactor_threads=4", "--maxmemory=300mb"]});
        let cache = Instance::create(namespace, "cache", spec).await?;
        cache.await_message("Ready", "its 4 threads need a maxmemory of 1024 MiB").await?;
        cache.edit(json!({"args": ["--proactor_threads=1", "--maxmemory=300mb"]})).await?;
        cache.whole().await.map(drop)
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(ipv6), ignore = "it needs a lab with LAB_IPV6")]
async fn with_ipv6_both_families_lead_to_the_master() -> Result<()> {
    scenario("ipv6", async |namespace| {
        let cache = Instance::create(
            namespace,
            "cache",
            json!({"replicas": 2, "serviceSpec": {"ipFamilyPolicy": "RequireDualStack"}}),
        )
        .await?;
        let old = cache.whole().await?;
        assert!(cache.ip(&old).await?.contains(':'));
        let addresses = namespace.get("Service", "cache").await?["spec"]["clusterIPs"].take();
        let connect = async |family: usize| {
            eventually("it serves", async || {
                let client =
                    Connection::open(items(&addresses)[family].as_str().unwrap(), 6379).await?;
                client.write_keys(0..100).await.map(|()| client)
            })
            .await
        };
        let clients = [connect(0).await?, connect(1).await?];
        cache.request("switchover", "best").await?;
        cache.await_successor(&old).await?;
        for (family, client) in clients.iter().enumerate() {
            assert!(client.run("PING").await.is_err(), "a client was not fenced");
            connect(family).await?;
        }
        cache.survive_a_crash(0..100).await
    })
    .await
}

#[tokio::test]
async fn an_image_that_starts_as_root_runs_under_contexts_that_name_no_user() -> Result<()> {
    scenario("root", async |namespace| {
        let contexts = [
            ("group", "podSecurityContext", json!({"fsGroup": 2000})),
            ("non-root", "podSecurityContext", json!({"runAsNonRoot": true})),
            ("dropped", "containerSecurityContext", json!({"capabilities": {"drop": ["ALL"]}})),
        ];
        let run = async |(name, field, context): (&str, &str, _)| {
            let spec = json!({field: context, "snapshot": {"persistentVolumeClaimSpec": claim()}});
            let instance = Instance::create(namespace, name, spec).await?;
            let admin = instance.admin(&instance.whole().await?).await?;
            // As a provisioner leaves it: only its group may write.
            let volume = namespace.volume(&format!("df-{name}-0")).await?;
            if name == "group" {
                std::fs::set_permissions(volume, PermissionsExt::from_mode(0o2770))?;
            }
            eventually("it saves", async || admin.run("SAVE").await).await
        };
        futures::future::try_join_all(contexts.map(run)).await.map(drop)
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn the_users_threads_start_under_any_memory_limit() -> Result<()> {
    scenario("limit", async |namespace| {
        let spec =
            json!({"args": ["--proactor_threads=2"], "resources": {"limits": {"memory": "400Mi"}}});
        let cache = Instance::create(namespace, "cache", spec).await?;
        let server = cache.admin(&cache.whole().await?).await?;
        assert_eq!(server.maxmemory().await? >> 20, 268);
        assert_eq!(server.info("server").await?["thread_count"], "2");
        Ok(())
    })
    .await
}
