//! Everything under `examples/`.

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::{Namespace, text};
use dragonfly_suite::instance::Instance;
use dragonfly_suite::server::Connection;
use dragonfly_suite::{eventually, repository};
use futures::TryStreamExt;
use kube::runtime::WatchStreamExt;
use serde_json::{Value, json};

use crate::scenario;

#[tokio::test]
async fn every_example_becomes_ready() -> Result<()> {
    scenario("examples", async |namespace| {
        namespace.kubectl(&format!("apply -f {}", repository("examples"))).await?;
        let instances = namespace.list("Dragonfly", "").await?;
        assert!(instances.len() >= 3);
        for instance in instances {
            let instance = Instance::named(namespace, &text(&instance["metadata"]["name"]));
            instance.whole().await?;
            instance.await_protection("Protected", &[]).await?;
            // Only `orders` has its password generated.
            let (warning, port) = (
                instance.status().await?.admin_port_warning,
                Connection::open(&instance.ip(&instance.master().await?).await?, 9999).await?,
            );
            let is_closed = instance.name == "orders";
            assert_eq!(
                (warning.is_none(), port.run("DBSIZE").await.is_err()),
                (is_closed, is_closed)
            );
        }
        Ok(())
    })
    .await
}

pub fn example(file: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(&std::fs::read_to_string(repository(&format!(
        "examples/gitops/{file}"
    )))?)?)
}

/// Argo CD's check is Lua, which the server can run.
async fn argo_says(host: &Instance, instance: &Instance) -> Result<String> {
    let check = text(
        &example("argocd-cm.yaml")?["data"]["resource.customizations.health.dragonflydb.io_Dragonfly"],
    );
    let script = format!(
        "local obj = cjson.decode(ARGV[1]) local function health() {check} end return health().status"
    );
    host.admin(&host.master().await?)
        .await?
        .call(&["EVAL", &script, "0", &instance.object().await?.to_string()])
        .await
}

/// Flux's checks are CEL, which the API server can run: this policy refuses a trial edit with the verdict.
async fn install_flux_checks(namespace: &Namespace) -> Result<()> {
    let checks = example("flux-kustomization.yaml")?["spec"]["healthCheckExprs"][0].take();
    let refuse = |verdict: &str| json!({"expression": format!("!({})", text(&checks[verdict]).replace("status.conditions", "object.status.conditions")), "message": format!("flux:{verdict}")});
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": namespace.name}, "spec": spec});
    let policy = json!({
        "matchConstraints": {
            "objectSelector": {"matchLabels": {"trial": namespace.name}},
            "resourceRules": [{"apiGroups": ["dragonflydb.io"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["dragonflies"]}],
        },
        "validations": [refuse("failed"), refuse("current"), {"expression": "false", "message": "flux:waiting"}],
    });
    namespace.apply(object("ValidatingAdmissionPolicy", policy)).await?;
    namespace
        .apply(object(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": namespace.name, "validationActions": ["Deny"]}),
        ))
        .await
}

#[tokio::test]
async fn the_gitops_health_checks_read_real_statuses() -> Result<()> {
    scenario("gitops", async |namespace| {
        install_flux_checks(namespace).await?;
        let healthy = Instance::with_keys(namespace, json!({})).await?;
        let pending =
            Instance::create(namespace, "pending", json!({"nodeSelector": {"disk": "none"}}))
                .await?;
        let broken =
            Instance::create(namespace, "broken", json!({"tlsSecretRef": {"name": "absent"}}))
                .await?;
        for (instance, reason, argo, flux) in [
            (&healthy, "Applied", "Healthy", "current"),
            (&pending, "Applied", "Progressing", "waiting"),
            (&broken, "SecretMissing", "Degraded", "failed"),
        ] {
            instance.await_reason("SpecApplied", reason).await?;
            assert_eq!(argo_says(&healthy, instance).await?, argo);
            eventually("Flux's verdict is right", async || {
                let trial = namespace
                    .kubectl(&format!(
                        "label --dry-run=server dragonfly {} trial={}",
                        instance.name, namespace.name
                    ))
                    .await;
                ensure!(
                    trial.as_ref().is_err_and(|refusal| refusal
                        .to_string()
                        .contains(&format!("flux:{flux}"))),
                    "{trial:?}"
                );
                Ok(())
            })
            .await?;
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_phase_stays_ready_while_a_replica_is_away_and_through_a_switchover() -> Result<()> {
    scenario("phase", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        let api = kube::Api::<dragonfly_api::Dragonfly>::namespaced(
            namespace.client.clone(),
            &namespace.name,
        );
        let watch = kube::runtime::watcher(api, Default::default()).applied_objects().try_for_each(
            async |it| {
                assert_eq!(it.status.and_then(|status| status.phase).as_deref(), Some("Ready"));
                Ok(())
            },
        );
        let changes = async {
            let old = cache.master().await?;
            namespace
                .kubectl(&format!("delete pod {} --wait=false", cache.replicas().await?.remove(0)))
                .await?;
            cache.await_reason("Ready", "ReplicasNotReady").await?;
            cache.whole().await?;
            cache.request("switchover", "best").await?;
            cache.await_successor(&old).await?;
            cache.whole().await.map(drop)
        };
        tokio::select! { ended = watch => Ok(ended?), done = changes => done }
    })
    .await
}
