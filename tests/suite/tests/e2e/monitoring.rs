//! The chart's monitors, alerts and dashboard, on a real Prometheus that scrapes a failover.

use anyhow::{Context, Result, ensure};
use dragonfly_suite::cluster::{OPERATOR_NAMESPACE, items, lab_state, run, spawn, text};
use dragonfly_suite::instance::{Instance, claim, user_manifest};
use dragonfly_suite::pki::Certificate;
use dragonfly_suite::sharded::Sharded;
use dragonfly_suite::{backups, eventually, repository};
use serde_json::{Value, json};

use crate::scenario;

const ADDRESS: &str = "127.0.0.1:19090";
const ALL_ON: &str = "serviceMonitor.enabled=true,podMonitor.enabled=true,prometheusRule.enabled=true,grafanaDashboard.enabled=true,grafanaDashboard.grafanaOperator.enabled=true,crds.install=false,prometheusRule.snapshotMaxAgeSeconds=7200";

async fn rendered(kind: &str) -> Result<Value> {
    let chart = repository("charts/dragonfly-operator");
    let yaml = run(
        "helm",
        &["template", "dragonfly-operator", &chart, "-n", OPERATOR_NAMESPACE, "--set", ALL_ON],
        "",
    )
    .await?;
    let all: Vec<Value> = serde_saphyr::from_multiple(&yaml)?;
    all.into_iter().find(|object| object["kind"] == kind).with_context(|| format!("no {kind}"))
}

/// The job that the Prometheus operator would make of a monitor.
fn job(monitor: &Value, namespace: &str) -> Result<Value> {
    let (role, owner, endpoint, port) = match text(&monitor["kind"]).as_str() {
        "PodMonitor" => ("pod", "pod", &monitor["spec"]["podMetricsEndpoints"][0], "pod_container"),
        _ => ("endpoints", "service", &monitor["spec"]["endpoints"][0], "endpoint"),
    };
    let meta = |name: &str| [format!("__meta_kubernetes_{}", name.replace(['.', '/', '-'], "_"))];
    let keep = |name: &str, value: &Value| json!({"action": "keep", "source_labels": meta(name), "regex": value});
    let selector = monitor["spec"]["selector"]["matchLabels"].as_object().context("no selector")?;
    let mut steps: Vec<_> =
        selector.iter().map(|(key, value)| keep(&format!("{owner}_label_{key}"), value)).collect();
    steps.push(keep(&format!("{port}_port_name"), &endpoint["port"]));
    steps.extend(
        [("namespace", "namespace"), ("pod_name", "pod")]
            .map(|(from, to)| json!({"source_labels": meta(from), "target_label": to})),
    );
    steps.extend(items(&endpoint["relabelings"]).iter().map(
        |step| json!({"source_labels": step["sourceLabels"], "target_label": step["targetLabel"], "regex": step["regex"].as_str().unwrap_or("(.*)"), "replacement": step["replacement"].as_str().unwrap_or("$1")}),
    ));
    let discovery = json!({"role": role, "kubeconfig_file": lab_state("pki/admin.conf")?, "namespaces": {"names": [namespace]}});
    Ok(
        json!({"job_name": role, "honor_labels": endpoint["honorLabels"] == true, "tls_config": {"insecure_skip_verify": endpoint["tlsConfig"]["insecureSkipVerify"] == true}, "kubernetes_sd_configs": [discovery], "relabel_configs": steps}),
    )
}

async fn answer(query: &str) -> Result<()> {
    answer_at(ADDRESS, query).await
}

