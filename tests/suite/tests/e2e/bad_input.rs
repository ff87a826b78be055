//! Specs that cannot work.

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::run;
use dragonfly_suite::instance::{Instance, claim, manifest};
use dragonfly_suite::{eventually, repository};
use serde_json::{Value, json};

use crate::{alone, scenario};

/// Each with words that the refusal must have.
fn refusable() -> Vec<(Value, &'static str)> {
    let cron = |cron| (json!({"snapshot": {"dir": "/d", "cron": cron}}), "five cron fields");
    vec![
        (json!({"replicas": -1}), "spec.replicas"),
        (json!({"replicas": 65}), "spec.replicas"),
        (
            json!({"snapshot": {"persistentVolumeClaimSpec": claim(), "existingPersistentVolumeClaimName": "c"}}),
            "not both",
        ),
        (json!({"snapshot": {"cron": "* * * * *"}}), "a place to save to"),
        (json!({"resources": {"limits": {"memory": "1 GB"}}}), "spec.resources.limits[memory]"),
        (
            json!({"tiering": {"persistentVolumeClaimSpec": {"resources": {"requests": {"storage": "5gi"}}}}}),
            "requests[storage]",
        ),
        (json!({"labels": {"role": "cache"}}), "spec.labels"),
        (json!({"podMetadata": {"labels": {"role": "master"}}}), "use another key"),
        (json!({"pdb": {"minAvailable": 1, "maxUnavailable": 1}}), "spec.pdb"),
        (json!({"failover": {"hungTimeout": "15"}}), "such as 1500ms"),
        (json!({"failover": {"unreachableTimeout": "10ms"}}), "at least 1s"),
        (json!({"rollout": {"maxUnavailable": 0}}), "spec.rollout.maxUnavailable"),
        cron("@reboot"),
        cron("61 * * * *"),
        cron("0 0 * * * *"),
    ]
}

