//! What applications with real client libraries see of a handover, a crash and a node loss.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use dragonfly_suite::cluster::{Namespace, Operator, lab};
use dragonfly_suite::instance::{Instance, signal};
use dragonfly_suite::repository;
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
}

pub const FAULTS: [(&str, Fault); 4] = [
    ("Clients, handover", Fault::Handover),
    ("Clients, crash", Fault::Crash),
    ("Clients, node loss", Fault::NodeLoss { agent: false }),
    ("Clients, node agent", Fault::NodeLoss { agent: true }),
];

pub async fn table(fault: Fault, count: usize) -> Result<String> {
    let operator = Operator::installed().await?;
    let mut outages = BTreeMap::<Stream, Vec<Outage>>::new();
    for _ in 0..count {
        for (stream, outage) in measure(&operator, fault).await? {
            outages.entry(stream).or_default().push(outage);
        }
    }
    let mut table = String::from(
        "| Client | Use | Defaults: gap, median | Worst | Errors (replies) | Tuned: gap, median | Worst | Errors (replies) |\n|---|---|--:|--:|--:|--:|--:|--:|\n",
    );
    let feeder = outages.remove(&FEEDER).context("the feeder never wrote")?;
    for stream in outages.keys().filter(|stream| stream.settings == SETTINGS[0]) {
        let [defaults, tuned] =
            SETTINGS.map(|settings| cells(&outages[&Stream { settings, ..*stream }]));
        table += &format!("| {} | {} | {defaults} | {tuned} |\n", stream.client, stream.role);
    }
    let (median, worst) = gaps(&feeder);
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

async fn measure(operator: &Operator, fault: Fault) -> Result<BTreeMap<Stream, Outage>> {
    let namespace = Namespace::create("bench").await?;
    let (far, near) = (operator.other_node().await?, operator.leaders_node().await?);
    if fault == (Fault::NodeLoss { agent: true }) {
        operator.add_node_agent().await?;
    }
    let pod = pod_on(&namespace, &near).await?;
    let example = std::fs::read_to_string(repository("examples/job-queue.yaml"))?;
    let spec = serde_saphyr::from_str::<Value>(&example)?["spec"].take();
    let instance = Instance::with_master_on(&namespace, "jobs", &far, 1, spec).await?;
    let applications = Applications::start(&pod, &instance.cluster_ip().await?).await?;
    let master = instance.whole().await?;
    let process = instance.process(&master).await?;

    applications.forget();
    sleep(CALM).await;
    match fault {
        Fault::Handover => instance.request("switchover", "best").await?,
        Fault::Crash => signal(&process, "KILL").await?,
        Fault::NodeLoss { .. } => drop(lab(&format!("node-stop {far}")).await?),
    }
    let began = Instant::now();
    sleep(SHORTEST).await;
    while began.elapsed() < LONGEST && !applications.stalled().is_empty() {
        sleep(Duration::from_millis(200)).await;
    }
    let outages = applications.finish();
    // Or a fault that never happened would pass for one that nobody noticed.
    instance.await_successor(&master).await?;

    namespace.kubectl("delete dragonfly jobs").await?;
    lab("mend").await?;
    operator.start().await?;
    namespace.kubectl("delete pods --all --grace-period=1 --ignore-not-found").await?;
    namespace.remove().await.map(|()| outages)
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
