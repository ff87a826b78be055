//! Instances that follow a master outside them.

use anyhow::Result;
use dragonfly_suite::cluster::{Namespace, SMALL_SERVER};
use dragonfly_suite::eventually;
use dragonfly_suite::instance::Instance;
use dragonfly_suite::plugin::says;
use dragonfly_suite::server::Connection;
use serde_json::json;

use crate::scenario;

async fn move_in(namespace: &Namespace, server: &str, password: &str) -> Result<()> {
    let source =
        Connection::open(&namespace.bare_server("source", "1", server).await?, 6379).await?;
    source.write_keys(0..100).await?;
    source.call::<()>(&["CONFIG", "SET", "requirepass", password]).await?;
    namespace.kubectl("expose pod source --port=6379").await?;
    let set_password =
        async |password: &str| namespace.secret("source", json!({"password": password})).await;
    set_password("wrong").await?;
    let replica_of =
        json!({"host": "source", "passwordFromSecret": {"name": "source", "key": "password"}});
    let cache =
        Instance::create(namespace, "cache", json!({"replicas": 2, "replicaOf": replica_of}))
            .await?;
    assert!(
        cache.await_reason("Ready", "StandbyNotSynced").await?.contains("log in to source:6379")
    );
    set_password(password).await?;
    cache.await_reason("Ready", "StandbySynced").await?;
    cache.await_reason("Available", "Standby").await?;
    says(namespace, "status cache", 0, &["follows source:6379, and serves only reads"]).await?;
    source.write_keys(100..200).await?;
    cache.await_keys(0..200).await?;
    eventually("it serves reads", async || cache.connect().await?.check_keys(0..200).await).await?;
    assert!(cache.connect().await?.run("SET a 1").await.is_err());

    cache.edit(json!({"replicaOf": null})).await?;
    let master = cache.admin(&cache.whole().await?).await?;
    cache.write_everywhere(200..300).await?;
    cache.await_keys(0..300).await?;
    assert_eq!(
        (source.ask::<u64>("DBSIZE").await?, &*master.setting("masterauth").await?),
        (200, "")
    );

    // As when GitOps, or a restore, brings the field back.
    cache.edit(json!({"replicaOf": replica_of})).await?;
    assert!(cache.await_reason("SpecApplied", "HasOwnData").await?.contains("FLUSHALL"));
    cache.survive_a_crash(0..300).await
}

#[tokio::test]
async fn data_moves_in_from_dragonfly() -> Result<()> {
    scenario("from-dragonfly", async |namespace| {
        move_in(namespace, SMALL_SERVER, r#"se$"me"#).await
    })
    .await
}

#[tokio::test]
async fn data_moves_in_from_valkey() -> Result<()> {
    let valkey = "valkey-server --protected-mode no --repl-diskless-sync-delay 0";
    scenario("from-valkey", async |namespace| move_in(namespace, valkey, r#"se "sämé"#).await).await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn data_moves_in_from_redis() -> Result<()> {
    let redis = "redis-server --protected-mode no --repl-diskless-sync-delay 0";
    scenario("from-redis", async |namespace| move_in(namespace, redis, "sesame").await).await
}
