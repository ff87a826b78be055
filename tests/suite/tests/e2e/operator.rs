//! The operator's process and its chart.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::{LEASE, Namespace, run, text};
use dragonfly_suite::instance::Instance;
use dragonfly_suite::{eventually, throughout};
use serde_json::{Value, json};

use crate::{alone, scenario};

async fn stays_untouched(instance: &Instance) -> Result<()> {
    throughout(Duration::from_secs(7), async || {
        ensure!(
            instance.object().await?["status"].is_null()
                && instance.namespace.operator_writes()?.is_empty(),
            "the operator acted"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn it_acts_only_with_the_lease_and_gives_it_up_when_it_stops() -> Result<()> {
    alone("lease", async |namespace, operator| {
        operator.leader().await?;
        operator.stop().await?;
        assert_eq!(operator.0.get("Lease", LEASE).await?["spec"]["holderIdentity"], Value::Null);
        let hold = async |seconds: u32| {
            operator
                .0
                .patch(
                    &format!("lease {LEASE}"),
                    json!({"spec": {"holderIdentity": "another", "leaseDurationSeconds": seconds}}),
                )
                .await
        };
        hold(600).await?;
        operator.start().await?;
        let cache = Instance::create(namespace, "cache", json!({})).await?;
        let untouched = stays_untouched(&cache).await;
        hold(1).await?;
        untouched?;
        cache.whole().await.map(drop)
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn it_keeps_to_its_namespaces_with_roles_alone() -> Result<()> {
    alone("watched", async |namespace, operator| {
        let (second, outside) = (Namespace::create("watched").await?, Namespace::create("outside").await?);
        let (watched, image) = (format!("watchNamespaces={{{},{}}}", namespace.name, second.name), "dragonflydb/dragonfly:v1.26.1");
        operator.configure(&format!("--set {watched} --set dragonflyImage={image} --set manager.extraArgs={{-zap-encoder=json}}")).await?;
        let ignored = Instance::create(&outside, "cache", json!({})).await?;
        Instance::create(&second, "cache", json!({})).await?.whole().await?;
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        assert_eq!(cache.pods().await?[0]["spec"]["containers"][0]["image"], image);
        // Its Role goes with it.
        namespace.kubectl(&format!("delete namespace {}", second.name)).await?;
        operator.restart().await?;
        cache.survive_a_crash(0..100).await?;
        stays_untouched(&ignored).await?;

        let account = "--as=system:serviceaccount:dragonfly-system:dragonfly-operator-controller-manager";
        namespace.kubectl(&format!("auth can-i get secrets {account}")).await?;
        assert!(outside.kubectl(&format!("auth can-i get secrets {account}")).await.is_err());
        assert!(outside.kubectl(&format!("auth can-i list pods {account}")).await.is_err());
        let log = operator.0.kubectl(&format!("logs {}", text(&operator.leader().await?["metadata"]["name"]))).await?;
        let lines: Vec<Value> = log.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        assert!(lines.iter().any(|line| line["reason"] == "Failover" && line["span"]["namespace"] == *namespace.name));
        outside.remove().await
    })
    .await
}

#[tokio::test]
async fn it_serves_health_and_metrics_and_keeps_secrets_out_of_its_log() -> Result<()> {
    scenario("endpoints", async |namespace| {
        namespace.kubectl("create secret generic auth --from-literal=password=hunter2").await?;
        let cache = Instance::create(
            namespace,
            "cache",
            json!({"authentication": {"passwordFromSecret": {"name": "auth", "key": "password"}}}),
        )
        .await?;
        cache.whole().await?;
        let operator = dragonfly_suite::cluster::Operator::installed().await?;
        let leader = operator.leader().await?;
        let fetch = async |path: &str| {
            run(
                "curl",
                &["-fsS", &format!("http://{}:{path}", text(&leader["status"]["podIP"]))],
                "",
            )
            .await
        };
        assert_eq!(
            (&*fetch("8081/healthz").await?, &*fetch("8081/readyz").await?),
            ("ok\n", "ok\n")
        );
        let available = format!(
            "dragonfly_operator_instance_available{{namespace=\"{}\",name=\"cache\"}} 1",
            namespace.name
        );
        eventually("the metrics show the instance", async || {
            let metrics = fetch("8080/metrics").await?;
            ensure!(
                metrics.contains(&available) && metrics.contains("dragonfly_operator_leader 1"),
                "{metrics}"
            );
            Ok(())
        })
        .await?;
        let log =
            operator.0.kubectl(&format!("logs {}", text(&leader["metadata"]["name"]))).await?;
        let objects = namespace.kubectl("get dragonflies,statefulsets,pods,events -o yaml").await?;
        assert!(log.contains(&namespace.name) && !(log + &objects).contains("hunter2"));
        Ok(())
    })
    .await
}
