//! What the commands do for a `DragonflyCluster`, and `reshard`.

use anyhow::{Result, bail, ensure};
use dragonfly_api::{DragonflyClusterStatus, condition, keys, limits};
use dragonfly_operator::instance::state::cluster::StoredCluster;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::instance::Instance;
use crate::kubectl::Kubectl;
use crate::requests::Waiting;
use crate::say;
use crate::table::{or_dash, table, titled};

pub const KIND: &str = "dragonflyclusters.dragonflydb.io";

#[derive(clap::Args)]
pub struct ReshardOptions {
    name: String,
    /// The new number of shards. Unset, it only shows the progress.
    #[arg(value_parser = clap::value_parser!(u16).range(1..=limits::SHARDS as i64))]
    shards: Option<u16>,
    /// Even out the shards' memory.
    #[arg(long)]
    rebalance: bool,
    /// Move no more slots.
    #[arg(long, conflicts_with = "resume")]
    pause: bool,
    /// Go on after a pause.
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    waiting: Waiting,
}

/// With no name, all of the namespace. None are found where the CRD or the right to list it lacks.
pub async fn chosen(kubectl: &Kubectl, name: Option<&str>) -> Vec<StoredCluster> {
    let mut all: Vec<StoredCluster> = kubectl.list(&[KIND]).await.unwrap_or_default();
    all.retain(|cluster| name.is_none_or(|name| cluster.name_any() == name));
    all
}

fn unmet(status: &DragonflyClusterStatus) -> impl Iterator<Item = (&str, &str, &str)> {
    let unmet = status.conditions.iter().filter(|it| it.status != "True");
    unmet.map(|it| (&*it.type_, &*it.reason, &*it.message))
}

fn progress(status: &DragonflyClusterStatus) -> String {
    let message = status.condition(condition::BALANCED).map_or("", |it| &it.message);
    let copied = status.copied_percent.map(|percent| format!(" {percent}% is copied."));
    let left =
        (status.slots_to_move > 0).then(|| format!(" {} slots are left.", status.slots_to_move));
    [message.to_owned(), copied.unwrap_or_default(), left.unwrap_or_default()].concat()
}

pub fn summarize(cluster: &StoredCluster) -> Value {
    json!({"namespace": cluster.namespace(), "name": cluster.name_any(), "status": cluster.status})
}

pub fn describe(cluster: &StoredCluster) -> String {
    let status = &cluster.status;
    let mut head = vec![
        ["Cluster:".into(), format!("{}/{}", or_dash(&cluster.namespace()), cluster.name_any())],
        [
            "Shards:".into(),
            format!("{} serving, of {} wanted", status.serving_shards, cluster.wanted()),
        ],
        ["Slots:".into(), progress(status)],
    ];
    let wrong = unmet(status).filter(|(type_, ..)| *type_ != condition::BALANCED);
    head.extend(wrong.map(|(type_, _, message)| [format!("Not {type_}:"), message.into()]));
    let all = status.slot_map.as_ref().map_or(&[][..], |map| &map.slots);
    let rows = all.iter().enumerate().map(|(at, slots)| {
        [cluster.shard_key(at).name, slots.len().to_string(), slots.to_string()]
    });
    [table(head), titled(["SHARD", "SLOTS", "RANGES"], rows)].join("\n")
}

/// What is wrong with the cluster itself, if anything. Each shard has a diagnosis of its own.
pub fn diagnosis(cluster: &StoredCluster) -> (bool, String) {
    let status = &cluster.status;
    let is_own = |(type_, reason, message): &(&str, &str, &str)| {
        let is_passing = ["Resharding", "RemovingShard", "RollingOut", "Pending"].contains(reason);
        ![condition::READY, condition::AVAILABLE].contains(type_)
            && !is_passing
            && !message.starts_with("Shard ")
    };
    let mut problems: Vec<_> = unmet(status).filter(is_own).map(|(.., message)| message).collect();
    if status.observed_generation != cluster.metadata.generation {
        problems.push(
            "No operator has seen this spec. It needs the chart's CRDs and RBAC permissions.",
        );
    }
    let verdict = if problems.is_empty() { "nothing is wrong" } else { "something is wrong" };
    let name = format!("{}/{}", or_dash(&cluster.namespace()), cluster.name_any());
    let lines: String =
        problems.iter().map(|problem| format!("\n\n  Problem: {problem}")).collect();
    (problems.is_empty(), format!("{name}: {verdict}. {}{lines}", progress(status)))
}

