//! Fields whose effect shows only on running servers, and the shapes of manifest that people deploy.

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::{Namespace, items, lab_state, run};
use dragonfly_suite::instance::Instance;
use dragonfly_suite::server::Connection;
use dragonfly_suite::{eventually, repository, s3};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::scenario;

pub fn shape(file: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(&std::fs::read_to_string(repository(&format!(
        "tests/suite/shapes/{file}.yaml"
    )))?)?)
}

pub async fn deploy(namespace: &Namespace, manifest: Value) -> Result<Instance> {
    namespace.apply(&manifest).await?;
    let instance = Instance::named(namespace, manifest["metadata"]["name"].as_str().unwrap());
    instance.whole().await?;
    Ok(instance)
}

async fn check_limit(instance: &Instance, limit: &str) -> Result<()> {
    for pod in instance.status().await?.pods {
        assert_eq!(instance.admin(&pod.name).await?.setting("maxclients").await?, limit);
    }
    Ok(())
}

#[tokio::test]
async fn a_cache_with_its_own_probe_policy_and_gate() -> Result<()> {
    scenario("own-policy", async |namespace| {
        namespace
            .kubectl_with(
                &[
                    "create",
                    "configmap",
                    "pages-readiness",
                    "--from-literal=readiness-check.sh=redis-cli -p 9999 ping",
                ],
                "",
            )
            .await?;
        let pages = deploy(namespace, shape("cache-own-policy")?).await?;
        pages.write_everywhere(0..10).await?;
        check_limit(&pages, "2000").await?;
        for pod in pages.pods().await? {
            assert!(
                items(&pod["status"]["conditions"])
                    .iter()
                    .any(|gate| gate["type"] == "dragonflydb.io/replication-ready"
                        && gate["status"] == "True")
            );
        }
        assert_eq!(namespace.find("NetworkPolicy", "pages").await?, None);
        assert_eq!(namespace.get("PodDisruptionBudget", "pages").await?["spec"]["minAvailable"], 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_emulated_cluster_with_its_settings_in_arguments() -> Result<()> {
    scenario("emulated", async |namespace| {
        namespace
            .kubectl("create secret generic queue-auth --from-literal=password=sesame")
            .await?;
        let queue = deploy(namespace, shape("emulated-cluster")?).await?;
        check_limit(&queue, "5000").await?;
        let client = eventually("it serves", async || queue.connect().await).await?;
        assert!(client.run("SET a 1").await.is_err());
        client.run("AUTH sesame").await?;
        client.run("SET a 1").await
    })
    .await
}

#[tokio::test]
async fn a_lone_restricted_pod_keeps_its_keys_on_a_claim() -> Result<()> {
    scenario("lone", async |namespace| {
        namespace.restrict().await?;
        let carts = deploy(namespace, shape("lone-restricted")?).await?;
        carts.write_everywhere(0..100).await?;
        assert_eq!(namespace.find("PodDisruptionBudget", "carts").await?, None);
        namespace.kubectl("delete pod carts-0").await?;
        carts.whole().await?;
        carts.await_keys(0..100).await
    })
    .await
}

#[tokio::test]
async fn a_replaced_container_is_managed_and_its_lack_is_named() -> Result<()> {
    scenario("replaced", async |namespace| {
        let tokens = deploy(namespace, shape("replaced-container")?).await?;
        tokens.write_everywhere(0..100).await?;
        tokens.await_protection("NoDoor", &["spec.additionalContainers"]).await?;
        tokens.survive_a_crash(0..100).await
    })
    .await
}

#[tokio::test]
async fn an_old_image_with_tls_and_snapshots_in_s3() -> Result<()> {
    scenario("tls-s3", async |namespace| {
        let pki = lab_state("pki")?.display().to_string();
        namespace
            .kubectl(&format!(
                "create secret tls ledger-tls --cert={pki}/node-1.crt --key={pki}/node-1.key"
            ))
            .await?;
        namespace
            .kubectl("create secret generic ledger-auth --from-literal=password=sesame")
            .await?;
        namespace.kubectl("create serviceaccount ledger-snapshots").await?;
        let mut manifest = shape("old-image-tls-s3")?;
        s3::save_to(&mut manifest["spec"], &namespace.name).await?;
        let ledger = deploy(namespace, manifest).await?;

        let (ip, ca) = (ledger.cluster_ip().await?, format!("{pki}/ca.crt"));
        eventually("a TLS client can write", async || {
            ensure!(
                run("valkey-cli", &["-h", &ip, "--tls", "--cacert", &ca], "AUTH sesame\nSET a 1\n")
                    .await?
                    == "OK\nOK\n"
            );
            Ok(())
        })
        .await?;
        assert_eq!(ledger.pods().await?[0]["metadata"]["labels"]["team"], "billing");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_snapshot_schedule_follows_the_master() -> Result<()> {
    scenario("schedule", async |namespace| {
        let snapshot = json!({"dir": "/data", "cron": "0 4 1 1 *", "enableOnMasterOnly": true});
        let cache =
            Instance::with_keys(namespace, json!({"replicas": 2, "snapshot": snapshot})).await?;
        let await_savers = async |wanted: &[&str]| {
            for pod in ["cache-0", "cache-1"] {
                eventually("the right pods save", async || {
                    ensure!(
                        cache.admin(pod).await?.setting("snapshot_cron").await?.is_empty()
                            != wanted.contains(&pod),
                        "{pod} is wrong"
                    );
                    Ok(())
                })
                .await?;
            }
            anyhow::Ok(())
        };
        await_savers(&[&cache.master().await?]).await?;
        cache.survive_a_crash(0..100).await?;
        await_savers(&[&cache.master().await?]).await?;
        cache.edit(json!({"snapshot": {"enableOnMasterOnly": false}})).await?;
        await_savers(&["cache-0", "cache-1"]).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn memcached_and_an_acl_file_work() -> Result<()> {
    scenario("acl", async |namespace| {
        let acl = "--from-literal=users=user default on nopass ~* +@all\nuser reader on >sesame ~* +@read";
        namespace.kubectl_with(&["create", "secret", "generic", "acl", acl], "").await?;
        let cache = Instance::with_keys(namespace, json!({"replicas": 2, "memcachedPort": 11211, "aclFromSecret": {"name": "acl", "key": "users"}})).await?;
        let reader = Connection::open(&cache.cluster_ip().await?, 6379).await?;
        reader.run("AUTH reader sesame").await?;
        reader.check_keys(0..100).await?;
        assert!(reader.run("SET a 1").await.unwrap_err().to_string().contains("no ACL permissions"));

        let mut memcached = BufReader::new(TcpStream::connect((cache.cluster_ip().await?, 11211)).await?).lines();
        memcached.get_mut().write_all(b"set a 0 0 1\r\n1\r\n").await?;
        assert_eq!(memcached.next_line().await?.as_deref(), Some("STORED"));
        Ok(())
    })
    .await
}
