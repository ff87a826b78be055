//! `DragonflyUser`s, checked on each pod's own address.

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::{Namespace, text};
use dragonfly_suite::eventually;
use dragonfly_suite::instance::{Instance, signal, user_manifest};
use serde_json::{Value, json};

use crate::{alone, scenario};

const PASSWORD: &str = "a b\"c'$HOME\\ß";

async fn declare(namespace: &Namespace, name: &str, mut spec: Value) -> Result<()> {
    let defaults = json!({"instanceSelector": {"matchLabels": {"tier": "web"}}, "passwordFromSecret": {"name": "users", "key": "app"}, "rules": ["~key:*", "+@all"]});
    for (field, value) in defaults.as_object().unwrap() {
        spec.as_object_mut().unwrap().entry(field).or_insert(value.clone());
    }
    namespace.apply(user_manifest(name, spec)).await
}

/// Gives the status.
async fn await_reason(namespace: &Namespace, user: &str, reason: &str) -> Result<Value> {
    eventually(&format!("{user} has the reason {reason}"), async || {
        let mut user = namespace.get("DragonflyUser", user).await?;
        ensure!(user["status"]["observedGeneration"] == user["metadata"]["generation"]);
        ensure!(user["status"]["conditions"][0]["reason"] == reason, "{}", user["status"]);
        Ok(user["status"].take())
    })
    .await
}

async fn selected(namespace: &Namespace, spec: Value) -> Result<Instance> {
    namespace.secret("users", json!({"app": PASSWORD})).await?;
    let cache = Instance::with_keys(namespace, spec).await?;
    declare(namespace, "app", json!({})).await?;
    await_reason(namespace, "app", "NoInstance").await?;
    namespace.kubectl("label dragonfly cache tier=web").await?;
    await_reason(namespace, "app", "AllPodsHaveIt").await.map(|_| cache)
}

