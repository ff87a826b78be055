//! A killed master: an instance's, and a shard's, with what the other shards notice of it.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::instance::{Instance, signal};
use dragonfly_suite::load::HASTY;
use dragonfly_suite::sharded::{Client, Sharded};
use futures::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::CALM;
use crate::report::median_and_worst;

/// One in each third of the slots.
const KEYS: [&str; 3] = ["b", "c", "a"];
const AFTERWARDS: Duration = Duration::from_secs(3);

/// The longest time between two acknowledged writes, or since the last.
async fn gap(host: &str, key: &str) -> f64 {
    let (mut client, began) = (Client::new(host), Instant::now());
    let (mut last, mut longest) = (began + CALM / 2, Duration::ZERO);
    while began.elapsed() < CALM + AFTERWARDS {
        match timeout(HASTY, client.call::<u64>(&["INCR", key])).await {
            Ok(Ok(_)) => (longest, last) = (longest.max(last.elapsed()), last.max(Instant::now())),
            _ => client = Client::new(host),
        }
        sleep(Duration::from_millis(2)).await;
    }
    longest.max(last.elapsed()).as_secs_f64()
}

/// Kills the first one's master, and gives each one's gap.
async fn measure(instances: &[Instance]) -> Result<Vec<f64>> {
    let (victim, mut hosts) = (&instances[0], Vec::new());
    for instance in instances {
        hosts.push(instance.cluster_ip().await?);
    }
    let old = victim.whole().await?;
    let process = victim.process(&old).await?;
    let kill = async {
        sleep(CALM).await;
        signal(&process, "KILL").await
    };
    let (killed, gaps) =
        tokio::join!(kill, join_all(hosts.iter().zip(KEYS).map(|(host, key)| gap(host, key))));
    killed?;
    ensure!(victim.whole().await? != old, "{old} is still the master");
    // Or kubelet's growing restart delay would be part of the result.
    victim.namespace.kubectl(&format!("delete pod {old}")).await?;
    victim.whole().await.map(|_| gaps)
}

pub async fn table(count: usize) -> Result<String> {
    let (namespace, spec) = (Namespace::create("bench").await?, json!({"replicas": 2}));
    let instance = [Instance::create(&namespace, "cache", spec.clone()).await?];
    let big = Sharded::with_keys(&namespace, json!({"shards": 3, "template": spec})).await?;
    let (mut alone, mut own, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..count {
        alone.extend(measure(&instance).await?);
        big.whole().await?;
        let gaps = measure(&[0, 1, 2].map(|number| big.shard(number))).await?;
        own.push(gaps[0]);
        others.push(gaps[1].max(gaps[2]));
    }
    let mut table = String::from(
        "| Master killed | Runs | Without writes, median | Worst |\n|---|--:|--:|--:|\n",
    );
    for (name, gaps) in [("An instance", alone), ("A shard", own), ("The other shards", others)] {
        let (median, worst) = median_and_worst(gaps);
        table += &format!("| {name} | {count} | {median:.3} s | {worst:.3} s |\n");
    }
    namespace.remove().await.map(|()| table)
}
