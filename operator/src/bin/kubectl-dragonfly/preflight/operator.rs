//! Where and as what this operator will run, and what the cluster gives it there.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use dragonfly_operator::flags::Flags;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use kube::ResourceExt;
use serde_json::Value;

use super::{Finding, Level, Options, rights};
use crate::instance::{Instance, KIND};
use crate::kubectl::Kubectl;

/// As in the chart.
const OLDEST_MINOR: u32 = 30;
/// What this operator's pod is taken to need, and what each instance adds.
const MEBIBYTES: (f64, f64) = (32.0, 0.5);
const OTHER_CRDS: [(&str, &str); 4] = [
    ("dragonflyusers", "users"),
    ("dragonflybackups", "backups"),
    ("dragonflyrestores", "restores"),
    ("dragonflyclusters", "shards"),
];

pub struct Operator {
    pub namespace: String,
    /// Of its pods.
    pub labels: BTreeMap<String, String>,
    present: Option<Deployment>,
    keeps_deployment: bool,
}

fn pod(deployment: &Deployment) -> Option<&PodSpec> {
    deployment.spec.as_ref()?.template.spec.as_ref()
}

/// Mirrors keep the last parts of an image's name.
fn manager(deployment: &Deployment) -> Option<&Container> {
    pod(deployment)?.containers.iter().find(|container| {
        let image = container.image.as_deref().unwrap_or_default();
        ["dragonflydb/operator", "dragonfly-operator"].iter().any(|name| image.contains(name))
    })
}

impl Operator {
    pub async fn planned(kubectl: &Kubectl, options: &Options) -> Result<Self> {
        let mut found: Vec<Deployment> = kubectl.list(&["deployments", "--all-namespaces"]).await?;
        found.retain(|it| manager(it).is_some());
        // Only this operator's chart sets the variable.
        let is_ours = |it: &Deployment| manager(it).is_some_and(|it| has_variable(it, "JOB_IMAGE"));
        let present = found.into_iter().min_by_key(is_ours);
        let namespace =
            options.operator_namespace.clone().or(present.as_ref().and_then(Deployment::namespace));
        let Some(namespace) = namespace else {
            bail!(
                "no Deployment has an image named dragonflydb/operator; say with --operator-namespace where this one will run"
            );
        };
        let labels = match present.as_ref().filter(|_| options.image_only) {
            Some(it) => it
                .spec
                .as_ref()
                .and_then(|it| it.template.metadata.clone()?.labels)
                .unwrap_or_default(),
            None => [
                ("control-plane", "controller-manager"),
                ("app.kubernetes.io/name", "dragonfly-operator"),
            ]
            .map(|(key, value)| (key.into(), value.into()))
            .into(),
        };
        Ok(Self { namespace, labels, present, keeps_deployment: options.image_only })
    }

    pub fn title(&self) -> String {
        match self.present.as_ref().filter(|_| self.keeps_deployment) {
            Some(it) => {
                format!("The operator, in the Deployment {}/{}", self.namespace, it.name_any())
            }
            None => format!("The operator, from its chart in {}", self.namespace),
        }
    }
}

fn has_variable(container: &Container, name: &str) -> bool {
    container.env.iter().flatten().any(|it| it.name == name)
}

pub async fn findings(
    kubectl: &Kubectl,
    operator: &Operator,
    instances: &[Instance],
) -> Vec<Finding> {
    let unknown =
        |what: &str, error: anyhow::Error| vec![(Level::Unknown, format!("{what}: {error:#}"))];
    let mut all =
        version(kubectl).await.unwrap_or_else(|error| unknown("Kubernetes' version", error));
    all.extend(
        definitions(kubectl, operator).await.unwrap_or_else(|error| unknown("The CRDs", error)),
    );
    all.extend(webhooks(kubectl).await.unwrap_or_else(|error| unknown("The webhooks", error)));
    let Some(present) = &operator.present else { return all };
    if operator.keeps_deployment {
        let account =
            pod(present).and_then(|it| it.service_account_name.as_deref()).unwrap_or("default");
        let namespaces: BTreeSet<_> = instances.iter().map(Instance::namespace).collect();
        let lacking = rights::lacking(kubectl, &operator.namespace, account, &namespaces).await;
        all.extend(lacking.unwrap_or_else(|error| unknown("Its RBAC permissions", error)));
        all.extend(manager(present).into_iter().flat_map(|it| container(it, instances.len())));
    } else if present.namespace().as_ref() != Some(&operator.namespace) {
        all.push((Level::Changes, format!(
            "It shares no Lease with the Deployment {}/{}, so take each namespace from that before this one gets it.",
            present.namespace().unwrap_or_default(), present.name_any()
        )));
    }
    all
}

async fn version(kubectl: &Kubectl) -> Result<Vec<Finding>> {
    let version: Value =
        serde_json::from_str(&kubectl.run(&["get", "--raw=/version"], b"").await?)?;
    // Some providers append a plus.
    let minor: u32 = version
        .get("minor")
        .and_then(Value::as_str)
        .context("it has no minor")?
        .trim_end_matches('+')
        .parse()?;
    let cure = || format!("Kubernetes is 1.{minor}. Upgrade it to 1.{OLDEST_MINOR} or later.");
    Ok(Vec::from_iter((minor < OLDEST_MINOR).then(|| (Level::Blocks, cure()))))
}