#[tokio::test]
async fn a_user_follows_every_edit_restart_and_failover_with_one_pod_out_of_reach() -> Result<()> {
    scenario("users", async |namespace| {
        let cache = selected(namespace, json!({"replicas": 3})).await?;
        let (master, replicas) = (cache.master().await?, cache.replicas().await?);
        let client = cache.log_in(&master, "app", PASSWORD).await?;
        client.write_keys(100..101).await?;

        let process = cache.process(&replicas[0]).await?;
        signal(&process, "STOP").await?;
        declare(namespace, "app", json!({"rules": ["~key:*", "+get", "+mget", "+ping"]})).await?;
        let status = await_reason(namespace, "app", "PodsBehind").await?;
        let pods = status["instances"][0]["pods"].as_array().unwrap();
        assert_eq!(pods.iter().filter(|pod| pod["applied"] == false).map(|pod| text(&pod["name"])).collect::<Vec<_>>(), [&*replicas[0]]);
        // The connection stays, with fewer rights.
        client.check_keys(0..101).await?;
        assert!(client.write_keys(0..1).await.is_err());
        signal(&process, "CONT").await?;
        await_reason(namespace, "app", "AllPodsHaveIt").await?;

        // A restarted pod never takes a client while it lacks the user.
        let never_lacks = async {
            loop {
                let refusal = cache.log_in(&master, "app", PASSWORD).await.err().map(|error| error.to_string());
                ensure!(!refusal.is_some_and(|refusal| refusal.contains("WRONGPASS")), "its door opened first");
            }
        };
        tokio::select! { outcome = cache.survive_a_crash(0..101) => outcome?, outcome = never_lacks => return outcome }
        cache.on_every_pod("the rules are the narrow ones", async |pod| {
            let client = cache.log_in(pod, "app", PASSWORD).await?;
            ensure!(client.run("GET key:0").await.is_ok() && client.run("EXISTS key:0").await.is_err());
            Ok(())
        })
        .await?;

        namespace.secret("users", json!({"app": "second\n"})).await?;
        await_reason(namespace, "app", "PasswordEndsInNewline").await?;
        cache.await_login("app", PASSWORD, false).await?;
        let client = cache.log_in(&master, "app", "second\n").await?;
        namespace.kubectl("label dragonfly cache tier-").await?;
        cache.await_login("app", "second\n", false).await?;
        assert!(client.run("PING").await.is_err());
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_user_that_is_deleted_while_no_operator_runs_is_removed_and_the_files_users_stay()
-> Result<()> {
    alone("revoked", async |namespace, operator| {
        namespace.secret("acl", json!({"file": "user filed on >sesame ~* +@all"})).await?;
        let cache = selected(
            namespace,
            json!({"replicas": 2, "aclFromSecret": {"name": "acl", "key": "file"}}),
        )
        .await?;
        declare(namespace, "rival", json!({"username": "filed"})).await?;
        assert!(
            await_reason(namespace, "rival", "UsernameTaken")
                .await?
                .to_string()
                .contains("the ACL file")
        );
        declare(namespace, "kept", json!({})).await?;
        await_reason(namespace, "kept", "AllPodsHaveIt").await?;
        let (revoked, kept) = (
            cache.log_in("cache-0", "app", PASSWORD).await?,
            cache.log_in("cache-0", "kept", PASSWORD).await?,
        );

        operator.stop().await?;
        namespace.kubectl("delete dragonflyusers app rival").await?;
        operator.start().await?;
        cache.await_login("app", PASSWORD, false).await?;
        assert!(revoked.run("PING").await.is_err());
        cache.await_reason("Configured", "AllPodsConfigured").await?;
        kept.run("PING").await?;
        cache.await_login("filed", "sesame", true).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn bad_input_is_named_and_the_last_good_user_stays_on_every_pod() -> Result<()> {
    scenario("bad-users", async |namespace| {
        let cache = selected(namespace, json!({"replicas": 2})).await?;
        let secret = |name, key| json!({"passwordFromSecret": {"name": name, "key": key}});
        namespace.secret("empty", json!({"app": ""})).await?;
        let unreadable = json!({"matchExpressions": [{"key": "tier", "operator": "Near"}]});
        for (spec, reason, words) in [
            (json!({"rules": ["+get +@all"]}), "InvalidSpec", "spec.rules[0]"),
            (json!({"rules": [">hunter2"]}), "InvalidSpec", "spec.passwordFromSecret"),
            (json!({"username": "app on nopass"}), "InvalidSpec", "spec.username"),
            (json!({"instanceSelector": unreadable}), "InvalidSpec", "spec.instanceSelector"),
            (secret("absent", "app"), "SecretMissing", "spec.passwordFromSecret"),
            (secret("empty", "app"), "InvalidPassword", "is empty"),
            (json!({"rules": ["+nosuch"]}), "RuleRefused", "spec.rules"),
        ] {
            declare(namespace, "app", spec).await?;
            let status = await_reason(namespace, "app", reason).await?.to_string();
            assert!(status.contains(words) && !status.contains("hunter2"), "{status}");
            cache.log_in("cache-1", "app", PASSWORD).await?.check_keys(0..100).await?;
        }
        namespace.kubectl("delete pod cache-1").await?;
        cache.survive_a_crash(0..100).await?;
        cache.await_login("app", PASSWORD, true).await?;

        declare(namespace, "twin", json!({"username": "app", "rules": ["+ping"]})).await?;
        assert!(
            await_reason(namespace, "twin", "UsernameTaken")
                .await?
                .to_string()
                .contains("DragonflyUser app")
        );
        cache.log_in("cache-0", "app", PASSWORD).await?.check_keys(0..100).await?;

        // A claimant that cannot be served does not keep the deleted user alive.
        declare(
            namespace,
            "twin",
            json!({"username": "app", "passwordFromSecret": {"name": "absent", "key": "app"}}),
        )
        .await?;
        namespace.kubectl("delete dragonflyuser app").await?;
        cache.await_login("app", PASSWORD, false).await
    })
    .await
}
