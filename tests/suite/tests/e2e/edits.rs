//! For every field: an edit gives the objects that a creation gives, and going back restores them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::{Namespace, text};
use dragonfly_suite::eventually;
use dragonfly_suite::instance::{Instance, claim, manifest};
use serde_json::{Value, json};

use crate::scenario;

/// A value for each field that differs from `plain`'s.
fn other_values() -> Value {
    let key = json!({"name": "all", "key": "value"});
    let metadata = json!({"labels": {"a": "1"}, "annotations": {"b": "2"}});
    let container = json!([{"name": "extra", "image": "lab/busybox:1"}]);
    let mut fields = json!({
        "replicas": 3, "image": "lab/other:1", "imagePullPolicy": "Never", "imagePullSecrets": [{"name": "all"}],
        "args": ["--maxclients=7"], "env": [{"name": "A", "value": "1"}], "resources": {"limits": {"memory": "1Gi"}},
        "memcachedPort": 11211, "authentication": {"passwordFromSecret": key, "protectAdminPort": true, "restrictCommands": true}, "aclFromSecret": key, "tlsSecretRef": {"name": "all"},
        "failover": {"hungTimeout": "1m"}, "rollout": {"paused": true, "maxUnavailable": 2}, "terminationGracePeriodSeconds": 99,
        "snapshot": {"persistentVolumeClaimSpec": claim(), "cron": "0 4 * * *"}, "tiering": {"persistentVolumeClaimSpec": claim()},
        "claimRetention": {"whenDeleted": "Delete"}, "serviceSpec": {"name": "front", "type": "NodePort", "labels": {"a": "1"}},
        "replicaOf": {"host": "elsewhere"}, "readService": {}, "headlessService": {}, "pdb": {"minAvailable": 1}, "networkPolicyEnabled": false,
    });
    let more = json!({
        "config": {"timeout": 5}, "networkPolicy": {"clients": [{"namespaceSelector": {}}]}, "enableReplicationReadinessGate": true, "customLivenessProbeConfigMap": {"name": "all"},
        "customReadinessProbeConfigMap": {"name": "all"}, "customStartupProbeConfigMap": {"name": "all"},
        "podMetadata": metadata, "labels": {"a": "1"}, "annotations": {"b": "2"}, "ownedObjectsMetadata": metadata,
        "initContainers": container, "additionalContainers": container, "additionalVolumes": [{"name": "extra", "emptyDir": {}}],
        "affinity": {"nodeAffinity": {}}, "topologySpreadConstraints": [{"maxSkew": 2, "topologyKey": "rack", "whenUnsatisfiable": "DoNotSchedule"}],
        "nodeSelector": {"disk": "ssd"}, "tolerations": [{"operator": "Exists"}], "priorityClassName": "high", "serviceAccountName": "own",
        "podSecurityContext": {"runAsUser": 5}, "skipFSGroup": true, "containerSecurityContext": {"runAsUser": 5},
    });
    let options = json!({
        "connectionSecret": {}, "envFrom": [{"configMapRef": {"name": "all"}}],
        "lifecycle": {"preStop": {"sleep": {"seconds": 1}}}, "dnsPolicy": "Default", "dnsConfig": {"searches": ["own.test"]},
        "hostAliases": [{"ip": "127.0.0.9", "hostnames": ["own.test"]}], "runtimeClassName": "own", "schedulerName": "own",
        "automountServiceAccountToken": false, "podTemplatePatch": {"spec": {"shareProcessNamespace": true}},
    });
    for others in [more, options] {
        fields.as_object_mut().unwrap().extend(others.as_object().unwrap().clone());
    }
    fields
}