/// Waits until a query has an answer.
pub async fn answer_at(address: &str, query: &str) -> Result<()> {
    eventually(&format!("{query} has data"), async || {
        let (url, form) = (format!("http://{address}/api/v1/query"), format!("query={query}"));
        let reply: Value = serde_json::from_str(
            &run("curl", &["-sS", &url, "--data-urlencode", &form], "").await?,
        )?;
        ensure!(!items(&reply["data"]["result"]).is_empty(), "{reply}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn every_alert_links_to_its_entry_in_the_runbook() -> Result<()> {
    let (rules, runbook) = (
        rendered("PrometheusRule").await?,
        std::fs::read_to_string(repository("docs/runbook.md"))?,
    );
    let alerts = items(&rules["spec"]["groups"][0]["rules"]);
    let entries: Vec<_> = runbook.lines().filter_map(|line| line.strip_prefix("## ")).collect();
    assert_eq!(alerts.iter().map(|alert| text(&alert["alert"])).collect::<Vec<_>>(), entries);
    // The tests that stop the operator wait for this one.
    scenario("runbook", async |_| {
        for (alert, entry) in alerts.iter().zip(&entries) {
            let link = text(&alert["annotations"]["runbook_url"]);
            let (url, anchor) = link.split_once('#').context("no anchor")?;
            let page = eventually("it is served", async || run("curl", &["-fsSm5", url], "").await)
                .await?;
            assert!(page.contains(&format!(r#"<h2 id="{anchor}">{entry}<"#)), "{link}");
        }
        Ok(())
    })
    .await?;
    assert!(rules.to_string().contains("> 7200"));
    let map = rendered("ConfigMap").await?;
    assert_eq!(
        rendered("GrafanaDashboard").await?["spec"]["configMapRef"]["name"],
        map["metadata"]["name"]
    );
    Ok(())
}

#[tokio::test]
async fn a_failover_fires_its_alert_and_fills_the_panels() -> Result<()> {
    scenario("monitored", async |namespace| {
        let folder = lab_state(&namespace.name)?.display().to_string();
        let jobs = [job(&rendered("ServiceMonitor").await?, OPERATOR_NAMESPACE)?, job(&rendered("PodMonitor").await?, &namespace.name)?];
        let config = json!({"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": ["rules.yaml"], "scrape_configs": jobs});
        std::fs::create_dir(&folder)?;
        std::fs::write(format!("{folder}/rules.yaml"), rendered("PrometheusRule").await?["spec"].to_string())?;
        std::fs::write(format!("{folder}/config.yaml"), config.to_string())?;
        let flags = [format!("--config.file={folder}/config.yaml"), format!("--storage.tsdb.path={folder}/data"), format!("--web.listen-address={ADDRESS}")];
        let _prometheus = spawn("prometheus", &flags.each_ref().map(String::as_str), &[])?;

        Sharded::create(namespace, "big", json!({"shards": 1})).await?;
        if cfg!(real_server) {
            namespace.secret("tls", Certificate::new(None).await?.secret()?).await?;
            let spec = json!({"authentication": {"generatePassword": true}, "tlsSecretRef": {"name": "tls"}});
            Instance::create(namespace, "closed", spec).await?;
            answer(r#"dragonfly_uptime_in_seconds{name="closed"}"#).await?;
            namespace.kubectl("delete dragonfly closed").await?;
        }
        let spec = json!({"replicas": 2, "snapshot": {"persistentVolumeClaimSpec": claim(), "cron": "0 0 1 1 *"}});
        let cache = Instance::with_keys(namespace, spec).await?;
        let user = json!({"instanceSelector": {"matchExpressions": [{"key": "dragonflydb.io/cluster", "operator": "DoesNotExist"}]}, "passwordFromSecret": {"name": "missing", "key": "password"}});
        namespace.apply(user_manifest("app", user)).await?;
        cache.request("snapshot", "1").await?;
        let ours = format!(r#"namespace="{}""#, namespace.name);
        answer(&format!("time() - dragonfly_operator_instance_snapshot_timestamp_seconds{{{ours}}} < 600")).await?;
        answer(&format!("dragonfly_operator_instance_snapshot_schedule_timestamp_seconds{{{ours}}}")).await?;
        cache.edit(json!({"backup": {"storage": backups::storage(&namespace.name), "schedule": "@yearly"}})).await?;
        cache.back_up().await?.ends("SecretMissing").await?;
        answer(&format!(r#"ALERTS{{{ours}, alertname="DragonflyBackupFailing", reason="BackupFailed"}}"#)).await?;
        answer(&format!("dragonfly_operator_instance_backup_schedule_timestamp_seconds{{{ours}}}")).await?;
        backups::add_keys(namespace).await?;
        cache.back_up().await?.completes().await?;
        cache.restore(json!({"test": true})).await?.completes().await?;
        cache.survive_a_crash(0..100).await?;
        answer(&format!(r#"ALERTS{{{ours}, name="cache", alertname="DragonflyFailedOver", alertstate="firing"}}"#)).await?;
        answer(&format!(r#"ALERTS{{{ours}, name="app", alertname="DragonflyUserNotReady"}}"#)).await?;
        cache.edit(json!({"rollout": {"paused": true}, "podMetadata": {"labels": {"a": "b"}}})).await?;
        answer(&format!("dragonfly_operator_instance_pods_outdated{{{ours}}} == 2")).await?;

        let dashboard: Value = serde_json::from_str(&text(&rendered("ConfigMap").await?["data"]["dragonfly.json"]))?;
        let panels = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])).map(|target| text(&target["expr"]));
        let variables = items(&dashboard["templating"]["list"]).iter().filter_map(|variable| {
            Some(variable["query"].as_str()?.strip_prefix("label_values(")?.rsplit_once(',')?.0.to_owned())
        });
        for query in panels.chain(variables) {
            let query = query.replace("$namespace", &namespace.name).replace("$name", "cache").replace("$__rate_interval", "10m");
            // The stand-in has no metrics, so there Prometheus only parses the query.
            let has_data = cfg!(real_server) || query.contains("dragonfly_operator_");
            answer(&if has_data { query } else { format!("({query}) or vector(0)") }).await?;
        }
        Ok(())
    })
    .await
}
