//! Faults on an instance of this operator, at its default settings.

use anyhow::Result;
use dragonfly_suite::cluster::{Namespace, Operator, lab};
use dragonfly_suite::instance::{Instance, signal};
use dragonfly_suite::load::Target;
use serde_json::json;

use crate::report::Run;
use crate::{Case, measure};

pub async fn runs(
    namespace: &Namespace,
    operator: &Operator,
    case: Case,
    count: usize,
) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    // A new instance each time, or kubelet's growing restart delay would be part of the result.
    for number in 0..count {
        let (name, spec) = (format!("run{number}"), json!({"replicas": 3}));
        let node = match case {
            Case::PowerLoss => Some(operator.other_node().await?),
            Case::PowerLossWithLeader => Some(operator.leaders_node().await?),
            _ => None,
        };
        let instance = match &node {
            Some(node) => Instance::with_master_on(namespace, &name, node, 1, spec).await?,
            None => Instance::create(namespace, &name, spec).await?,
        };
        let process = instance.process(&instance.whole().await?).await?;
        let fault = async || match &node {
            Some(node) => lab(&format!("node-stop {node}")).await.map(drop),
            None => signal(&process, if case == Case::Hung { "STOP" } else { "KILL" }).await,
        };
        runs.push(measure(Target::Address(instance.cluster_ip().await?), fault).await?);
        namespace.kubectl(&format!("delete dragonfly {name}")).await?;
        if let Some(node) = node {
            lab("mend").await?;
            operator
                .0
                .kubectl(&format!("delete pods --field-selector=spec.nodeName=node-{node}"))
                .await?;
            operator.start().await?;
        }
        namespace.kubectl("delete pods --all --grace-period=1 --ignore-not-found").await?;
    }
    Ok(runs)
}
