//! What an instance has, for a cluster: rollouts, users, TLS, backups and metrics.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use dragonfly_suite::backups::{add_keys, storage, with_volumes};
use dragonfly_suite::cluster::runs_real_server;
use dragonfly_suite::instance::{Instance, user_manifest};
use dragonfly_suite::pki::Certificate;
use dragonfly_suite::plugin::says;
use dragonfly_suite::sharded::{Sharded, Tally};
use dragonfly_suite::{eventually, s3};
use serde_json::json;

use crate::scenario;
use crate::shards::load;

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_rollout_takes_one_shard_at_a_time_and_a_bad_template_stops_at_the_first() -> Result<()> {
    scenario("shard-rollout", async |namespace| {
        let big = Sharded::with_keys(namespace, json!({"shards": 2, "template": {"replicas": 2}}))
            .await?;
        let (load, before) = (load(&big, false).await?, big.shard(1).uids().await?);
        big.edit(json!({"template": {"nodeSelector": {"disk": "none"}}})).await?;
        big.shard(0).await_message("Ready", "Unschedulable").await?;
        big.await_reason("UpToDate", "RollingOut").await?;
        assert_eq!(big.shard(1).uids().await?, before);
        big.edit(json!({"template": {"nodeSelector": null, "env": [{"name": "A", "value": "1"}]}}))
            .await?;
        eventually("the second shard's turn comes", async || {
            let has_turn = !big.shard(1).object().await?["spec"]["env"].is_null();
            let pods = big.shard(0).pods().await?;
            assert!(
                !has_turn
                    || pods.iter().all(|pod| pod["spec"].to_string().contains(r#""name":"A""#))
            );
            has_turn.then_some(()).context("not yet")
        })
        .await?;
        big.shard(1).await_replaced(&before).await?;
        big.whole().await?;
        big.check_keys(&load.finish().await?).await
    })
    .await
}

#[tokio::test]
async fn slots_move_between_protected_admin_ports_and_each_shard_has_the_user() -> Result<()> {
    scenario("shard-users", async |namespace| {
        namespace.restrict().await?;
        let authentication = json!({"generatePassword": true, "protectAdminPort": true, "restrictCommands": true});
        let template = json!({"authentication": authentication, "connectionSecret": {}, "readService": {}, "snapshot": {"dir": "/data"}});
        let big = Sharded::create(namespace, "big", json!({"shards": 1, "template": template})).await?;
        namespace.kubectl("label dragonflycluster big team=a").await?;
        let user = json!({"instanceSelector": {"matchLabels": {"team": "a"}}, "generatePassword": true, "connectionSecret": {}, "rules": ["~*", "+@all"]});
        namespace.apply(user_manifest("app", user)).await?;
        big.whole().await?;
        let mut client = big.client().await?;
        client.password = Some(namespace.secret_text("big-connection", "password").await?);
        client.write_keys(0..100).await?;
        big.edit(json!({"shards": 2})).await?;
        big.whole().await?;
        client.write_keys(100..200).await?;
        big.check_keys(&Tally::of(0..200)).await?;
        assert_eq!(namespace.secret_text("app-connection", "host").await?, format!("big.{}.svc", namespace.name));
        let password = namespace.secret_text("app-connection", "password").await?;
        big.shard(1).await_login("app", &password, true).await?;
        let nodes: String = big.shard(0).admin("big-0-0").await?.ask("CLUSTER NODES").await?;
        let reads = namespace.cluster_ip("big-1-read").await?;
        assert!(nodes.contains(&format!(" {reads}:6379@6379 slave ")), "{nodes}");

        says(namespace, "restart big", 1, &["add --force"]).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn with_tls_clients_are_sent_to_names_and_slots_still_move() -> Result<()> {
    scenario("shard-tls", async |namespace| {
        namespace.secret("tls", Certificate::new(None).await?.secret()?).await?;
        // The stand-in has no TLS on its admin port.
        let authentication = json!({"generatePassword": true, "protectAdminPort": runs_real_server()?});
        let template = json!({"replicas": 2, "authentication": authentication, "tlsSecretRef": {"name": "tls"}});
        let big = Sharded::create(namespace, "big", json!({"shards": 1, "template": template})).await?;
        big.await_reason("Ready", "AllShardsReady").await?;
        says(namespace, "cli big-0 -- SET k:0 moved", 0, &["OK"]).await?;
        says(namespace, "reshard big 2", 0, &["Each shard has its share"]).await?;
        says(namespace, "cli big-1 -- GET k:0", 0, &["moved"]).await?;
        says(namespace, "cli big-1 -- CLUSTER NODES", 0, &[&format!(" big-0.{}.svc:6379", namespace.name)]).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_backup_has_every_shard_and_the_map() -> Result<()> {
    scenario("shard-backups", async |namespace| {
        add_keys(namespace).await?;
        let backup = json!({"storage": storage(&namespace.name), "retention": {"count": 1}});
        let template = with_volumes(json!({"replicas": 2, "backup": backup}));
        let big = Sharded::with_keys(namespace, json!({"shards": 2, "template": template})).await?;
        let (runs, keys) = (Instance::named(namespace, "big"), Tally::of(0..300));
        let first = runs.back_up().await?;
        let made = first.ends("Complete").await?.backup.context("no backup")?;
        assert_eq!((made.keys, &made.slots), (Some(300), &big.map().await?.slots));
        big.shard(0).back_up().await?.ends("Shard").await?;

        big.client().await?.write_keys(300..400).await?;
        says(
            namespace,
            "restore big --confirm big",
            0,
            &["The cluster has the data", "big-safety"],
        )
        .await?;
        big.whole().await?;
        let restored = Tally { deleted: (300..400).collect(), ..keys };
        big.check_keys(&restored).await?;

        let bootstrap = json!({"backup": {"storage": storage(&namespace.name)}});
        let one = Instance::create(namespace, "one", with_volumes(json!({"bootstrap": bootstrap})))
            .await?;
        one.await_message("Available", "into a DragonflyCluster").await?;
        let template = with_volumes(json!({"bootstrap": bootstrap}));
        let clone = Sharded::create(
            namespace,
            "clone",
            json!({"shards": 1, "pauseResharding": true, "template": template}),
        )
        .await?;
        assert_eq!(clone.map().await?.slots, made.slots);
        clone.edit(json!({"pauseResharding": false})).await?;
        clone.await_spread(1).await?;
        clone.check_keys(&restored).await?;
        namespace.kubectl("delete dragonflycluster/clone dragonfly/one").await?;

        big.edit(json!({"shards": 1})).await?;
        big.await_spread(1).await?;
        runs.restore(json!({})).await?.ends("OtherSlots").await?;
        says(namespace, "restore big --test", 0, &["fetched, checked and loaded"]).await?;
        // The backup that a test has loaded stays, and the safety backup is past the count.
        let newest = runs.back_up().await?.completes().await?;
        eventually("old backups are deleted", async || {
            let objects = s3::objects(&namespace.name).await?;
            let ids: BTreeSet<_> =
                objects.iter().filter_map(|key| key.rsplit('/').nth(2)).collect();
            ensure!(ids == [&*made.id, &*newest].into(), "{ids:?}");
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_node_is_drained_while_slots_move() -> Result<()> {
    crate::alone("shard-drain", async |namespace, _| {
        let big = Sharded::with_keys(namespace, json!({"shards": 2, "template": {"replicas": 2}}))
            .await?;
        let (load, first) = (load(&big, false).await?, big.shard(0));
        let node = first.node(&first.master().await?).await?;
        big.edit(json!({"shards": 3})).await?;
        big.await_phase(dragonfly_api::MigrationPhase::Copying).await?;
        namespace
            .kubectl(&format!(
                "drain node-{node} --pod-selector=dragonflydb.io/cluster=big --timeout=80s"
            ))
            .await?;
        big.await_spread(3).await?;
        big.whole().await?;
        assert_ne!(first.node(&first.master().await?).await?, node);
        big.check_keys(&load.finish().await?).await
    })
    .await
}
