//! What applications with real client libraries see of a handover, a crash, a node loss and
//! resharding.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use dragonfly_suite::cluster::{Namespace, Operator, lab};
use dragonfly_suite::instance::{Instance, signal};
use dragonfly_suite::repository;
use dragonfly_suite::sharded::Sharded;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::CALM;
use crate::clients_running::{Applications, FEEDER, Outage, SETTINGS, Stream};
use crate::report::median_and_worst;

/// A client that is not back this long after the fault counts as hung.
const LONGEST: Duration = Duration::from_secs(30);
/// Until then, the old master may still close a connection that has worked so far.
const SHORTEST: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Handover,
    Crash,
    NodeLoss { agent: bool },
    Resharding,
}

/// The name, whether it hits a sharded cluster, and the fault.
pub const FAULTS: [(&str, bool, Fault); 8] = [
    ("Clients, handover", false, Fault::Handover),
    ("Clients, crash", false, Fault::Crash),
    ("Clients, node loss", false, Fault::NodeLoss { agent: false }),
    ("Clients, node agent", false, Fault::NodeLoss { agent: true }),
    ("Clients, cluster, handover", true, Fault::Handover),
    ("Clients, cluster, crash", true, Fault::Crash),
    ("Clients, cluster, node loss", true, Fault::NodeLoss { agent: false }),
    ("Clients, cluster, resharding", true, Fault::Resharding),
];

pub async fn table(is_cluster: bool, fault: Fault, count: usize) -> Result<String> {
    let operator = Operator::installed().await?;
    let mut outages = BTreeMap::<Stream, Vec<Outage>>::new();
    for _ in 0..count {
        for (stream, outage) in measure(&operator, is_cluster, fault).await? {
            outages.entry(stream).or_default().push(outage);
        }
    }
    let mut table = String::from(
        "| Client | Use | Defaults: gap, median | Worst | Errors (replies) | Tuned: gap, median | Worst | Errors (replies) |\n|---|---|--:|--:|--:|--:|--:|--:|\n",
    );
    let feeder = outages.remove(&FEEDER);
    for stream in outages.keys().filter(|stream| stream.settings == SETTINGS[0]) {
        let [defaults, tuned] =
            SETTINGS.map(|settings| cells(&outages[&Stream { settings, ..*stream }]));
        table += &format!("| {} | {} | {defaults} | {tuned} |\n", stream.client, stream.role);
    }
    let Some((median, worst)) = feeder.as_deref().map(gaps) else { return Ok(table) };
    Ok(format!("{table}\nThe feeder's gap: median {median}, worst {worst}."))
}

fn gaps(runs: &[Outage]) -> (String, String) {
    let show = |gap: f64| match gap.is_finite() {
        true => format!("{gap:.1} s"),
        false => format!("over {} s", LONGEST.as_secs()),
    };
    let (median, worst) = median_and_worst(runs.iter().map(Outage::seconds).collect());
    (show(median), show(worst))
}

/// The errors are those of all runs together, so that a rare one shows.
fn cells(runs: &[Outage]) -> String {
    let (median, worst) = gaps(runs);
    let errors: usize = runs.iter().map(|run| run.errors).sum();
    let replies: usize = runs.iter().map(|run| run.replies).sum();
    format!("{median} | {worst} | {errors} ({replies})")
}

async fn measure(
    operator: &Operator,
    is_cluster: bool,
    fault: Fault,
) -> Result<BTreeMap<Stream, Outage>> {
    let namespace = Namespace::create("bench").await?;
    let (far, near) = (operator.other_node().await?, operator.leaders_node().await?);
    if fault == (Fault::NodeLoss { agent: true }) {
        operator.add_node_agent().await?;
    }
    let pod = pod_on(&namespace, &near).await?;
    let big = Sharded::named(&namespace, "big");
    let (instance, host) = if is_cluster {
        (shard_on(&namespace, &far).await?, big.cluster_ip().await?)
    } else {
        let example = std::fs::read_to_string(repository("examples/job-queue.yaml"))?;
        let spec = serde_saphyr::from_str::<Value>(&example)?["spec"].take();
        let instance = Instance::with_master_on(&namespace, "jobs", &far, 1, spec).await?;
        let host = instance.cluster_ip().await?;
        (instance, host)
    };
    let applications = Applications::start(&pod, &host, is_cluster).await?;
    let master = instance.whole().await?;
    let process = instance.process(&master).await?;

    applications.forget();
    sleep(CALM).await;
    match fault {
        Fault::Handover => instance.request("switchover", "best").await?,
        Fault::Crash => signal(&process, "KILL").await?,
        Fault::NodeLoss { .. } => drop(lab(&format!("node-stop {far}")).await?),
        Fault::Resharding => {
            for shards in [4, 2] {
                big.edit(json!({"shards": shards})).await?;
                big.whole().await?;
            }
        }
    }
    let began = Instant::now();
    sleep(SHORTEST).await;
    while began.elapsed() < LONGEST && !applications.stalled().is_empty() {
        sleep(Duration::from_millis(200)).await;
    }
    let outages = applications.finish();
    // Or a fault that never happened would pass for one that nobody noticed.
    if fault != Fault::Resharding {
        instance.await_successor(&master).await?;
    }

    namespace.kubectl("delete dragonflyclusters,dragonflies --all").await?;
    lab("mend").await?;
    operator.start().await?;
    namespace.kubectl("delete pods --all --grace-period=1 --ignore-not-found").await?;
    namespace.remove().await.map(|()| outages)
}

/// Makes a cluster of three shards, and gives one whose master is on the node.
async fn shard_on(namespace: &Namespace, node: &str) -> Result<Instance> {
    let big =
        Sharded::with_keys(namespace, json!({"shards": 3, "template": {"replicas": 2}})).await?;
    for shard in (0..3).map(|number| big.shard(number)) {
        for pod in shard.uids().await?.keys() {
            if shard.node(pod).await? == node {
                shard.request("switchover", pod).await?;
                namespace
                    .await_value("Dragonfly", &shard.name, "/status/master", json!(pod))
                    .await?;
                return big.whole().await.map(|_| shard);
            }
        }
    }
    bail!("no shard has a pod on node-{node}")
}

/// Starts a pod that only lends its network, and gives its process.
async fn pod_on(namespace: &Namespace, node: &str) -> Result<String> {
    let container = json!({"name": "app", "image": "lab/pause:1"});
    let spec = json!({"nodeName": format!("node-{node}"), "containers": [container]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": spec});
    namespace.apply(pod).await?;
    namespace.await_value("Pod", "app", "/status/phase", json!("Running")).await?;
    namespace.process("app", "pause").await
}
