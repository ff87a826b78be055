//! The instance's password and its ACL file, changed on running pods.

use std::time::Duration;

use anyhow::{Result, ensure};
use dragonfly_suite::instance::{Instance, password};
use dragonfly_suite::server::Connection;
use dragonfly_suite::throughout;
use serde_json::json;

use crate::{alone, scenario};

async fn refuses_strangers(cache: &Instance, pod: &str) -> Result<()> {
    let answer = async { Connection::open(&cache.ip(pod).await?, 6379).await?.run("GET a").await };
    ensure!(answer.await.is_err(), "{pod} took a command with no password");
    Ok(())
}

#[tokio::test]
async fn a_new_password_reaches_every_pod_and_the_old_one_ends_after_the_overlap() -> Result<()> {
    scenario("rotated", async |namespace| {
        let (second, third) = ("a b\"c'$HOME\\ß", "third\n");
        namespace.secret("auth", json!({"password": "first"})).await?;
        let mut auth = password();
        auth["passwordOverlap"] = json!("1h");
        let cache = Instance::create(
            namespace,
            "cache",
            json!({"replicas": 2, "authentication": auth, "networkPolicyEnabled": false}),
        )
        .await?;
        let (master, pods) = (cache.whole().await?, cache.uids().await?);
        assert!(cache.await_reason("Secured", "AdminPortOpen").await?.contains("protectAdminPort"));
        let client = cache.log_in(&master, "default", "first").await?;

        namespace.secret("auth", json!({"password": second})).await?;
        cache.await_login("default", second, true).await?;
        client.write_keys(0..100).await?;
        cache.await_keys(0..100).await?;
        // A crashed master may be deleted, if it cannot be seen to have ended.
        assert_eq!(cache.uids().await?, pods);
        cache.survive_a_crash(0..100).await?;
        cache.await_login("default", "first", true).await?;
        cache.edit(json!({"authentication": {"passwordOverlap": "2s"}})).await?;
        cache.await_login("default", "first", false).await?;

        namespace.secret("auth", json!({"password": third})).await?;
        cache.await_reason("Secured", "PasswordEndsInNewline").await?;
        cache.await_login("default", second, false).await?;
        cache.survive_a_crash(0..100).await?;
        cache.await_login("default", third, true).await?;
        cache.await_login("default", third.trim(), false).await?;
        assert_eq!(cache.events("PodReplaced").await?, [""; 0]);
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn an_empty_password_opens_no_pod_even_if_the_operator_knows_no_other() -> Result<()> {
    alone("emptied", async |namespace, operator| {
        let cache = Instance::with_password(namespace).await?;
        let (master, replica) = (cache.whole().await?, cache.replicas().await?.remove(0));
        operator.stop().await?;
        namespace.secret("auth", json!({"password": ""})).await?;
        namespace.kubectl(&format!("delete pod {replica}")).await?;
        operator.start().await?;
        cache.await_reason("Configured", "InvalidPassword").await?;
        cache.await_message("Ready", &format!("{replica} is not Ready")).await?;
        throughout(Duration::from_secs(3), async || refuses_strangers(&cache, &replica).await)
            .await?;
        cache.log_in(&master, "default", "first").await?;

        namespace.secret("auth", json!({"password": "second"})).await?;
        cache.whole().await?;
        cache.await_login("default", "second", true).await
    })
    .await
}

#[tokio::test]
async fn an_acl_file_is_reloaded_and_never_switches_the_password_off() -> Result<()> {
    scenario("acl-file", async |namespace| {
        namespace.secret("auth", json!({"password": "sesame"})).await?;
        let write = async |text: &str| namespace.secret("acl", json!({"file": text})).await;
        write("user one on >first ~* +@all\nuser two on >first ~* +@all").await?;
        let spec = json!({"replicas": 2, "authentication": password(), "aclFromSecret": {"name": "acl", "key": "file"}});
        let cache = Instance::create(namespace, "cache", spec).await?;
        cache.whole().await?;
        let pods = cache.uids().await?;
        refuses_strangers(&cache, "cache-0").await?;

        write("user one on >second ~key:* +get +ping").await?;
        cache.await_login("one", "second", true).await?;
        cache.await_login("two", "first", false).await?;
        cache.await_reason("Configured", "AllPodsConfigured").await?;
        // A file with a default user wins, for as long as it has one.
        write("user one on >second ~key:* +get +ping\nuser default on >filed ~* +@all").await?;
        cache.await_login("default", "filed", true).await?;
        cache.await_login("default", "sesame", false).await?;
        write("user one on >second ~key:* +get +ping").await?;
        cache.await_login("default", "filed", false).await?;
        cache.await_reason("Configured", "AllPodsConfigured").await?;
        for (text, words) in [("user one on hunter2 +@all", "the user \"one\""), ("user one on >x +@all\n# hunter2", "line 2")] {
            write(text).await?;
            assert!(!cache.await_message("Configured", words).await?.contains("hunter2"));
            cache.await_login("one", "second", true).await?;
        }
        for pod in pods.keys() {
            refuses_strangers(&cache, pod).await?;
            cache.log_in(pod, "default", "sesame").await?;
        }
        assert_eq!(cache.uids().await?, pods);
        Ok(())
    })
    .await
}