#[tokio::test]
async fn what_the_schema_can_tell_is_refused_at_apply() -> Result<()> {
    scenario("refused", async |namespace| {
        let try_apply = async |manifest: Value| namespace.kubectl_with(&["apply", "--dry-run=server", "-o", "json", "-f", "-"], &manifest.to_string()).await;
        for (spec, words) in refusable() {
            let refusal = try_apply(manifest("bad", spec)).await.unwrap_err().to_string();
            assert!(refusal.contains(words), "{refusal}");
        }
        for cron in ["", "@daily", "*/5 * * * *", "0 0,12 1-15/2 jan-JUN Mon", "0 3 ? * SUN"] {
            try_apply(manifest("good", json!({"snapshot": {"dir": "/d", "cron": cron}, "resources": {"limits": {"cpu": 1, "memory": "1.5Gi"}}}))).await?;
        }
        let bare = try_apply(json!({"apiVersion": "dragonflydb.io/v1alpha1", "kind": "Dragonfly", "metadata": {"name": "bare"}})).await?;
        assert_eq!(serde_json::from_str::<Value>(&bare)?["spec"], json!({"replicas": 1, "imagePullPolicy": "Always", "networkPolicyEnabled": true}));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_running_instance_serves_and_fails_over_under_a_bad_spec() -> Result<()> {
    scenario("bad-spec", async |namespace| {
        let cache = Instance::with_keys(namespace, json!({"replicas": 2})).await?;
        let template = async || anyhow::Ok(namespace.get("StatefulSet", "cache").await?["spec"].take());
        let before = template().await?;
        namespace.kubectl("create secret generic auth --from-literal=other=hunter2").await?;
        namespace.kubectl("create service clusterip taken --tcp=80").await?;
        let password = |name| json!({"passwordFromSecret": {"name": name, "key": "password"}});
        let secret_limit = json!([{"name": "DFLY_maxclients", "valueFrom": {"secretKeyRef": {"name": "auth", "key": "other"}}}]);
        for (field, value, reason, words) in [
            ("authentication", password("absent"), "SecretMissing", r#"spec.authentication.passwordFromSecret: Secret "absent" does not exist"#),
            ("authentication", password("auth"), "SecretMissing", r#"has no key "password"; add the key"#),
            ("customReadinessProbeConfigMap", json!({"name": "../absent"}), "ConfigMapMissing", "spec.customReadinessProbeConfigMap"),
            ("serviceSpec", json!({"name": "taken"}), "NameConflict", "spec.serviceSpec.name: Service taken belongs to"),
            ("env", secret_limit, "InvalidSpec", "spec.env[DFLY_maxclients]"),
            ("snapshot", json!({"persistentVolumeClaimSpec": {}}), "Rejected", "accessModes"),
            ("readService", json!({"name": "taken"}), "NameConflict", "spec.readService.name: Service taken"),
            ("podMetadata", json!({"labels": {"team": "two words"}}), "Rejected", "two words"),
        ] {
            cache.edit(json!({field: value})).await?;
            let message = cache.await_reason("SpecApplied", reason).await?;
            assert!(message.contains(words) && !message.contains("hunter2"), "{message}");
            eventually("an event says the same", async || {
                ensure!(cache.events(reason).await?.contains(&message));
                Ok(())
            })
            .await?;
            assert_eq!(template().await?, before);
            assert_eq!(namespace.get("Service", "taken").await?["spec"]["selector"], json!({"app": "taken"}));
            cache.edit(json!({field: null})).await?;
            cache.await_reason("SpecApplied", "Applied").await?;
        }

        // Too large for a port: the schema lets it through, and the types do not.
        let probe = json!({"tcpSocket": {"port": 1_u64 << 40}});
        cache.edit(json!({"replicas": 3, "initContainers": [{"name": "init", "livenessProbe": probe}]})).await?;
        assert!(cache.await_reason("SpecApplied", "InvalidSpec").await?.contains("spec.initContainers[0].livenessProbe.tcpSocket.port"));
        Instance::create(namespace, "neighbour", json!({})).await?.whole().await?;
        cache.survive_a_crash(0..100).await
    })
    .await
}

#[tokio::test]
async fn a_new_instance_says_what_it_lacks_and_starts_once_that_is_there() -> Result<()> {
    scenario("lacking", async |namespace| {
        let long = Instance::create(namespace, &"n".repeat(70), json!({})).await?;
        assert!(long.await_reason("Ready", "NameTooLong").await?.contains("metadata.name"));
        long.await_event("NameTooLong").await?;

        let spec =
            json!({"authentication": {"passwordFromSecret": {"name": "auth", "key": "password"}}});
        let longest = Instance::create(namespace, &"n".repeat(52), spec).await?;
        longest.await_reason("Ready", "SecretMissing").await?;
        namespace.kubectl("create secret generic auth --from-literal=password=sesame").await?;
        longest.whole().await?;

        let rival =
            Instance::create(namespace, "rival", json!({"serviceSpec": {"name": longest.name}}))
                .await?;
        assert!(
            rival
                .await_reason("Available", "NameConflict")
                .await?
                .contains(&format!("Dragonfly {}", longest.name))
        );
        longest.whole().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn objects_stored_under_looser_rules_stay_editable() -> Result<()> {
    alone("stored", async |namespace, operator| {
        let loose = json!([{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec", "value": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}]);
        run("kubectl", &["patch", "crd", "dragonflies.dragonflydb.io", "--type=json", "-p", &loose.to_string()], "").await?;
        // The Go operator's CRD refuses malformed quantities too, and has no `failover`. The scale
        // subresource refuses a negative size whatever the schema.
        let specs = refusable().into_iter().map(|(spec, _)| spec).filter(|spec| ["resources", "tiering", "failover", "replicas"].iter().all(|field| spec[field].is_null()));
        let mut stored = Vec::new();
        for (number, spec) in specs.enumerate() {
            stored.push(eventually("it is stored", async || Instance::create(namespace, &format!("old-{number}"), spec.clone()).await).await?);
        }
        // Client-side, as a person would.
        let crd = repository("charts/dragonfly-operator/files/dragonflies.yaml");
        run("kubectl", &["apply", "-f", &crd], "").await?;
        operator.start().await?;
        eventually("the rules are back", async || {
            let refused = namespace.kubectl_with(&["create", "--dry-run=server", "-f", "-"], &manifest("new", json!({"replicas": -1})).to_string()).await;
            ensure!(refused.is_err());
            Ok(())
        })
        .await?;

        for instance in stored {
            instance.edit(json!({"image": "other:1", "snapshot": {"enableOnMasterOnly": true}, "labels": {"a": "b"}, "podMetadata": {"labels": {"a": "b"}}})).await?;
            assert!(instance.await_reason("SpecApplied", "InvalidSpec").await?.starts_with("spec."));
        }
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(real_server, ignore = "it needs the stand-in, which can pose as an old server")]
async fn a_server_that_is_too_old_is_reported() -> Result<()> {
    scenario("too-old", async |namespace| {
        let cache = Instance::with_keys(
            namespace,
            json!({"replicas": 2, "env": [{"name": "STAND_IN_VERSION", "value": "v1.21.4"}]}),
        )
        .await?;
        assert!(
            cache.await_reason("Protected", "ServerTooOld").await?.contains("use v1.35.0 or later")
        );
        cache.await_event("ServerTooOld").await?;
        cache.survive_a_crash(0..100).await
    })
    .await
}
