//! Certificates that are renewed on running pods.

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::Namespace;
use dragonfly_suite::instance::{Instance, password};
use dragonfly_suite::pki::Certificate;
use serde_json::json;

use crate::scenario;

/// A whole instance with the password `sesame` that shows `own`, and wants clients that `ca` signed.
pub async fn with_client_ca(
    namespace: &Namespace,
    ca: &Certificate,
    own: &Certificate,
) -> Result<Instance> {
    namespace.secret("auth", json!({"password": "sesame"})).await?;
    namespace.secret("tls", own.secret()?).await?;
    namespace.secret("ca", ca.secret()?).await?;
    let mut auth = password();
    auth["clientCaCertSecret"] = json!({"name": "ca", "key": "tls.crt"});
    let spec = json!({"replicas": 2, "authentication": auth, "tlsSecretRef": {"name": "tls"}});
    let cache = Instance::create(namespace, "cache", spec).await?;
    cache.whole().await.map(|_| cache)
}

async fn await_served(
    cache: &Instance,
    issuer: &Certificate,
    own: Option<&Certificate>,
) -> Result<()> {
    cache
        .on_every_pod("a client that trusts this CA is served", async |pod| {
            ensure!(
                issuer.ask(&cache.ip(pod).await?, 6379, own, "AUTH sesame\nPING\n").await?
                    == "OK\nPONG\n"
            );
            Ok(())
        })
        .await
}

#[tokio::test]
async fn a_renewed_certificate_reaches_every_pod_and_a_broken_one_none() -> Result<()> {
    scenario("renewed", async |namespace| {
        let (first, second) = (Certificate::new(None).await?, Certificate::new(None).await?);
        namespace.secret("auth", json!({"password": "sesame"})).await?;
        namespace.secret("tls", Certificate::new(Some(&first)).await?.secret()?).await?;
        let cache = Instance::create(
            namespace,
            "cache",
            json!({"replicas": 2, "authentication": password(), "tlsSecretRef": {"name": "tls"}}),
        )
        .await?;
        cache.whole().await?;
        let pods = cache.uids().await?;

        let renewed = Certificate::new(Some(&second)).await?.secret()?;
        namespace.secret("tls", renewed.clone()).await?;
        await_served(&cache, &second, None).await?;
        cache.await_reason("Configured", "AllPodsConfigured").await?;
        for (key, value, words) in [
            ("tls.crt", json!("rubbish"), "not a PEM"),
            ("tls.key", first.secret()?["tls.key"].take(), "not the key of"),
        ] {
            let mut broken = renewed.clone();
            broken[key] = value;
            namespace.secret("tls", broken).await?;
            cache.await_message("Configured", words).await?;
            await_served(&cache, &second, None).await?;
        }
        assert_eq!(cache.uids().await?, pods);
        Ok(())
    })
    .await
}

#[tokio::test]
#[cfg_attr(not(real_server), ignore = "it needs the real server: set DRAGONFLY_BIN")]
async fn a_new_client_ca_reaches_every_pod() -> Result<()> {
    scenario("client-ca", async |namespace| {
        let (first, second) = (Certificate::new(None).await?, Certificate::new(None).await?);
        let (old, new) =
            (Certificate::new(Some(&first)).await?, Certificate::new(Some(&second)).await?);
        let cache = with_client_ca(namespace, &first, &old).await?;
        await_served(&cache, &first, Some(&old)).await?;

        namespace.secret("ca", second.secret()?).await?;
        await_served(&cache, &first, Some(&new)).await?;
        cache.await_reason("Configured", "AllPodsConfigured").await?;
        let refused =
            first.ask(&cache.ip("cache-0").await?, 6379, Some(&old), "AUTH sesame\n").await;
        assert!(!refused.is_ok_and(|reply| reply.contains("OK")));
        Ok(())
    })
    .await
}
