//! Generated passwords and connection Secrets.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::instance::{Instance, claim, password, user_manifest};
use dragonfly_suite::pki::Certificate;
use dragonfly_suite::sharded::Sharded;
use dragonfly_suite::velero::{Backup, Restore};
use dragonfly_suite::{eventually, throughout};
use redis::IntoConnectionInfo;
use serde_json::{Value, json};

use crate::scenario;

fn user(mut spec: Value) -> Value {
    (spec["instanceSelector"], spec["connectionSecret"]) = (json!({}), json!({}));
    spec["rules"] = json!(["~*", "+@read", "+ping", "+hello", "+select", "+echo"]);
    user_manifest("app", spec)
}

/// Waits until the Secret's URI, as a client library reads it, has this password and logs in.
async fn await_uri(instance: &Instance, secret: &str, password: &str) -> Result<()> {
    let namespace = &instance.namespace;
    eventually(&format!("{secret} logs in"), async || {
        let info = namespace.secret_text(secret, "uri").await?.into_connection_info()?;
        let (login, host) = (info.redis_settings(), namespace.secret_text(secret, "host").await?);
        ensure!(
            info.addr().to_string() == format!("cache.{}.svc:6379", namespace.name)
                && info.addr().to_string().starts_with(&host)
        );
        ensure!(
            login.password() == Some(password)
                && namespace.secret_text(secret, "password").await? == password
        );
        let client = instance.connect().await?;
        client.call::<()>(&["AUTH", login.username().context("no user")?, password]).await?;
        client.run("PING").await?;
        client.run("GET key").await
    })
    .await
}

async fn generated(namespace: &Namespace, secret: &str) -> Result<String> {
    eventually(&format!("{secret} exists"), async || {
        namespace.secret_text(secret, "password").await
    })
    .await
}

