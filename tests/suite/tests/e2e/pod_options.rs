//! The fields that shape the pods.

use anyhow::{Result, ensure};
use dragonfly_suite::eventually;
use dragonfly_suite::instance::{Instance, claim, manifest, password};
use serde_json::json;

use crate::scenario;

#[tokio::test]
async fn each_option_has_its_effect_and_takes_nothing_away() -> Result<()> {
    scenario("pod-options", async |namespace| {
        namespace.secret("auth", json!({"password": "first"})).await?;
        let flags = json!({"DFLY_maxclients": "77", "DFLY_requirepass": "other", "DFLY_maxmemory": "300mb", "GREETING": "hello"});
        namespace.secret("flags", flags).await?;
        let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": namespace.name}, "handler": "runc", "overhead": {"podFixed": {"memory": "1Mi"}}});
        namespace.apply(class).await?;
        let hook = |file: &str| json!({"exec": {"command": ["sh", "-c", r#"printf %s "$1" >"$0""#, format!("/dragonfly/snapshots/{file}"), "it's $(id)"]}});
        let spec = json!({
            "args": [],
            "resources": {"limits": {"memory": "1Gi"}},
            "authentication": password(),
            "snapshot": {"persistentVolumeClaimSpec": claim(), "cron": "@hourly"},
            "envFrom": [{"secretRef": {"name": "flags"}}],
            "additionalVolumes": [{"name": "own", "secret": {"secretName": "flags"}}],
            "additionalVolumeMounts": [{"name": "own", "mountPath": "/own"}],
            "lifecycle": {"postStart": hook("started"), "preStop": hook("stopped")},
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.53"], "searches": ["own.test"]},
            "hostAliases": [{"ip": "127.0.0.9", "hostnames": ["alias.test"]}],
            "runtimeClassName": namespace.name,
            "automountServiceAccountToken": false,
            "podTemplatePatch": {"spec": {"containers": [{"name": "dragonfly", "terminationMessagePath": "/own-last-words"}]}},
        });
        let cache = Instance::create(namespace, "cache", spec).await?;
        cache.whole().await?;
        let look = "cat /own/GREETING /etc/resolv.conf /etc/hosts; echo env=$GREETING; ls /own-last-words /var/run/secrets/*; true";
        let seen = namespace.kubectl_with(&["exec", "cache-0", "--", "sh", "-c", look], "").await?;
        for words in ["hellosearch own.test", "nameserver 127.0.0.53", "127.0.0.9\talias.test", "env=hello", "/own-last-words"] {
            assert!(seen.contains(words), "{words}: {seen}");
        }
        assert!(!seen.contains("serviceaccount") && !seen.contains("cluster.local\nnameserver"), "{seen}");
        assert_eq!(cache.pods().await?[0]["spec"]["overhead"]["memory"], "1Mi");
        let admin = cache.admin("cache-0").await?;
        assert_eq!([admin.setting("maxclients").await?, admin.setting("snapshot_cron").await?], ["77", "0 * * * *"]);
        assert_eq!(admin.maxmemory().await?, 300 << 20);
        cache.await_login("default", "other", false).await?;
        cache.await_protection("Protected", &[]).await?;

        admin.write_keys(0..100).await?;
        let volume = namespace.volume("df-cache-0").await?;
        cache.edit(json!({"schedulerName": "other"})).await?;
        namespace.await_value("Pod", "cache-0", "/spec/schedulerName", json!("other")).await?;
        assert!(cache.pods().await?[0]["spec"]["nodeName"].is_null());
        for file in ["started", "stopped"] {
            assert_eq!(std::fs::read_to_string(volume.join(file))?, "it's $(id)");
        }
        cache.edit(json!({"schedulerName": null})).await?;
        cache.whole().await?;
        cache.await_keys(0..100).await?;
        namespace.kubectl(&format!("delete runtimeclass {}", namespace.name)).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_bad_value_is_refused_at_apply_in_words() -> Result<()> {
    scenario("in-words", async |namespace| {
        let storage = json!({"persistentVolumeClaimSpec": {"resources": {"requests": {"storage": "1GB"}}}});
        let sidecar = json!([{"name": "a", "resources": {"limits": {"memory": "64MB"}}}]);
        for (spec, field, words) in [
            (json!({"snapshot": storage}), "requests[storage]", "use 1Gi"),
            (json!({"resources": {"limits": {"cpu": "two"}}}), "limits[cpu]", "500m"),
            (json!({"resources": {"limits": {"memory": "512m"}}}), "spec.resources.limits", "use 512Mi"),
            (json!({"hostNetwork": true}), "spec.hostNetwork", "admin port"),
            (json!({"dnsPolicy": "Cluster"}), "spec.dnsPolicy", "ClusterFirst"),
            (json!({"lifecycle": {"preStop": {"httpGet": {"port": 80}}}}), "preStop", "use exec"),
            (json!({"serviceSpec": {"externalTrafficPolicy": "local"}}), "externalTrafficPolicy", "Local"),
            (json!({"serviceSpec": {"internalTrafficPolicy": "Local"}}), "internalTrafficPolicy", "use Cluster"),
            (json!({"authentication": {"generatePassword": true, "passwordFromSecret": {"key": "k"}}}), "spec.authentication", "either"),
        ] {
            let refusal = namespace.apply(manifest("cache", spec)).await.unwrap_err().to_string();
            assert!(refusal.contains(field) && refusal.contains(words) && !refusal.contains("[0-9]"), "{refusal}");
        }
        let cache = Instance::create(namespace, "sidecar", json!({"additionalContainers": sidecar})).await?;
 cache.await_message("SpecApplied", "limits.memory: must be a Kubernetes quantity").await?;
        let patch = json!({"spec": {"containers": [{"name": "dragonfly", "args": ["--maxclients=9"]}]}});
        let cache = Instance::create(namespace, "cache", json!({"podTemplatePatch": patch})).await?;
        cache.await_message("SpecApplied", "containers[dragonfly].args: remove it, and use spec.args").await.map(drop)
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn secured_goes_by_what_the_server_asks() -> Result<()> {
    scenario("secured", async |namespace| {
        namespace.secret("auth", json!({"password": "first", "acl": "user default on nopass ~* +@all\n"})).await?;
        let server = json!({"name": "dragonfly", "image": dragonfly_operator::build::DEFAULT_IMAGE, "args": dragonfly_suite::cluster::SMALL_SERVER.split(' ').collect::<Vec<_>>()});
        let spec = json!({"authentication": password(), "additionalContainers": [server]});
        let replaced = Instance::create(namespace, "replaced", spec).await?;
        let spec = json!({"authentication": password(), "aclFromSecret": {"name": "auth", "key": "acl"}});
        let open = Instance::create(namespace, "open", spec).await?;

        replaced.whole().await?;
        // A new process is on its own.
        replaced.edit(json!({"paused": true})).await?;
        replaced.await_reason("SpecApplied", "Paused").await?;
        replaced.signal("replaced-0", "KILL").await?;
        namespace.await_value("Pod", "replaced-0", "/status/containerStatuses/0/restartCount", json!(1)).await?;
        replaced.await_login("default", "first", true).await?;
        replaced.await_login("default", "wrong", false).await?;

        assert!(open.await_reason("Secured", "NoPasswordAsked").await?.contains("spec.aclFromSecret"));
        eventually("it takes a client with none", async || {
            ensure!(open.connect().await?.ask::<String>("PING").await? == "PONG");
            Ok(())
        })
        .await
    })
    .await
}
