//! The operator's Helm release.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{LEASE, Namespace, OPERATOR_NAMESPACE, run, text, words};
use crate::{eventually, repository};

pub struct Operator(pub Namespace);

impl Operator {
    pub async fn installed() -> Result<Self> {
        Namespace::existing(OPERATOR_NAMESPACE).await.map(Self)
    }

    /// `start` removes it again.
    pub async fn add_node_agent(&self) -> Result<()> {
        self.configure("--set nodeAgent.enabled=true --wait").await
    }

    /// Sets the chart's defaults, then `flags`, and waits until only the new pods are left.
    pub async fn configure(&self, flags: &str) -> Result<()> {
        let chart = repository("charts/dragonfly-operator");
        let upgrade = [
            "upgrade",
            "dragonfly-operator",
            &chart,
            "--namespace",
            OPERATOR_NAMESPACE,
            "--reset-values",
            "--force-conflicts",
        ];
        run("helm", &[&upgrade[..], &words(flags)].concat(), "").await?;
        eventually("the operator's pods are as configured", async || {
            let deployment = self.0.get("Deployment", "dragonfly-operator").await?;
            let (status, wanted) =
                (&deployment["status"], deployment["spec"]["replicas"].as_u64().unwrap_or(0));
            ensure!(status["observedGeneration"] == deployment["metadata"]["generation"]);
            ensure!(
                ["updatedReplicas", "readyReplicas"]
                    .iter()
                    .all(|count| status[count].as_u64().unwrap_or(0) == wanted)
            );
            ensure!(self.pods().await?.len() as u64 == wanted);
            Ok(())
        })
        .await
    }

    /// Without the node agent's.
    async fn pods(&self) -> Result<Vec<Value>> {
        self.0.list("Pod", "control-plane=controller-manager").await
    }

    pub async fn stop(&self) -> Result<()> {
        self.configure("--set replicaCount=0").await
    }

    pub async fn start(&self) -> Result<()> {
        self.configure("").await
    }

    /// Replaces its pods, and waits until one of the new ones leads.
    pub async fn restart(&self) -> Result<()> {
        self.0.kubectl("delete pods --all").await?;
        self.leader().await.map(drop)
    }

    /// The number of the leader's node.
    pub async fn leaders_node(&self) -> Result<String> {
        Ok(text(&self.leader().await?["spec"]["nodeName"]).replace("node-", ""))
    }

    /// The number of a node that runs no operator.
    pub async fn other_node(&self) -> Result<String> {
        let pods = self.pods().await?;
        let is_free =
            |node: &&str| pods.iter().all(|pod| pod["spec"]["nodeName"] != format!("node-{node}"));
        Ok(["1", "2", "3"].into_iter().find(is_free).context("every node runs an operator")?.into())
    }

    pub async fn leaders_process(&self) -> Result<String> {
        self.0.process(&text(&self.leader().await?["metadata"]["name"]), "manager").await
    }

    /// The pod that holds the Lease.
    pub async fn leader(&self) -> Result<Value> {
        eventually("an operator leads", async || {
            let holder = text(&self.0.get("Lease", LEASE).await?["spec"]["holderIdentity"]);
            self.0.get("Pod", holder.split_once('_').context("nobody holds the Lease")?.0).await
        })
        .await
    }
}