#[tokio::test]
async fn a_generated_password_is_made_once_and_the_connection_secrets_follow_it() -> Result<()> {
    scenario("credentials", async |namespace| {
        // A protected port would refuse these passwords, and replace the pods for each.
        let authentication = json!({"generatePassword": true, "protectAdminPort": false});
        let spec = json!({"authentication": authentication, "connectionSecret": {}});
        let cache = Instance::create(namespace, "cache", spec).await?;
        namespace.apply(user(json!({"generatePassword": true}))).await?;
        cache.whole().await?;
        let pods = cache.uids().await?;
        let secrets = [("cache-password", "cache-connection"), ("app.password", "app-connection")];
        for (source, connection) in secrets {
            await_uri(&cache, connection, &generated(namespace, source).await?).await?;
            let odd = format!("{source} @:/?#%41+é\n");
            namespace.secret(source, json!({"password": odd})).await?;
            await_uri(&cache, connection, &odd).await?;
            namespace.kubectl(&format!("delete secret {connection}")).await?;
            await_uri(&cache, connection, &odd).await?;
            assert_eq!(
                namespace.get("Secret", connection).await?["type"],
                "servicebinding.io/redis"
            );
        }
        assert!(cache.connect().await?.run("PING").await.is_err());
        namespace
            .await_value("Dragonfly", "cache", "/status/binding/name", json!("cache-connection"))
            .await?;
        namespace
            .await_value("DragonflyUser", "app", "/status/binding/name", json!("app-connection"))
            .await?;

        namespace.kubectl("delete secret cache-password app.password").await?;
        cache.await_reason("SpecApplied", "SecretMissing").await?;
        namespace
            .await_value(
                "DragonflyUser",
                "app",
                "/status/conditions/0/reason",
                json!("SecretMissing"),
            )
            .await?;
        for (source, connection) in secrets {
            assert!(namespace.find("Secret", source).await?.is_none());
            await_uri(&cache, connection, &format!("{source} @:/?#%41+é\n")).await?;
            namespace.secret(source, json!({"password": "back"})).await?;
            await_uri(&cache, connection, "back").await?;
        }
        cache.edit(json!({"connectionSecret": {"name": "app-connection"}})).await?;
        cache.await_reason("SpecApplied", "NameConflict").await?;
        cache.edit(json!({"connectionSecret": null})).await?;
        namespace.await_gone("Secret", "cache-connection").await?;
        cache.check_unharmed(&pods).await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_generated_password_survives_a_restore_and_a_new_resource() -> Result<()> {
    scenario("password-restore", async |namespace| {
        let spec = json!({"authentication": {"generatePassword": true}, "connectionSecret": {}, "snapshot": {"persistentVolumeClaimSpec": claim()}});
        let cache = Instance::create(namespace, "cache", spec.clone()).await?;
        cache.whole().await?;
        let (password, backup) = (generated(namespace, "cache-password").await?, Backup::take(namespace).await?);

        let clone = Instance::named(&Namespace::create("password-clone").await?, "cache");
        backup.restore(&clone.namespace, &Restore { kinds: vec!["Dragonfly"], ..Restore::default() }).await?;
        clone.await_reason("SpecApplied", "SecretMissing").await?;
        clone.namespace.remove().await?;
        let clone = Instance::named(&Namespace::create("password-clone").await?, "cache");
        backup.restore(&clone.namespace, &Restore::default()).await?;
        await_uri(&clone, "cache-connection", &password).await?;
        clone.namespace.remove().await?;

        namespace.kubectl("delete dragonfly cache --cascade=foreground").await?;
        assert_eq!(generated(namespace, "cache-password").await?, password);
        namespace.kubectl("delete secret cache-password").await?;
        Instance::create(namespace, "cache", spec).await?.await_reason("SpecApplied", "SecretMissing").await?;
        throughout(Duration::from_secs(2), async || {
            ensure!(namespace.find("Secret", "cache-password").await?.is_none());
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::test]
#[cfg_attr(brief, ignore = "it is long: ./dev e2e runs it")]
async fn a_connection_secret_follows_the_ca() -> Result<()> {
    scenario("connection-ca", async |namespace| {
        namespace.secret("auth", json!({"password": "first"})).await?;
        let spec = json!({"authentication": password(), "tlsSecretRef": {"name": "tls"}, "connectionSecret": {}});
        Instance::create(namespace, "cache", spec).await?;
        namespace.apply(user(password())).await?;
        for _ in 0..2 {
            let mut tls = Certificate::new(None).await?.secret()?;
            tls["ca.crt"] = tls["tls.crt"].clone();
            namespace.secret("tls", tls.clone()).await?;
            for secret in ["cache-connection", "app-connection"] {
                eventually("it has the CA", async || {
                    ensure!(tls["ca.crt"] == namespace.secret_text(secret, "ca.crt").await?);
                    Ok(())
                })
                .await?;
                assert!(namespace.secret_text(secret, "uri").await?.starts_with("rediss://"));
            }
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn no_connection_secret_leads_to_a_service_of_somebody_elses() -> Result<()> {
    scenario("taken-name", async |namespace| {
        namespace.kubectl("create service clusterip taken --tcp=6379").await?;
        let cache = Instance::with_keys(namespace, json!({"connectionSecret": {}})).await?;
        namespace.apply(user(json!({"generatePassword": true}))).await?;
        generated(namespace, "app-connection").await?;
        let lead_to = async |service: &str| {
            for secret in ["cache-connection", "app-connection"] {
                let host = namespace.secret_text(secret, "host").await?;
                ensure!(host.starts_with(&format!("{service}.")), "{secret} has {host}");
            }
            Ok(())
        };
        cache.edit(json!({"serviceSpec": {"name": "taken"}})).await?;
        cache.await_reason("SpecApplied", "NameConflict").await?;
        dragonfly_suite::throughout(std::time::Duration::from_secs(2), async || {
            lead_to("cache").await
        })
        .await?;
        namespace.kubectl("delete service taken").await?;
        eventually("they follow the new Service", async || lead_to("taken").await).await
    })
    .await
}

#[tokio::test]
async fn a_clusters_connection_secret_outlasts_its_password_secret() -> Result<()> {
    scenario("kept-password", async |namespace| {
        namespace.secret("auth", json!({"password": "first"})).await?;
        let template = json!({"replicas": 0, "authentication": password(), "connectionSecret": {}});
        let big =
            Sharded::create(namespace, "big", json!({"shards": 1, "template": template})).await?;
        generated(namespace, "big-connection").await?;
        namespace.kubectl("delete secret auth").await?;
        eventually("the cluster says so itself", async || {
            let message = big.await_reason("SpecApplied", "SecretMissing").await?;
            ensure!(message.starts_with("spec.template.authentication"), "{message}");
            Ok(())
        })
        .await?;
        assert_eq!(namespace.secret_text("big-connection", "password").await?, "first");
        Ok(())
    })
    .await
}