/// What the operator made, without what the API server allocates.
async fn objects(namespace: &Namespace) -> Result<BTreeMap<String, Value>> {
    let mut all = BTreeMap::new();
    for kind in ["StatefulSet", "Service", "PodDisruptionBudget", "NetworkPolicy", "ConfigMap"] {
        for mut object in namespace.list(kind, "dragonflydb.io/instance").await? {
            for allocated in ["/spec/clusterIP", "/spec/clusterIPs", "/spec/ports/0/nodePort"] {
                object.pointer_mut(allocated).map(Value::take);
            }
            let metadata = &object["metadata"];
            let content = json!([
                metadata["labels"],
                metadata["annotations"],
                object["spec"],
                object["data"]
            ]);
            all.insert(format!("{kind} {}", text(&metadata["name"])), content);
        }
    }
    Ok(all)
}

async fn await_objects(
    instance: &Instance,
    wanted: &BTreeMap<String, Value>,
    what: &str,
) -> Result<()> {
    eventually(what, async || {
        let found = objects(&instance.namespace).await?;
        let wrong = found.iter().find(|(name, content)| wanted.get(*name) != Some(content));
        ensure!(
            found == *wanted,
            "{wrong:?}, but wanted {:?}",
            wrong.map(|(name, _)| wanted.get(name))
        );
        Ok(())
    })
    .await
}

/// A namespace in which no pod can be created, since only the objects matter.
async fn prepare(namespace: &Namespace) -> Result<()> {
    let pki = dragonfly_suite::cluster::lab_state("pki")?.display().to_string();
    namespace.kubectl("create quota none --hard=pods=0,persistentvolumeclaims=0").await?;
    namespace.kubectl(&format!("create secret generic all --from-literal=value=user --from-file=tls.crt={pki}/node-1.crt --from-file=tls.key={pki}/node-1.key")).await?;
    namespace.kubectl("create configmap all --from-literal=liveness-check.sh= --from-literal=readiness-check.sh= --from-literal=startup-check.sh=").await.map(drop)
}

async fn created(
    namespace: &Namespace,
    spec: Value,
) -> Result<(Instance, BTreeMap<String, Value>)> {
    let instance = Instance::create(namespace, "cache", spec).await?;
    instance.await_reason("SpecApplied", "Applied").await?;
    Ok((instance, objects(namespace).await?))
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn every_field_can_be_edited_and_put_back() -> Result<()> {
    let schema =
        json!(dragonfly_api::crd::definition())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
            .take();
    let names =
        |fields: &Value| fields.as_object().unwrap().keys().cloned().collect::<BTreeSet<_>>();
    let untried: Vec<_> = names(&schema["properties"]["spec"]["properties"])
        .difference(&names(&other_values()))
        .cloned()
        .collect();
    // The first three need a second field, the next is refused, and the last is a cluster's to set.
    assert_eq!(
        untried,
        ["additionalVolumeMounts", "backup", "bootstrap", "hostNetwork", "paused", "shardOf"],
        "each new field needs a value here"
    );

    scenario("edited", async |namespace| {
        let fresh = Namespace::create("created").await?;
        tokio::try_join!(prepare(namespace), prepare(&fresh))?;
        let plain = manifest("cache", json!({"replicas": 2}))["spec"].take();
        let (edited, before) = created(namespace, plain.clone()).await?;
        for (field, value) in other_values().as_object().unwrap() {
            let mut spec = plain.clone();
            spec[field] = value.clone();
            let (made, wanted) = created(&fresh, spec).await?;
            let set = async |value| {
                namespace.patch_now("Dragonfly", "cache", json!({"spec": {field: value}})).await
            };
            set(value).await?;
            await_objects(
                &edited,
                &wanted,
                &format!("an edit of {field} gives what a creation gives"),
            )
            .await?;
            set(&plain[field]).await?;
            await_objects(&edited, &before, &format!("putting {field} back restores the objects"))
                .await?;
            fresh.kubectl("delete dragonfly cache --wait=false").await?;
            await_objects(&made, &BTreeMap::new(), "its objects are gone").await?;
        }
        fresh.remove().await
    })
    .await
}
