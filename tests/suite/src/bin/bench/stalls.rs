//! How long a master holds its writes up for a replica that has stopped taking them.

use anyhow::Result;
use dragonfly_suite::cluster::{Namespace, Operator, lab};
use dragonfly_suite::instance::{Instance, signal};
use serde_json::json;

use crate::report::median_and_worst;

/// Far more than the connection to a replica holds.
const LARGE_WRITES: usize = 3000;

pub async fn table(count: usize) -> Result<String> {
    let (namespace, operator) = (Namespace::create("bench").await?, Operator::installed().await?);
    let mut table = String::from(
        "| The replica | Runs | Master's stall, median | Worst |\n|---|--:|--:|--:|\n",
    );
    for (fault, is_cut) in [("Freezes", false), ("Is cut off with its node", true)] {
        let mut stalls = Vec::new();
        for _ in 0..count {
            let node = operator.leaders_node().await?;
            let cache =
                Instance::with_master_on(&namespace, "cache", &node, 1, json!({"replicas": 2}))
                    .await?;
            let (load, process) = (cache.load().await?, cache.process("cache-1").await?);
            let (client, value) = (cache.connect().await?, "x".repeat(10_000));
            match is_cut {
                true => drop(lab(&format!("node-cut {}", cache.node("cache-1").await?)).await?),
                false => signal(&process, "STOP").await?,
            }
            for number in 0..LARGE_WRITES {
                client.call::<()>(&["SET", &format!("large:{}", number % 16), &value]).await?;
            }
            stalls.push(load.finish().await?.longest_gap.as_secs_f64());
            signal(&process, "CONT").await?;
            lab("mend").await?;
            namespace.kubectl("delete dragonfly cache").await?;
            namespace.kubectl("delete pods --all --grace-period=1 --ignore-not-found").await?;
        }
        let (median, worst) = median_and_worst(stalls);
        table += &format!("| {fault} | {count} | {median:.2} s | {worst:.2} s |\n");
    }
    namespace.remove().await.map(|()| table)
}
