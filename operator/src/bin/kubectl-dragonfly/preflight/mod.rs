//! `preflight`: what a move from the Go operator would do. It only reads, and asks in dry runs.

mod instances;
mod operator;
mod policies;
mod rights;

use std::process::ExitCode;

use anyhow::{Context, Result};
use dragonfly_api::keys;
use dragonfly_operator::instance::state::Stored;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;

use crate::instance::{Instance, KIND};
use crate::kubectl::Kubectl;
use crate::say;
use operator::Operator;

#[derive(clap::Args)]
pub struct Options {
    /// Where this operator will run. Unset: where the Go operator does.
    #[arg(long, value_name = "NAME")]
    operator_namespace: Option<String>,
    /// Only the image of the present Deployment is swapped. Otherwise the chart is installed.
    #[arg(long, conflicts_with = "operator_namespace")]
    image_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    /// It has to be corrected first.
    Blocks,
    Restarts,
    /// The operator goes on without it.
    Lacks,
    Changes,
    Unknown,
}

type Finding = (Level, String);

/// What every instance is checked against.
struct Cluster {
    operator: Operator,
    namespaces: Vec<Namespace>,
    policies: Vec<NetworkPolicy>,
}

impl Cluster {
    fn namespace(&self, name: &str) -> Namespace {
        let known = self.namespaces.iter().find(|it| it.name_any() == name);
        let mut namespace = known.cloned().unwrap_or_default();
        namespace.labels_mut().insert("kubernetes.io/metadata.name".into(), name.into());
        namespace
    }
}

/// Fails if anything has to be corrected first.
pub async fn run(kubectl: &Kubectl, options: Options) -> Result<ExitCode> {
    let (scope, servers) =
        (kubectl.every_namespace(), format!("--selector={}=dragonfly", keys::NAME));
    let (resources, pods, namespaces, policies, operator) = tokio::try_join!(
        async { kubectl.list::<Stored>(&[KIND, &scope]).await },
        async { kubectl.list::<Pod>(&["pods", &scope, &servers]).await },
        kubectl.list(&["namespaces"]),
        kubectl.list(&["networkpolicies", "--all-namespaces"]),
        Operator::planned(kubectl, &options),
    )
    .map_err(|error| anyhow::anyhow!("{error}"))
    .context("preflight must read the whole cluster")?;
    let cluster = Cluster { operator, namespaces, policies };
    let with_pods = |resource: Stored| {
        let own: Vec<_> =
            pods.iter().filter(|pod| pod.namespace() == resource.namespace()).cloned().collect();
        Instance::new(resource, &own)
    };
    let all: Vec<_> = resources.into_iter().map(with_pods).collect();

    let mut sections = vec![(
        cluster.operator.title(),
        operator::findings(kubectl, &cluster.operator, &all).await,
    )];
    for instance in &all {
        let title = format!("{}/{}", instance.namespace(), instance.name);
        sections.push((title, instances::findings(kubectl, &cluster, instance).await));
    }
    let count = |level| sections.iter().flat_map(|(_, all)| all).filter(|it| it.0 == level).count();
    let (blocks, restarts) = (count(Level::Blocks), count(Level::Restarts));
    for (title, mut findings) in sections {
        findings.sort_by_key(|(level, _)| *level);
        say(title)?;
        if findings.is_empty() {
            say("  Nothing was found.")?;
        }
        for (level, text) in findings {
            say(format!("  {:10}{text}", format!("{level:?}:")))?;
        }
        say("")?;
    }
    say(format!(
        "Instances: {}. To correct first: {blocks}. Pods that will restart: {restarts}.",
        all.len()
    ))?;
    Ok(if blocks == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
