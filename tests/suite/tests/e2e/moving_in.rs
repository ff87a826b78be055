//! Data from real Redis and Valkey, by file and over TLS. `standby` has the plain connections.

use anyhow::Result;
use dragonfly_suite::backups::{add_keys, storage, with_volumes};
use dragonfly_suite::cluster::{Namespace, lab_state, run};
use dragonfly_suite::instance::{Instance, password};
use dragonfly_suite::pki::Certificate;
use dragonfly_suite::s3;
use dragonfly_suite::server::Connection;
use serde_json::{Value, json};

use crate::bootstrap::await_refusal;
use crate::scenario;

/// Gives its address. It has `key:0` to `key:99`.
async fn source(namespace: &Namespace, program: &str) -> Result<String> {
    let command = format!("{program}-server --protected-mode no --repl-diskless-sync-delay 0");
    let ip = namespace.bare_server(program, "1", &command).await?;
    Connection::open(&ip, 6379).await?.write_keys(0..100).await.map(|()| ip)
}

/// Uploads the server's own file, as `alter` leaves it. Gives the storage that names it.
async fn upload(
    namespace: &Namespace,
    program: &str,
    name: &str,
    alter: fn(&mut Vec<u8>),
) -> Result<Value> {
    let file = lab_state(&format!("{}-{name}", namespace.name))?.display().to_string();
    namespace.kubectl(&format!("exec {program} -- valkey-cli SAVE")).await?;
    let copy = r#"kubectl --namespace "$0" exec "$1" -- cat dump.rdb >"$2""#;
    run("sh", &["-c", copy, &namespace.name, program, &file], "").await?;
    let mut bytes = std::fs::read(&file)?;
    alter(&mut bytes);
    std::fs::write(&file, bytes)?;
    let path = format!("{}/{name}", namespace.name);
    s3::request(&["-T", &file], &format!("/{path}")).await.map(|_| storage(&path))
}

#[tokio::test]
async fn only_a_whole_rdb_file_of_a_known_format_is_loaded() -> Result<()> {
    scenario("from-file", async |namespace| {
        tokio::try_join!(
            add_keys(namespace),
            source(namespace, "redis"),
            source(namespace, "valkey")
        )?;
        let rdb = upload(namespace, "valkey", "new.rdb", |_| ()).await?;
        let cache =
            Instance::create(namespace, "cache", with_volumes(json!({"bootstrap": {"rdb": rdb}})))
                .await?;
        await_refusal(&cache, "this is VALKEY080").await?;
        let rdb = upload(namespace, "redis", "altered.rdb", |bytes| bytes[500] ^= 1).await?;
        cache.edit(json!({"bootstrap": {"rdb": rdb}})).await?;
        await_refusal(&cache, "by its own checksum").await?;
        let rdb = upload(namespace, "redis", "dump.rdb", |_| ()).await?;
        cache.edit(json!({"bootstrap": {"rdb": rdb}})).await?;
        cache.whole().await?;
        cache.await_keys(0..100).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "the stand-in replicates without TLS")]
async fn a_master_with_tls_is_followed_and_its_data_outlasts_the_promotion() -> Result<()> {
    scenario("from-tls", async |namespace| {
        let own = Certificate::new(None).await?;
        namespace.secret("tls", own.secret()?).await?;
        namespace.secret("auth", json!({"password": "first"})).await?;
        let move_in = async |program: &str, replicas: u32| {
            let host = source(namespace, program).await?;
            for (name, path) in [("crt", &own.crt), ("key", &own.key)] {
                namespace.kubectl_with(&["exec", "-i", program, "--", "tee", name], &std::fs::read_to_string(path)?).await?;
            }
            let settings = "CONFIG SET tls-cert-file crt tls-key-file key tls-auth-clients no tls-port 6380";
            Connection::open(&host, 6379).await?.run(settings).await?;
            let replica_of = json!({"host": host, "port": 6380, "tls": true});
            let spec = json!({"replicas": replicas, "replicaOf": replica_of, "tlsSecretRef": {"name": "tls"}, "authentication": password()});
            let cache = Instance::create(namespace, &format!("from-{program}"), spec).await?;
            cache.await_reason("Ready", "StandbySynced").await?;
            cache.await_keys(0..100).await?;
            let before = cache.uids().await?;
            cache.edit(json!({"replicaOf": null})).await?;
            cache.await_replaced(&before).await?;
            cache.await_keys(0..100).await
        };
        tokio::try_join!(move_in("redis", 1), move_in("valkey", 2)).map(drop)
    })
    .await
}
