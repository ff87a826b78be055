//! What goes beyond the supported sizes is refused, and what is within them is served.

use anyhow::{Result, ensure};
use dragonfly_api::limits;
use dragonfly_suite::eventually;
use dragonfly_suite::instance::{Instance, user_manifest};
use serde_json::json;

use crate::alone;

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_user_too_many_waits_for_room() -> Result<()> {
    // Its thousands of requests would slow the other tests.
    alone("many-users", async |namespace, _| {
        namespace.secret("app", json!({"password": "word"})).await?;
        let spec = json!({"instanceSelector": {}, "passwordFromSecret": {"name": "app", "key": "password"}});
        let name = |number| format!("user-{number:03}");
        for number in 0..=limits::USERS {
            namespace.create_now(&user_manifest(&name(number), spec.clone())).await?;
        }
        let (cache, last) = (Instance::create(namespace, "cache", json!({})).await?, name(limits::USERS));
        cache.whole().await?;
        namespace.await_value("DragonflyUser", &last, "/status/conditions/0/reason", json!("TooManyUsers")).await?;
        cache.await_login(&name(limits::USERS - 1), "word", true).await?;
        cache.await_login(&last, "word", false).await?;
        namespace.kubectl(&format!("delete dfuser {}", name(0))).await?;
        cache.await_login(&last, "word", true).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn an_instance_too_many_is_refused_but_none_that_runs_is_dropped() -> Result<()> {
    alone("many-instances", async |namespace, operator| {
        let cache = Instance::with_keys(namespace, json!({})).await?;
        operator.configure("--set manager.extraArgs={--max-instances=0}").await?;
        let late = Instance::create(namespace, "late", json!({})).await?;
        assert!(
            late.await_reason("SpecApplied", "TooManyInstances").await?.contains("--max-instances")
        );
        assert_eq!(namespace.find("StatefulSet", "late").await?, None);
        cache.edit(json!({"replicas": 2})).await?;
        eventually("it grows", async || {
            ensure!(cache.pods().await?.len() == 2);
            Ok(())
        })
        .await
    })
    .await
}
