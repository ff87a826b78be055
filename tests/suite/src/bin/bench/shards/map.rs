//! How soon a new map is on every pod of 64 shards.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dragonfly_api::{DragonflyCluster, limits::SHARDS};
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::sharded::{Sharded, listed_slots};
use dragonfly_suite::{DEADLINE, eventually};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::report::median_and_worst;

/// Each of the other shards gives the last one some slots, and each time is one run.
pub async fn table(count: usize) -> Result<String> {
    let (namespace, last) = (Namespace::create("bench").await?, SHARDS - 1);
    let template = json!({"replicas": 1, "args": ["--proactor_threads=1", "--maxmemory=256mb"]});
    let began = Instant::now();
    let big =
        Sharded::create(&namespace, "big", json!({"shards": last, "template": template})).await?;
    for at in 0..last {
        big.shard(at).whole_within(3 * DEADLINE).await?;
    }
    big.await_reason("Ready", "AllShardsReady").await?;
    let started = began.elapsed().as_secs();
    big.edit(json!({"shards": SHARDS, "pauseResharding": true})).await?;
    let mut pods = Vec::new();
    for shard in (0..SHARDS).map(|at| big.shard(at)) {
        pods.push(shard.admin(&shard.whole().await?).await?);
    }

    let api = kube::Api::<DragonflyCluster>::namespaced(namespace.client.clone(), &namespace.name);
    let mut changes = watcher(api, Default::default()).applied_objects().boxed();
    big.edit(json!({"pauseResharding": false})).await?;
    let (mut seconds, mut had) = (Vec::new(), 0);
    // The watch is read all the time, so that a map's time does not begin late.
    let (maps, mut recorded) = tokio::sync::mpsc::unbounded_channel();
    let watch = async {
        while let Some(cluster) = timeout(DEADLINE, changes.try_next()).await?? {
            let size =
                cluster.status.and_then(|it| it.slot_map).map_or(0, |map| map.slots_of(last).len());
            if size > std::mem::replace(&mut had, size) {
                maps.send((size, Instant::now()))?;
            }
        }
        anyhow::Ok(())
    };
    let measure = async {
        while seconds.len() < count.min(last) {
            let (size, when) = recorded.recv().await.context("the watch has ended")?;
            try_join_all(pods.iter().map(async |pod| {
                let has_it = async || {
                    let nodes: String = pod.ask("CLUSTER NODES").await?;
                    anyhow::Ok(listed_slots(&nodes, &big.shard(last))?.len() >= size)
                };
                while !has_it().await? {
                    ensure!(when.elapsed() < DEADLINE, "a pod does not get the map");
                    sleep(Duration::from_millis(100)).await;
                }
                Ok(())
            }))
            .await?;
            seconds.push(when.elapsed().as_secs_f64());
        }
        anyhow::Ok(())
    };
    tokio::select! { ended = watch => ended?, measured = measure => measured? }
    namespace.kubectl("delete dragonflycluster big").await?;
    eventually("the pods are gone", async || {
        ensure!(namespace.list("Pod", "").await?.is_empty());
        Ok(())
    })
    .await?;
    namespace.remove().await?;
    let (runs, (median, worst)) = (seconds.len(), median_and_worst(seconds));
    Ok(format!(
        "{last} shards were Ready after {started} s. In {runs} runs, a new map was on all {SHARDS} after {median:.2} s (median), and {worst:.2} s at worst."
    ))
}