async fn definitions(kubectl: &Kubectl, operator: &Operator) -> Result<Vec<Finding>> {
    let own: Value = kubectl.get(&[&format!("customresourcedefinitions/{KIND}")]).await?;
    let has = |path| own.pointer(path).is_some();
    let is_go = !has("/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/record");
    let mut all = Vec::new();
    if !operator.keeps_deployment {
        if has("/metadata/annotations/meta.helm.sh~1release-name")
            && !has("/metadata/annotations/helm.sh~1resource-policy")
        {
            all.push((Level::Blocks, "Uninstalling the Helm release that owns the CRD would delete every instance. First upgrade it with crds.keep=true.".into()));
        }
        all.extend(is_go.then(|| {
            (Level::Changes, "The CRD is replaced by one with more fields and rules.".into())
        }));
        return Ok(all);
    }
    all.extend(is_go.then(|| (Level::Lacks, "The CRD is the Go operator's, so specs can have only its fields, and each status is kept in an annotation.".into())));
    let served =
        kubectl.run(&["api-resources", "--api-group=dragonflydb.io", "--output=name"], b"").await?;
    for (plural, feature) in OTHER_CRDS.iter().filter(|(plural, _)| !served.contains(plural)) {
        all.push((Level::Lacks, format!("There is no CRD of {plural}, and so no {feature}.")));
    }
    Ok(all)
}

/// Those that stop a failover while they are down.
async fn webhooks(kubectl: &Kubectl) -> Result<Vec<Finding>> {
    use k8s_openapi::api::admissionregistration::v1::{RuleWithOperations, ValidatingWebhook};
    #[derive(serde::Deserialize)]
    struct Configuration {
        /// A mutating one has these fields too.
        #[serde(default)]
        webhooks: Vec<ValidatingWebhook>,
    }
    let kinds = "validatingwebhookconfigurations,mutatingwebhookconfigurations";
    let has = |list: &Option<Vec<String>>, any: &[&str]| {
        list.iter().flatten().any(|it| any.contains(&&**it))
    };
    let holds_failover = |rule: &RuleWithOperations| {
        has(&rule.operations, &["*", "UPDATE"])
            && has(&rule.api_groups, &["*", "", "dragonflydb.io", "coordination.k8s.io"])
            && has(
                &rule.resources,
                &["*", "*/*", "pods", "services", "leases", "dragonflies/status"],
            )
    };
    let all = kubectl.list::<Configuration>(&[kinds]).await?.into_iter().flat_map(|it| it.webhooks);
    let strict = all.filter(|it| {
        it.failure_policy.as_deref() != Some("Ignore")
            && it.rules.iter().flatten().any(holds_failover)
    });
    Ok(strict.map(|it| (Level::Unknown, format!(
        "Unless the webhook {} exempts the operator, nothing fails over while it is down.", it.name
    ))).collect())
}

fn container(manager: &Container, instances: usize) -> Vec<Finding> {
    let mut all = Vec::new();
    let words = manager.command.iter().flatten().skip(1).chain(manager.args.iter().flatten());
    let words: Vec<_> = words.cloned().collect();
    // Kubernetes has yet to expand a variable in them.
    if let Err(error) = Flags::check(&words)
        && !words.iter().any(|word| word.contains("$("))
    {
        all.push((Level::Blocks, format!("It would not start with these arguments: {error}")));
    }
    for (variable, effect) in [
        (
            "POD_IPS",
            "a lost leader is waited for until its Lease runs out, and servers listen on IPv4 only",
        ),
        ("JOB_IMAGE", "no backup or restore runs"),
    ] {
        all.extend(
            (!has_variable(manager, variable)).then(|| {
                (Level::Lacks, format!("The variable {variable} is not set, so {effect}."))
            }),
        );
    }
    let limit = manager
        .resources
        .as_ref()
        .and_then(|it| dragonfly_api::quantity::value(&it.limits.as_ref()?.get("memory")?.0));
    let needed = (MEBIBYTES.0 + MEBIBYTES.1 * instances as f64).ceil();
    if limit.is_some_and(|bytes| bytes < needed * f64::from(1 << 20)) {
        all.push((Level::Blocks, format!("Raise its memory limit to {needed}Mi.")));
    }
    all
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flag_that_is_not_known_and_too_little_memory_block() {
        let blocks = |arg: &str, instances| {
            let manager = json!({"name": "manager", "command": ["/manager"], "args": [arg], "resources": {"limits": {"memory": "128Mi"}}});
            let all = container(&serde_json::from_value(manager).unwrap(), instances);
            all.into_iter().find(|it| it.0 == Level::Blocks).map(|it| it.1)
        };
        assert_eq!(blocks("-leader-elect", 100), None);
        assert!(blocks("--webhook-port=1", 1).unwrap().contains("--webhook-port"));
        assert!(blocks("--leader-elect", 1000).unwrap().contains("532Mi"));
    }
}
