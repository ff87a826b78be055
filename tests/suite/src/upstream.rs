//! An instance as the Go operator leaves it: made by that program if `UPSTREAM_OPERATOR_BIN` names
//! it, and otherwise by hand. Our operator must be stopped meanwhile.

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::process::Child;

use crate::cluster::{Namespace, spawn};
use crate::eventually;
use crate::instance::{Instance, claim};

pub fn program() -> Option<String> {
    std::env::var("UPSTREAM_OPERATOR_BIN").ok().filter(|path| !path.is_empty())
}

pub fn start(program: &str, namespace: &Namespace) -> Result<Child> {
    let flags =
        ["--metrics-bind-address=127.0.0.1:18080", "--health-probe-bind-address=127.0.0.1:18081"];
    spawn(program, &flags, &[("WATCH_NAMESPACE", &namespace.name)])
}

/// Two pods with claims, named `cache`, that have the keys 0 to 99. `older` gives the layout of
/// v1.0.0: no guard against a restarted master, the `master-ip` label, and the phase in lower case.
pub async fn instance(namespace: &Namespace, older: bool) -> Result<Instance> {
    let process =
        program().filter(|_| !older).map(|program| start(&program, namespace)).transpose()?;
    let spec = json!({"replicas": 2, "snapshot": {"persistentVolumeClaimSpec": claim()}});
    let cache = Instance::create(namespace, "cache", spec).await?;
    if process.is_none() {
        let guard = if older { "--break_replication_on_master_restart=true," } else { "\0" };
        namespace.apply(include_str!("go-layout.yaml").replace(guard, "")).await?;
        let ip = eventually("both pods answer", async || {
            cache.admin("cache-1").await?.run("PING").await?;
            cache.ip("cache-1").await
        })
        .await?;
        cache.admin("cache-0").await?.run(&format!("REPLICAOF {ip} 9999")).await?;
        namespace.kubectl("label pod cache-1 role=master").await?;
        namespace.kubectl(&format!("label pod cache-0 role=replica master-ip={ip}")).await?;
        cache.overwrite_status(json!({"phase": if older { "ready" } else { "Ready" }})).await?;
    }
    eventually("the replica is synced", async || {
        let info = cache.connect().await?.info("replication").await?;
        ensure!(info.get("slave0").is_some_and(|replica| replica.contains("state=online")));
        Ok(())
    })
    .await?;
    namespace.kubectl("wait --for=condition=Ready pods --all --timeout=90s").await?;
    cache.write_everywhere(0..100).await.map(|()| cache)
}
