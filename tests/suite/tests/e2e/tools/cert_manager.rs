//! A certificate that cert-manager issues and renews, on both ports.

use anyhow::{Result, ensure};
use dragonfly_suite::cluster::{lab_state, run};
use dragonfly_suite::eventually;
use dragonfly_suite::instance::Instance;
use dragonfly_suite::plugin::says;
use serde_json::{Value, json};

use super::{built, start};
use crate::alone;

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "cert-manager.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

async fn await_shown(cache: &Instance, chain: &str) -> Result<()> {
    let leaf = chain.split("-----END").next().unwrap_or_default();
    cache
        .on_every_pod("both ports show the certificate", async |pod| {
            for port in [6379, 9999] {
                let address = format!("{}:{port}", cache.ip(pod).await?);
                ensure!(
                    run("openssl", &["s_client", "-connect", &address], "").await?.contains(leaf)
                );
            }
            Ok(())
        })
        .await
}

#[tokio::test]
#[ignore = "./dev try-tools runs it"]
async fn a_renewal_with_a_new_key_restarts_no_pod() -> Result<()> {
    alone("cert-manager", async |namespace, _| {
        for file in std::fs::read_dir(built("cert-manager/deploy/crds")?)? {
            let text = std::fs::read_to_string(file?.path())?;
            // They are templates of its chart, but only in their labels.
            let plain: Vec<_> = text.lines().filter(|line| !line.contains("{{")).collect();
            if text.contains("kind: CustomResourceDefinition") {
                namespace.kubectl_with(&["apply", "--server-side", "-f", "-"], &plain.join("\n")).await?;
            }
        }
        namespace.kubectl("wait --for=condition=Established crds --all").await?;
        let flags = format!("--kubeconfig={} --namespace={} --leader-elect=false --metrics-listen-address=127.0.0.1:19402", lab_state("pki/admin.conf")?.display(), namespace.name);
        let _controller = start("cert-manager", &format!("{} {flags}", built("cert-manager/bin/controller")?), &[])?;
        // Before its Secret exists, as from one file.
        let spec = json!({"replicas": 2, "authentication": {"generatePassword": true}, "tlsSecretRef": {"name": "tls"}, "connectionSecret": {}});
        let cache = Instance::create(namespace, "cache", spec).await?;
        let host = format!("cache.{}.svc", namespace.name);
        namespace.apply(object("Issuer", "root", json!({"selfSigned": {}}))).await?;
        namespace.apply(object("Certificate", "ca", json!({"isCA": true, "commonName": "ca", "secretName": "ca", "issuerRef": {"name": "root"}}))).await?;
        namespace.apply(object("Issuer", "ca", json!({"ca": {"secretName": "ca"}}))).await?;
        namespace.apply(object("Certificate", "cache", json!({"dnsNames": [host], "secretName": "tls", "privateKey": {"rotationPolicy": "Always"}, "issuerRef": {"name": "ca"}}))).await?;
        cache.await_reason("Ready", "AllSynced").await?;
        let (pods, first) = (cache.uids().await?, namespace.secret_text("tls", "tls.crt").await?);
        await_shown(&cache, &first).await?;
        says(namespace, "cli cache -- SET key kept", 0, &["OK"]).await?;

        // As `cmctl renew` does.
        let issuing = json!([{"op": "add", "path": "/status/conditions/-", "value": {"type": "Issuing", "status": "True"}}]);
        namespace.kubectl(&format!("patch certificate cache --subresource=status --type=json -p {issuing}")).await?;
        let second = eventually("it is renewed", async || {
            let now = namespace.secret_text("tls", "tls.crt").await?;
            ensure!(now != first);
            Ok(now)
        })
        .await?;
        await_shown(&cache, &second).await?;
        cache.await_reason("Configured", "AllPodsConfigured").await?;
        cache.check_unharmed(&pods).await?;

        cache.signal(&cache.master().await?, "KILL").await?;
        cache.await_event("Failover").await?;
        let authority = lab_state(&format!("{}.crt", namespace.name))?.display().to_string();
        std::fs::write(&authority, namespace.secret_text("cache-connection", "ca.crt").await?)?;
        let ask = format!("AUTH {}\nGET key\n", namespace.secret_text("cache-connection", "password").await?);
        eventually("a client that trusts the connection Secret is served", async || {
            let reply = run("valkey-cli", &["-h", &host, "--tls", "--cacert", &authority], &ask).await?;
            ensure!(reply == "OK\nkept\n", "{reply}");
            Ok(())
        })
        .await
    })
    .await
}
