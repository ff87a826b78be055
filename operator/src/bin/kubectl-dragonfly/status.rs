//! `status`: the operator's view, with what the servers and the nodes add to it.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use dragonfly_api::{BackupsStatus, LastSnapshot, MasterChange, condition};
use dragonfly_operator::instance::state::pods;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::json;

use crate::instance::Instance;
use crate::kubectl::Kubectl;
use crate::reading::Reading;
use crate::table::{age, or_dash, size, table, titled};
use crate::{cluster, say};

const REFRESH: Duration = Duration::from_secs(2);
const ZONES: &str = r#"--output=jsonpath={range .items[*]}{.metadata.name} {.metadata.labels.topology\.kubernetes\.io/zone}{"\n"}{end}"#;

#[derive(clap::Args)]
pub struct Options {
    /// Unset: every instance in the namespace.
    name: Option<String>,
    /// Show it again whenever it changes.
    #[arg(short, long)]
    watch: bool,
    /// A format for programs.
    #[arg(short, long)]
    output: Option<Format>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    namespace: String,
    name: String,
    phase: Option<String>,
    service: String,
    master: Option<String>,
    pods: Vec<PodSummary>,
    last_snapshot: Option<LastSnapshot>,
    backups: Option<BackupsStatus>,
    master_changes: Vec<MasterChange>,
    conditions: Vec<Condition>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PodSummary {
    name: String,
    role: Option<String>,
    sync: Option<String>,
    ready: bool,
    node: Option<String>,
    zone: Option<String>,
    lag: Option<u64>,
    keys: Option<u64>,
    memory_bytes: Option<u64>,
    max_memory_bytes: Option<u64>,
    /// Why the server could not be asked.
    error: Option<String>,
}

pub async fn show(kubectl: &Kubectl, Options { name, watch, output }: Options) -> Result<()> {
    // Many may read their own namespace, but no node.
    let nodes = kubectl.run(&["get", "nodes", ZONES], b"").await.unwrap_or_default();
    let zones = nodes.lines().filter_map(|line| line.trim().split_once(' ')).collect();
    let mut shown = String::new();
    loop {
        let mut all = Vec::new();
        let (clusters, instances) = Instance::with_clusters(kubectl, name.as_deref()).await?;
        for instance in instances {
            all.push(summarize(&instance, &Reading::of_all(kubectl, &instance.pods).await, &zones));
        }
        let data = match Vec::from_iter(clusters.iter().map(cluster::summarize)) {
            clusters if !clusters.is_empty() => json!({"clusters": clusters, "items": all}),
            _ if name.is_some() => json!(all.first()),
            _ => json!({"items": all}),
        };
        let described = clusters.iter().map(cluster::describe).chain(all.iter().map(describe));
        let text = match output {
            Some(Format::Json) => serde_json::to_string_pretty(&data)?,
            Some(Format::Yaml) => format!("---\n{}", serde_saphyr::to_string(&data)?),
            None => described.collect::<Vec<_>>().join("\n"),
        };
        if text != shown {
            if watch && output.is_none() && std::io::stdout().is_terminal() {
                write!(std::io::stdout(), "\x1b[H\x1b[2J")?;
            }
            say(&text)?;
        }
        if !watch {
            return Ok(());
        }
        shown = text;
        tokio::time::sleep(REFRESH).await;
    }
}

fn summarize(
    instance: &Instance,
    readings: &[Result<Reading, String>],
    zones: &BTreeMap<&str, &str>,
) -> Summary {
    let status = instance.resource.status.clone();
    let lags: BTreeMap<_, _> = readings.iter().flatten().flat_map(|it| it.lags.clone()).collect();
    let pods = instance.pods.iter().zip(readings).map(|(pod, reading)| {
        let (name, server) = (pod.name_any(), reading.as_ref().ok());
        let state = status.pods.iter().find(|state| state.name == name);
        // The server's own word comes first, since the status may be old. A shut one has no role yet.
        let role = server.map(|server| match server.is_master {
            true => server.is_open.then(|| "master".into()),
            false => Some("replica".into()),
        });
        PodSummary {
            role: role.unwrap_or_else(|| state?.role.clone()),
            sync: state.map(|state| state.sync.clone()),
            ready: pods::has_condition(pod, "Ready"),
            node: pods::node(pod).map(String::from),
            zone: pods::node(pod).and_then(|node| Some(zones.get(node)?.to_string())),
            lag: pods::ip(pod).and_then(|ip| lags.get(&ip).copied()),
            keys: server.map(|server| server.keys),
            memory_bytes: server.and_then(|server| server.memory),
            max_memory_bytes: server.and_then(|server| server.max_memory),
            error: reading.as_ref().err().cloned(),
            name,
        }
    });
    Summary {
        namespace: instance.namespace(),
        name: instance.name.clone(),
        service: instance.service_name().into(),
        pods: pods.collect(),
        phase: status.phase,
        master: status.master,
        last_snapshot: status.last_snapshot,
        backups: status.backups,
        master_changes: status.master_changes,
        conditions: status.conditions,
    }
}

fn describe(summary: &Summary) -> String {
    let Summary { namespace, name, service, .. } = summary;
    let snapshot = summary
        .last_snapshot
        .as_ref()
        .map(|last| format!("{} ago, by {}: {}", age(&last.time), last.pod, last.file));
    let standby = summary.conditions.iter().find(|it| it.reason == "Standby");
    let route = match standby {
        Some(available) => format!("{service}. {}", available.message),
        None => format!("{service} -> {}", or_dash(&summary.master)),
    };
    let mut head = vec![
        ["Instance:".into(), format!("{namespace}/{name}")],
        ["Phase:".into(), or_dash(&summary.phase)],
        ["Service:".into(), route],
        ["Last snapshot:".into(), or_dash(&snapshot)],
    ];
    let runs = summary
        .backups
        .iter()
        .flat_map(|all| [("Last backup:", &all.last), ("Last test:", &all.last_test)]);
    head.extend(runs.map(|(title, run)| {
        let told = run.as_ref().map(|run| format!("{} ago: {}", age(&run.time), or_dash(&run.id)));
        [title.into(), or_dash(&told)]
    }));
    let wrong = summary
        .conditions
        .iter()
        .filter(|it| it.status != "True" && it.type_ != condition::AVAILABLE);
    head.extend(wrong.map(|it| [format!("Not {}:", it.type_), it.message.clone()]));
    head.extend(
        summary.pods.iter().filter_map(|pod| Some([format!("{}:", pod.name), pod.error.clone()?])),
    );

    let pods = summary.pods.iter().map(|pod| {
        let limit = pod.max_memory_bytes.map(|limit| format!(" of {}", size(limit)));
        let memory = pod.memory_bytes.map(|used| size(used) + &limit.unwrap_or_default());
        let (name, ready) = (pod.name.clone(), if pod.ready { "yes" } else { "no" }.into());
        let [role, sync, node, zone, memory] =
            [&pod.role, &pod.sync, &pod.node, &pod.zone, &memory].map(or_dash);
        [name, role, sync, ready, node, zone, or_dash(&pod.lag), or_dash(&pod.keys), memory]
    });
    let changes = summary.master_changes.iter().map(|change| {
        [
            format!("{} ago", age(&change.time)),
            or_dash(&change.from),
            change.to.clone(),
            change.cause.clone(),
        ]
    });
    let tables = [
        table(head),
        titled(["POD", "ROLE", "SYNC", "READY", "NODE", "ZONE", "LAG", "KEYS", "MEMORY"], pods),
        titled(["MASTER CHANGED", "FROM", "TO", "CAUSE"], changes),
    ];
    tables.into_iter().filter(|table| !table.is_empty()).collect::<Vec<_>>().join("\n")
}
