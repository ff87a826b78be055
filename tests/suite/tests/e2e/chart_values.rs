//! The chart, with its own values and with files that were written for the Go operator's.

use anyhow::{Context, Result};
use dragonfly_suite::cluster::{run, text};
use dragonfly_suite::repository;
use serde_json::{Value, json};

/// The API server must take what it gives.
async fn render(values: &Value) -> Result<Vec<Value>> {
    let chart = repository("charts/dragonfly-operator");
    let args = ["template", "trial", &chart, "--set=crds.install=false", "--values=-"];
    let all: Vec<Value> =
        serde_saphyr::from_multiple(&run("helm", &args, &values.to_string()).await?)?;
    let built_in = all.iter().filter(|it| it["kind"] != "ServiceMonitor").map(Value::to_string);
    run("kubectl", &["create", "--dry-run=server", "--filename=-"], &built_in.collect::<String>())
        .await?;
    Ok(all)
}

async fn deployment(values: Value) -> Result<Value> {
    render(&values)
        .await?
        .into_iter()
        .find(|it| it["kind"] == "Deployment")
        .context("no Deployment")
}

fn image(image: Value) -> Value {
    json!({"manager": {"image": image}})
}

#[tokio::test]
async fn what_cannot_be_carried_out_is_refused_by_its_key() {
    let go = "the Go operator's";
    for (values, words) in [
        (image(json!({"pullPolicy": "always"})), &["pullPolicy"][..]),
        (json!({"nodeAgent": {"enable": true}}), &["nodeAgent", "enable"]),
        (json!({"prometheusRule": {"enabled": true, "disabled": ["Typo"]}}), &["name one of"]),
        (
            json!({"rbacProxy": {"enabled": true}}),
            &["rbacProxy.enabled", go, "service.metricsPort"],
        ),
        (
            image(json!({"repository": "docker.dragonflydb.io/dragonflydb/operator"})),
            &["manager.image.repository", go],
        ),
        (
            image(
                json!({"repository": "mirror.example.com/dragonflydb/operator", "tag": "v1.6.1"}),
            ),
            &["manager.image.repository", "manager.image.tag"],
        ),
        (image(json!({"tag": "v1.1.11@sha256:0"})), &["manager.image.tag", go]),
    ] {
        let refusal = render(&values).await.unwrap_err().to_string();
        assert!(words.iter().all(|word| refusal.contains(word)), "{refusal}");
    }
}

#[tokio::test]
async fn keys_that_the_go_operators_chart_ignores_are_named_and_change_nothing() -> Result<()> {
    let stray = json!({
        "resources": {"limits": {"cpu": 1}},
        "image": {"tag": "v1.6.1"},
        "kube-rbac-proxy": {"enabled": false},
        "serviceMonitor": {"enable": true},
        "rbacProxy": {"enabled": false, "resources": {}},
    });
    let (plain, mut with) = (deployment(json!({})).await?, deployment(stray).await?);
    assert_eq!(plain["metadata"]["annotations"], json!({}));
    assert_eq!(
        Vec::from_iter(
            text(&with["metadata"]["annotations"]["dragonflydb.io/ignored-values"]).lines()
        ),
        [
            "image (use manager.image)",
            "kube-rbac-proxy",
            "resources (use manager.resources)",
            "rbacProxy.resources",
            "serviceMonitor.enable (use serviceMonitor.enabled)"
        ]
    );
    with["metadata"]["annotations"] = json!({});
    assert_eq!(with, plain);
    Ok(())
}

#[tokio::test]
async fn loose_types_and_a_low_limit_keep_their_intent() -> Result<()> {
    let found = deployment(json!({
        "replicaCount": "1",
        "podLabels": {"team": "data"},
        "podAnnotations": null,
        "additionalLabels": null,
        "deploymentLabels": null,
        "imagePullSecrets": {},
        "serviceMonitor": {"enabled": true, "labels": null},
        "manager": {"image": {"tag": 20}, "extraArgs": {}, "tolerations": {}, "nodeSelector": [], "resources": {"limits": {"cpu": "100m"}}},
    }))
    .await?;
    let (pod, manager) =
        (&found["spec"]["template"], &found["spec"]["template"]["spec"]["containers"][0]);
    assert_eq!(
        (&found["spec"]["replicas"], &pod["metadata"]["labels"]["team"]),
        (&json!(1), &json!("data"))
    );
    assert_eq!(manager["image"], "dragonfly-operator:20");
    assert_eq!(manager["resources"]["requests"]["cpu"], "100m");
    Ok(())
}
