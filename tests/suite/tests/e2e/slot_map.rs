//! The slot map outlasts its copies, every pod, and the namespace.

use anyhow::{Result, ensure};
use dragonfly_api::keys::SLOT_MAP;
use dragonfly_suite::backups::with_volumes;
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::eventually;
use dragonfly_suite::plugin::says;
use dragonfly_suite::sharded::{Sharded, Tally, slot};
use dragonfly_suite::velero::{Backup, Restore};
use serde_json::{Value, json};

use crate::{alone, scenario};

/// With no operator, or one copy would restore the others.
async fn replace_copies(big: &Sharded, map: Value) -> Result<()> {
    let copy = if map.is_null() { format!("{SLOT_MAP}-") } else { format!("{SLOT_MAP}={map}") };
    big.namespace
        .kubectl_with(&["annotate", "--overwrite", "--all", "dragonflies,pvc", &copy], "")
        .await?;
    big.namespace.patch_status("DragonflyCluster", "big", json!({"slotMap": map})).await
}

async fn await_new_map(big: &Sharded, old: &Value) -> Result<()> {
    eventually("the map is rebuilt", async || {
        ensure!(json!(big.map().await?) != *old);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_map_that_is_lost_or_older_than_the_data_is_asked_of_the_servers() -> Result<()> {
    alone("slot-map", async |namespace, operator| {
        let big = Sharded::with_keys(
            namespace,
            json!({"shards": 1, "template": with_volumes(json!({}))}),
        )
        .await?;
        let (old, keys) = (json!(big.map().await?), Tally::of(0..300));
        big.edit(json!({"shards": 2})).await?;
        let slots = big.whole().await?.slots;

        operator.stop().await?;
        replace_copies(&big, old.clone()).await?;
        operator.start().await?;
        await_new_map(&big, &old).await?;
        assert_eq!(big.whole().await?.slots, slots);
        big.check_keys(&keys).await?;

        // No process is left that knows the map.
        for stale in [old, Value::Null] {
            operator.stop().await?;
            replace_copies(&big, stale.clone()).await?;
            namespace.kubectl("delete pods --all").await?;
            operator.start().await?;
            await_new_map(&big, &stale).await?;
            big.whole().await?;
            big.check_keys(&keys).await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn keys_on_two_shards_are_all_kept_until_a_person_gives_the_map() -> Result<()> {
    alone("contested", async |namespace, operator| {
        let spec = json!({"shards": 2, "template": with_volumes(json!({}))});
        let big = Sharded::with_keys(namespace, spec).await?;
        let (slots, rival) = (big.map().await?.slots, big.shard(1).admin("big-1-0").await?);
        operator.stop().await?;
        replace_copies(&big, Value::Null).await?;
        let master = json!({"id": format!("{}.big-1", namespace.name), "ip": "127.0.0.1", "port": 6379});
        let all = json!([{"slot_ranges": [{"start": 0, "end": 16_383}], "master": master, "replicas": []}]);
        rival.call::<()>(&["DFLYCLUSTER", "CONFIG", &all.to_string()]).await?;
        let key = (0..300).map(|number| format!("key:{number}")).find(|key| slots[0].contains(slot(key)));
        rival.call::<()>(&["SET", &key.unwrap(), "stale"]).await?;
        let sizes = async || {
            let first: u64 = big.shard(0).admin("big-0-0").await?.ask("DBSIZE").await?;
            anyhow::Ok(first + rival.ask::<u64>("DBSIZE").await?)
        };
        operator.start().await?;
        big.await_reason("Ready", "SlotsContested").await?;
        says(namespace, "doctor big", 1, &[SLOT_MAP]).await?;
        assert_eq!(sizes().await?, 301);

        let chosen = format!("{SLOT_MAP}={}", json!({"version": 1, "epoch": 1, "slots": slots}));
        namespace.kubectl_with(&["annotate", "dragonfly", "big-0", &chosen], "").await?;
        namespace.kubectl("delete pod big-1-0").await?;
        assert_eq!(big.whole().await?.slots, slots);
        big.check_keys(&Tally::of(0..300)).await
    })
    .await
}

#[tokio::test]
async fn a_velero_clone_has_the_map_and_leads_to_its_own_shards() -> Result<()> {
    scenario("shard-clone", async |namespace| {
        let big = Sharded::with_keys(
            namespace,
            json!({"shards": 2, "template": with_volumes(json!({}))}),
        )
        .await?;
        namespace.patch_status("DragonflyCluster", "big", json!({"slotMap": null})).await?;
        let slots = big.whole().await?.slots;
        for at in 0..2 {
            big.shard(at).admin(&format!("big-{at}-0")).await?.run("SAVE").await?;
        }
        let (clone, objects) = (Namespace::create("clone").await?, Backup::take(namespace).await?);
        objects.restore(&clone, &Restore::default()).await?;
        let copy = Sharded::named(&clone, "big");
        assert_eq!(copy.whole().await?.slots, slots);
        copy.client().await?.write_keys(300..400).await?;
        copy.check_keys(&Tally::of(0..400)).await?;
        big.check_keys(&Tally { deleted: (300..400).collect(), ..Tally::of(0..300) }).await?;
        clone.remove().await
    })
    .await
}
