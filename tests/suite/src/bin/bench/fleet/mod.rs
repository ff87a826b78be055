//! One operator with up to a thousand instances, whose pods are simulated. Of the lab, only the API
//! server and etcd are left running, so this comes last.

mod nodes;
mod requests;
mod servers;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dragonfly_suite::cluster::{Namespace, Operator, lab, lab_state, spawn};
use dragonfly_suite::instance::{manifest, signal};
use dragonfly_suite::{build_path, upstream};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::process::Child;
use tokio::time::{Instant, sleep};

use crate::process::Process;
use crate::report::median_and_worst;
use nodes::{Nodes, PODS};
use requests::Requests;

const NAMESPACES: usize = 10;
/// Of pods, and of Secrets.
const BYSTANDERS: usize = 10_000;
const DEATHS: usize = 100;
const LONGEST_WAIT: Duration = Duration::from_secs(900);

/// An operator's process, logged in as an account whose requests the lab logs.
struct Running {
    child: Child,
    process: Process,
}

impl Running {
    fn start(program: &str, own_flags: &[&str]) -> Result<Self> {
        let kubeconfig = format!("--kubeconfig={}", lab_state("fleet.conf")?.display());
        let flags = [&*kubeconfig, "--metrics-bind-address=0", "--health-probe-bind-address=0"];
        let child = spawn(program, &[&flags, own_flags].concat(), &[("POD_NAMESPACE", "fleet")])?;
        Ok(Self { process: Process(child.id().context("it has ended")?), child })
    }

    async fn stop(&mut self) -> Result<()> {
        signal(&self.process.0.to_string(), "TERM").await?;
        Ok(self.child.wait().await.map(drop)?)
    }
}

async fn namespace(name: &str) -> Result<Namespace> {
    let namespace = Namespace::existing(name).await?;
    namespace.kubectl(&format!("create namespace {name}")).await?;
    namespace.kubectl("create serviceaccount default").await.map(|_| namespace)
}

async fn create_all(objects: impl Iterator<Item = (&Namespace, Value)>) -> Result<()> {
    let create = async |(namespace, object): (&Namespace, Value)| {
        namespace.create_now(&object).await.map(drop)
    };
    stream::iter(objects).map(Ok).try_for_each_concurrent(8, create).await
}

async fn prepare() -> Result<Nodes> {
    let installed = Operator::installed().await?;
    installed.0.kubectl("delete dragonflies,statefulsets --all --all-namespaces").await?;
    installed.stop().await?;
    for program in ["kube-controller-manager", "kube-scheduler", "kube-proxy", "coredns"] {
        lab(&format!("daemon-stop control {program}")).await?;
    }
    for node in 1..=3 {
        lab(&format!("node-stop {node}")).await?;
    }
    let home = namespace("fleet").await?;
    home.kubectl("create clusterrolebinding fleet --clusterrole=cluster-admin --serviceaccount=fleet:default").await?;
    let mut config: Value = serde_json::from_str(&home.kubectl("config view -o json").await?)?;
    config["users"][0]["user"] =
        json!({"token": home.kubectl("create token default --duration=24h").await?});
    std::fs::write(lab_state("fleet.conf")?, config.to_string())?;

    let mut namespaces = Vec::new();
    for number in 0..NAMESPACES {
        namespaces.push(namespace(&format!("fleet-{number}")).await?);
    }
    let others = namespace("bystanders").await?;
    let bystanders = (0..BYSTANDERS).flat_map(|number| {
        let metadata = json!({"name": format!("web-{number}"), "labels": {"app": "web"}});
        let spec = json!({"containers": [{"name": "web", "image": "web"}]});
        [
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": "x".repeat(1000)}}),
        ]
    });
    create_all(bystanders.map(|object| (&others, object))).await?;
    Ok(Nodes::new(namespaces))
}

/// Gives the time when `holds` had been true for each of the instances.
async fn await_all(
    instances: impl Iterator<Item = usize>,
    holds: impl Fn(usize) -> bool,
) -> Result<Instant> {
    let began = Instant::now();
    for instance in instances {
        while !holds(instance) {
            ensure!(began.elapsed() < LONGEST_WAIT, "gave up on {}", nodes::name(instance));
            sleep(Duration::from_millis(1).max(began.elapsed() / 100)).await;
        }
    }
    Ok(Instant::now())
}