async fn patch(kubectl: &Kubectl, name: &str, patch: Value) -> Result<()> {
    let (object, patch) = (format!("{KIND}/{name}"), format!("--patch={patch}"));
    kubectl.run(&["patch", &object, "--type=merge", &patch], b"").await.map(drop)
}

/// Until `look` gives a result. Its error is what to tell meanwhile.
async fn follow(
    kubectl: &Kubectl,
    name: &str,
    waiting: Waiting,
    look: impl AsyncFn(&StoredCluster) -> Result<Result<String, String>>,
) -> Result<()> {
    let Some(mut watch) = waiting.begin() else {
        return say(format!("dragonflycluster/{name}: requested"));
    };
    loop {
        let cluster: StoredCluster = kubectl.get(&[&format!("{KIND}/{name}")]).await?;
        let news = match cluster.status.observed_generation == cluster.metadata.generation {
            true => match look(&cluster).await? {
                Ok(result) => return say(format!("dragonflycluster/{name}: {result}")),
                Err(news) => news,
            },
            false => "Waiting for the operator.".into(),
        };
        ensure!(
            watch.go_on(&news).await,
            "timed out; it goes on, and kubectl dragonfly doctor {name} says what it waits for"
        );
    }
}

pub async fn reshard(kubectl: &Kubectl, options: ReshardOptions) -> Result<()> {
    let ReshardOptions { name, shards, rebalance, pause, resume, waiting } = options;
    let request = rebalance.then(|| format!("{:.3}", Timestamp::now()));
    let spec = [
        ("shards", shards.map(Value::from)),
        ("pauseResharding", (pause || resume).then_some(pause.into())),
    ];
    let spec =
        Value::from_iter(spec.into_iter().filter_map(|(field, value)| Some((field, value?))));
    let annotations = Value::from_iter(request.iter().map(|value| (keys::REBALANCE, &**value)));
    if shards.is_some() || rebalance || pause || resume {
        patch(kubectl, &name, json!({"metadata": {"annotations": annotations}, "spec": spec}))
            .await?;
    }
    follow(kubectl, &name, waiting, async |cluster| {
        let status = &cluster.status;
        let rebalanced = status.slot_map.as_ref().and_then(|map| map.rebalanced.as_ref());
        match status.condition(condition::BALANCED).map_or("", |it| &it.reason) {
            "Balanced" | "ReshardingPaused" if pause => Ok(Ok("paused".into())),
            "Balanced" if request.is_none() || rebalanced == request.as_ref() => {
                Ok(Ok(progress(status)))
            }
            "ReshardingPaused" | "NoRoom" | "SlotsContested" | "ShardNotEmpty" => {
                bail!(progress(status))
            }
            _ => Ok(Err(progress(status))),
        }
    })
    .await
}

pub async fn restart(
    kubectl: &Kubectl,
    cluster: &StoredCluster,
    force: bool,
    waiting: Waiting,
) -> Result<()> {
    let (name, value) = (&cluster.name_any(), format!("{:.3}", Timestamp::now()));
    let is_paused = cluster.spec.template.as_ref().is_ok_and(|it| it.paused);
    ensure!(!is_paused, "spec.template.paused is set; unset it first");
    let shards = Instance::of_cluster(kubectl, name).await?;
    ensure!(
        force || !shards.iter().any(Instance::is_emptied_by_restart),
        "each shard of {name} has one pod and no PVC, so a restart empties it; set spec.template.replicas to 2 first, or add --force"
    );
    patch(kubectl, name, json!({"metadata": {"annotations": {keys::RESTART: value}}})).await?;
    follow(kubectl, name, waiting, async |cluster| {
        let shards = Instance::of_cluster(kubectl, name).await?;
        let pods = || shards.iter().flat_map(|shard| &shard.pods);
        let done =
            pods().filter(|pod| pod.annotations().get(keys::RESTART) == Some(&value)).count();
        let news = format!("{done} of {} pods restarted", pods().count());
        let is_ready =
            cluster.status.condition(condition::READY).is_some_and(|it| it.status == "True");
        Ok(if done == pods().count() && is_ready { Ok(news) } else { Err(news) })
    })
    .await
}
