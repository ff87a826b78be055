//! This operator's image in a Deployment, a ClusterRole and a CRD that were made for the Go operator.

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::{Namespace, text};
use dragonfly_suite::instance::Instance;
use dragonfly_suite::plugin::says;
use dragonfly_suite::{eventually, upstream};
use futures::FutureExt;
use serde_json::{Value, json};

use crate::alone;
use crate::rights::go_operators_rules;

const CRD: &str = "crd dragonflies.dragonflydb.io";
const NAME: &str = "own-operator";

/// With no pod, so that its image need not exist.
async fn install(home: &Namespace) -> Result<()> {
    let object = |version, kind, name: &str| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}});
    home.apply(object("v1", "ServiceAccount", NAME)).await?;
    let mut rules = go_operators_rules();
    rules.as_array_mut().into_iter().for_each(|rules| {
        rules.push(
            json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["*"]}),
        )
    });
    let mut role = object("rbac.authorization.k8s.io/v1", "ClusterRole", NAME);
    role["rules"] = rules;
    home.apply(role).await?;
    home.kubectl(&format!(
        "create clusterrolebinding {} --clusterrole={NAME} --serviceaccount={0}:{NAME}",
        home.name
    ))
    .await?;
    let labels = json!({"control-plane": "controller-manager"});
    let manager = json!({
        "name": "manager",
        "image": "docker.dragonflydb.io/dragonflydb/operator:v1.6.1",
        "command": ["/manager"],
        "args": ["--health-probe-bind-address=:8081", "--metrics-bind-address=127.0.0.1:8080", "--leader-elect"],
        "resources": {"limits": {"memory": "128Mi"}},
    });
    let pod = json!({"serviceAccountName": NAME, "securityContext": {"runAsNonRoot": true}, "containers": [manager]});
    let mut deployment = object("apps/v1", "Deployment", NAME);
    deployment["spec"] = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    home.apply(deployment).await
}

async fn set_versions(namespace: &Namespace, versions: &Value) -> Result<()> {
    let mut crd: Value =
        serde_json::from_str(&namespace.kubectl(&format!("get {CRD} -o json")).await?)?;
    crd["spec"]["versions"] = versions.clone();
    namespace.kubectl_with(&["replace", "--filename=-"], &crd.to_string()).await.map(drop)
}

/// As in the Go operator's, the status has two fields.
fn with_only_phase(versions: &Value) -> Value {
    let mut versions = versions.clone();
    versions[0]["subresources"] = json!({"status": {}});
    versions[0]["schema"]["openAPIV3Schema"]["properties"]["status"] = json!({"type": "object", "properties": {"phase": {"type": "string"}, "isRollingUpdate": {"type": "boolean"}}});
    versions
}

async fn swap_and_fail_over(namespace: &Namespace, image: &str) -> Result<Instance> {
    let cache = upstream::instance(namespace, false).await?;
    install(namespace).await?;
    let lacks = [
        "The CRD is the Go operator's",
        "list, update, watch secrets",
        "JOB_IMAGE",
        "will restart: 0",
    ];
    says(namespace, "preflight --image-only", 0, &lacks).await?;

    let (master, pods, load) = (cache.endpoints().await?, cache.uids().await?, cache.load().await?);
    namespace.kubectl(&format!("set image deployment/{NAME} manager={image}")).await?;
    namespace.kubectl(&format!("scale deployment/{NAME} --replicas=1")).await?;
    for lack in ["dragonflydb.io/status", "dragonflyusers", "persistentvolumeclaims"] {
        cache.await_message("Permitted", lack).await?;
    }
    let failed = cache.check_lossless(load).await?.failed;
    assert_eq!((failed, cache.endpoints().await?, &cache.uids().await?), (0, master, &pods));
    assert_eq!(cache.object().await?["status"], json!({"phase": "Ready"}));
    says(namespace, "doctor cache", 0, &["nothing is wrong", "Not Permitted"]).await?;

    cache.survive_a_crash(0..100).await?;
    let load = cache.load().await?;
    cache.request("restart", "swapped").await?;
    cache.await_replaced(&pods).await?;
    cache.check_lossless(load).await.map(|_| cache)
}

#[tokio::test]
async fn with_only_its_image_swapped_it_adopts_fails_over_and_lists_what_it_lacks() -> Result<()> {
    alone("swapped", async |namespace, operator| {
        operator.stop().await?;
        let installed = operator.0.get("Deployment", "dragonfly-operator").await?;
        let image = text(&installed["spec"]["template"]["spec"]["containers"][0]["image"]);
        let versions = serde_json::from_str(&namespace.kubectl(&format!("get {CRD} -o jsonpath={{.spec.versions}}")).await?)?;
        set_versions(namespace, &with_only_phase(&versions)).await?;
        let outcome = std::panic::AssertUnwindSafe(swap_and_fail_over(namespace, &image)).catch_unwind().await;
        set_versions(namespace, &versions).await?;
        let outcome = async {
            let cache = outcome.map_err(|_| anyhow::anyhow!("an assertion failed"))??;
            let record = cache.status().await?.record;
            cache.request("switchover", "best").await?;
            eventually("the status is back in its place", async || {
                let object = cache.object().await?;
                ensure!(object["metadata"]["annotations"]["dragonflydb.io/status"].is_null());
                ensure!(object["status"]["record"]["epoch"].as_i64() > record.as_ref().map(|it| it.epoch));
                Ok(())
            })
            .await?;
            cache.await_keys(0..100).await
        };
        let outcome = outcome.await;
        // It watches every namespace, so it must be gone before the chart's is back.
        namespace.kubectl(&format!("delete deployment/{NAME} clusterrolebinding/{} --cascade=foreground --ignore-not-found", namespace.name)).await?;
        outcome
    })
    .await
}
