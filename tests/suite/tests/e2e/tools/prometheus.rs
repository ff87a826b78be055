//! The chart's monitors and rules under the Prometheus operator, with Prometheus in a pod.

use anyhow::Result;
use dragonfly_suite::cluster::{Namespace, run, text};
use dragonfly_suite::eventually;
use dragonfly_suite::instance::Instance;
use dragonfly_suite::pki::Certificate;
use serde_json::json;

use super::{built, image, install_crds, start};
use crate::alone;
use crate::monitoring::answer_at;

#[tokio::test]
#[ignore = "./dev try-tools runs it"]
async fn it_scrapes_through_the_policy_and_an_alert_leads_to_its_runbook() -> Result<()> {
    alone("prometheus", async |namespace, operator| {
        let home = Namespace::create("monitoring").await?;
        install_crds(&home, &["prometheus/example/prometheus-operator-crd"]).await?;
        let reloader = built("prometheus/bin/prometheus-config-reloader")?;
        image("prometheus", &[("prometheus", "/bin/prometheus"), (&reloader, "/bin/prometheus-config-reloader")], "/bin/prometheus").await?;
        let flags = "--web.listen-address=127.0.0.1:19092 --prometheus-config-reloader=lab/prometheus:1";
        let _controller = start("prometheus-operator", &format!("{} {flags}", built("prometheus/bin/operator")?), &[])?;
        let scrapers = json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": home.name}}}]);
        let monitors = ["serviceMonitor", "podMonitor"].map(|it| format!("{it}.enabled=true,{it}.interval=2s,{it}.timeout=2s")).join(",");
        operator.configure(&format!("--set {monitors},prometheusRule.enabled=true --set-json instanceNetworkPolicy.scrapers={scrapers}")).await?;
        home.kubectl(&format!("create clusterrolebinding {0} --clusterrole=view --serviceaccount={0}:default", home.name)).await?;
        // The lab's, which does not say so itself. The configuration is written for this version.
        let mut spec = json!({"image": "lab/prometheus:1", "version": "v2.34.0", "evaluationInterval": "2s"});
        for kind in ["serviceMonitor", "podMonitor", "rule"] {
            (spec[format!("{kind}Selector")], spec[format!("{kind}NamespaceSelector")]) = (json!({}), json!({}));
        }
        home.apply(json!({"apiVersion": "monitoring.coreos.com/v1", "kind": "Prometheus", "metadata": {"name": "main"}, "spec": spec})).await?;

        namespace.secret("tls", Certificate::new(None).await?.secret()?).await?;
        Instance::create(namespace, "closed", json!({"authentication": {"generatePassword": true}, "tlsSecretRef": {"name": "tls"}})).await?;
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        let address = eventually("Prometheus runs", async || {
            home.kubectl("wait --for=condition=Ready pod/prometheus-main-0 --timeout=5s").await?;
            Ok(text(&home.get("Pod", "prometheus-main-0").await?["status"]["podIP"]) + ":9090")
        })
        .await?;
        let ours = format!(r#"namespace="{}""#, namespace.name);
        answer_at(&address, &format!(r#"count(dragonfly_uptime_in_seconds{{{ours}, name="cache"}}) == 2"#)).await?;
        answer_at(&address, &format!(r#"dragonfly_uptime_in_seconds{{{ours}, name="closed"}}"#)).await?;
        cache.survive_a_crash(0..100).await?;
        answer_at(&address, &format!(r#"ALERTS{{{ours}, alertname="DragonflyFailedOver", alertstate="firing"}}"#)).await?;
        let alerts = run("curl", &["-fsS", &format!("http://{address}/api/v1/alerts")], "").await?;
        let alert = &serde_json::from_str::<serde_json::Value>(&alerts)?["data"]["alerts"][0];
        let page = run("curl", &["-fsS", &text(&alert["annotations"]["runbook_url"])], "").await?;
        assert!(page.contains(&text(&alert["labels"]["alertname"])), "{alert}");
        home.remove().await
    })
    .await
}
