//! An operator that lacks some of the chart's rights.

use anyhow::{Result, ensure};
use dragonfly_suite::eventually;
use dragonfly_suite::instance::{Instance, claim, password, user_manifest};
use serde_json::{Value, json};

use crate::alone;

/// What the Go operator's ClusterRole grants.
pub fn go_operators_rules() -> Value {
    let all = ["create", "delete", "get", "list", "patch", "update", "watch"];
    let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    json!([
        rule("", &["configmaps", "pods", "services"], &all),
        rule("", &["events"], &["create", "patch"]),
        rule("", &["pods/status"], &["get", "patch", "update"]),
        rule("apps", &["statefulsets"], &all),
        rule("dragonflydb.io", &["dragonflies"], &all),
        rule(
            "dragonflydb.io",
            &["dragonflies/finalizers", "dragonflies/status"],
            &["get", "patch", "update"]
        ),
        rule("networking.k8s.io", &["networkpolicies"], &all),
        rule("policy", &["poddisruptionbudgets"], &all),
    ])
}

#[tokio::test]
async fn with_the_go_operators_role_it_fails_over_and_says_what_it_lacks() -> Result<()> {
    alone("rights", async |namespace, operator| {
        namespace.secret("auth", json!({"password": "first"})).await?;
        let user = json!({"instanceSelector": {}, "passwordFromSecret": {"name": "auth", "key": "password"}, "rules": ["+@all"]});
        namespace.apply(user_manifest("app", user)).await?;
        let spec = json!({"replicas": 2, "snapshot": {"persistentVolumeClaimSpec": claim()}});
        let cache = Instance::with_keys(namespace, spec).await?;
        cache.await_login("app", "first", true).await?;
        let replica = cache.replicas().await?.remove(0);

        namespace.patch("clusterrole dragonfly-operator-instances", json!({"rules": go_operators_rules()})).await?;
        operator.restart().await?;
        let new = Instance::create(namespace, "new", json!({"authentication": password()})).await?;
        cache.survive_a_crash(0..100).await?;
        cache.await_event("Failover").await?;
        cache.log_in(&replica, "app", "first").await?;
        for lacking in ["dragonflyusers", "persistentvolumeclaims", "namespaces"] {
            cache.await_message("Permitted", lacking).await?;
        }
        new.log_in(&new.whole().await?, "default", "first").await?;
        new.await_message("Permitted", "secrets auth").await?;
        new.await_reason("Configured", "SecretForbidden").await?;

        let mut blind = go_operators_rules();
        blind[3]["verbs"] = json!(["get"]);
        namespace.patch("clusterrole dragonfly-operator-instances", json!({"rules": blind})).await?;
        operator.restart().await?;
        new.await_reason("SpecApplied", "MissingRights").await?;

        operator.start().await?;
        cache.await_login("app", "first", true).await?;
        eventually("the rights are seen to be back", async || {
            let lacks = new.status().await?.condition("Permitted").map(|lacks| lacks.message.clone());
            ensure!(lacks.is_none(), "{lacks:?}");
            Ok(())
        })
        .await
    })
    .await
}