/// The seconds until each Service leads to a new master. Kubelet tells of the deaths at once.
async fn fail_over(nodes: &Nodes, victims: &[usize]) -> Result<f64> {
    let began = Instant::now();
    let killed: Vec<_> = victims
        .iter()
        .map(|victim| Ok((*victim, nodes.kill_master(*victim)?)))
        .collect::<Result<_>>()?;
    let told = stream::iter(killed)
        .map(Ok)
        .try_for_each_concurrent(4, |(victim, ordinal)| nodes.report(victim, ordinal));
    let routed = await_all(victims.iter().copied(), |victim| nodes.master(victim).is_some());
    Ok((tokio::try_join!(told, routed)?.1 - began).as_secs_f64())
}

async fn revive(nodes: &Nodes, victims: &[usize]) -> Result<()> {
    Requests::from_now()?.await_quiet().await?;
    for victim in victims {
        nodes.start_pods(*victim).await?;
    }
    await_all(victims.iter().copied(), |victim| nodes.is_whole(victim)).await?;
    Requests::from_now()?.await_quiet().await.map(drop)
}

async fn rows(
    nodes: &Nodes,
    title: &str,
    start: impl Fn() -> Result<Running>,
    sizes: &[usize],
    runs: usize,
) -> Result<String> {
    let (mut rows, mut operator, mut made) = (String::new(), start()?, 0);
    for &size in sizes {
        let resource = |number| {
            (nodes.namespace(number), manifest(&nodes::name(number), json!({"replicas": PODS})))
        };
        create_all((std::mem::replace(&mut made, size)..size).map(resource)).await?;
        await_all(0..size, |instance| nodes.is_whole(instance)).await?;
        Requests::from_now()?.await_quiet().await?;

        let (period, mut idle) = (Duration::from_secs(6 * runs as u64), Requests::from_now()?);
        let spent = operator.process.cpu_seconds()?;
        sleep(period).await;
        let cpu = 100.0 * (operator.process.cpu_seconds()? - spent) / period.as_secs_f64();
        idle.count()?;
        let memory = operator.process.mebibytes("VmRSS")?;

        let (mut times, few): (_, Vec<_>) = (Vec::new(), (0..size.min(runs)).collect());
        for victim in few.chunks(1) {
            times.push(fail_over(nodes, victim).await?);
            sleep(Duration::from_millis(530)).await;
        }
        revive(nodes, &few).await?;
        let many: Vec<_> = (0..size.min(DEATHS)).collect();
        let together = fail_over(nodes, &many).await?;
        revive(nodes, &many).await?;
        let peak = operator.process.mebibytes("VmHWM")?;

        // A master that dies while no operator runs shows when the next one is ready to act.
        operator.stop().await?;
        let (began, mut restart) = (Instant::now(), Requests::from_now()?);
        operator = start()?;
        let acts = fail_over(nodes, &[size - 1]).await?;
        let quiet = (restart.await_quiet().await? - began).as_secs_f64();
        let peak = peak.max(operator.process.mebibytes("VmHWM")?);
        revive(nodes, &[size - 1]).await?;

        let per_minute = |count: usize| count as f64 * 60.0 / period.as_secs_f64();
        let row = format!(
            "| {title} | {size} | {memory:.0} / {peak:.0} MiB | {cpu:.1}% | {:.0} / {:.0} | {:.3} s | {together:.2} s | {acts:.1} / {quiet:.1} s | {} |\n",
            per_minute(idle.reads),
            per_minute(idle.writes),
            median_and_worst(times).0,
            restart.reads + restart.writes,
        );
        eprint!("{row}");
        rows += &row;
    }
    operator.stop().await.map(|()| rows)
}

/// `FLEETS` may give other sizes, rising and separated by commas.
pub async fn table(runs: usize) -> Result<String> {
    let sizes = std::env::var("FLEETS").unwrap_or("10,100,1000".into());
    let sizes: Vec<usize> =
        sizes.split(',').map(str::parse).collect::<Result<_, _>>().context("FLEETS")?;
    let nodes = prepare().await?;
    let measure = async {
        let mut table = String::from(
            "| Operator | Instances | Memory, idle / peak | Idle CPU | Idle reads / writes a minute | One failover | Up to 100 at once | Restart: acts / quiet | Its requests |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|\n",
        );
        let ours = || Running::start(&build_path("release/dragonfly-operator"), &[]);
        table += &rows(&nodes, "This one", ours, &sizes, runs).await?;
        match upstream::program() {
            Some(program) => {
                nodes.clear(sizes.last().copied().unwrap_or(0)).await?;
                table +=
                    &rows(&nodes, "Go", || Running::start(&program, &[]), &sizes, runs).await?;
            }
            None => println!("SKIPPED the Go operator's fleets: UPSTREAM_OPERATOR_BIN is not set"),
        }
        Ok(table)
    };
    tokio::select! { table = measure => table, Err(error) = nodes.run() => Err(error) }
}
