//! `kubectl dragonfly preflight`, before a move from the Go operator.

use anyhow::Result;
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::plugin::says;
use dragonfly_suite::{eventually, upstream};
use serde_json::{Value, json};

use crate::alone;

async fn versions(namespace: &Namespace) -> Result<String> {
    namespace.kubectl("get dragonflies,statefulsets,services,pods,networkpolicies -o jsonpath={.items[*].metadata.resourceVersion}").await
}

fn policy(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec})
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn it_changes_nothing_and_what_it_foretells_happens() -> Result<()> {
    alone("preflight", async |namespace, operator| {
        operator.stop().await?;
        let cache = upstream::instance(namespace, false).await?;
        // With no pod that is not yet Ready, Kubernetes changes nothing either.
        namespace.await_value("StatefulSet", "cache", "/status/availableReplicas", json!(2)).await?;
        let before = versions(namespace).await?;
        let changes = ["The Service cache also selects", "To correct first: 0", "will restart: 0"];
        says(namespace, "preflight", 0, &changes).await?;
        assert_eq!(versions(namespace).await?, before);
        let all = dragonfly_suite::plugin::plugin(namespace, "preflight --image-only", 0).await?;
        assert!(!all.contains("Lacks:"), "the chart's own Deployment: {all}");

        let home = format!("preflight --operator-namespace={}", namespace.name);
        namespace.apply(policy("quiet", json!({"podSelector": {}, "policyTypes": ["Egress"]}))).await?;
        says(namespace, &home, 1, &["Egress in the NetworkPolicy", "/quiet"]).await?;
        namespace.kubectl("delete networkpolicy quiet").await?;
        let label = |value| format!("label namespace {} pod-security.kubernetes.io/enforce{value}", namespace.name);
        namespace.kubectl(&label("=restricted")).await?;
        cache.edit(json!({"containerSecurityContext": {"runAsUser": 0}})).await?;
        eventually("the policy is in force", async || says(namespace, "preflight", 1, &["refuse its next pod", "PodSecurity"]).await).await?;
        namespace.kubectl(&label("-")).await?;

        let image = "dragonflydb/dragonfly:v1.40.1";
        namespace.apply(policy("shut", json!({"podSelector": {}, "ingress": [{"from": [{"podSelector": {}}]}]}))).await?;
        cache.edit(json!({"containerSecurityContext": null, "networkPolicyEnabled": false, "image": image})).await?;
        let foretold = ["Ingress in the NetworkPolicy", "/shut", "cache-0, since its image", "will restart: 2"];
        says(namespace, "preflight", 1, &foretold).await?;
        let pods = cache.uids().await?;
        operator.start().await?;
        cache.await_reason("Available", "AdminPortBlocked").await?;
        cache.edit(json!({"networkPolicyEnabled": true})).await?;
        cache.await_replaced(&pods).await?;
        cache.await_keys(0..100).await
    })
    .await
}
