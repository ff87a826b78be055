//! What is ordinary on other people's clusters: firewalls, slow webhooks and a late kube-proxy.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

use crate::cluster::{Namespace, OPERATOR_NAMESPACE, OWN_ADDRESS, lab, run};
use crate::eventually;
use crate::instance::Instance;

/// Rules in a pod's own network namespace.
pub struct Firewall {
    process: String,
}

impl Firewall {
    /// Blocks the admin port for all but the instance's pods and the tests. `action` is `REJECT` or `DROP`.
    pub async fn raise(instance: &Instance, pod: &str, action: &str) -> Result<Self> {
        let firewall = Self { process: instance.namespace.process(pod, "pause").await? };
        let mut friends = vec![OWN_ADDRESS.to_owned(), "127.0.0.1".into()];
        for pod in instance.uids().await?.keys() {
            friends.push(instance.ip(pod).await?);
        }
        firewall.iptables(&format!("-A INPUT -s {} -j ACCEPT", friends.join(","))).await?;
        firewall.iptables(&format!("-A INPUT -p tcp --dport 9999 -j {action}")).await?;
        Ok(firewall)
    }

    /// Keeps the pod from opening a link to a master, so that a `REPLICAOF` waits.
    pub async fn hold_links(instance: &Instance, pod: &str) -> Result<Self> {
        let firewall = Self { process: instance.namespace.process(pod, "pause").await? };
        firewall.iptables("-A OUTPUT ! -o lo -p tcp --syn --dport 9999 -j DROP").await?;
        Ok(firewall)
    }

    pub async fn lower(self) -> Result<()> {
        self.iptables("-F").await
    }

    async fn iptables(&self, line: &str) -> Result<()> {
        let words = ["--net", "--target", &self.process, "iptables"].into_iter();
        run("nsenter", &words.chain(line.split(' ')).collect::<Vec<_>>(), "").await.map(drop)
    }
}

/// A validating webhook that never answers and fails open, for the operator's writes.
pub struct SlowWebhook {
    namespace: Namespace,
    /// The kernel takes the API server's connections, and nothing reads them.
    listener: TcpListener,
}

impl SlowWebhook {
    /// It holds updates of `resources` in the namespace, and in the operator's, for which the CEL
    /// `condition` holds.
    pub async fn install(
        namespace: &Namespace,
        resources: &[&str],
        seconds: u32,
        condition: &str,
    ) -> Result<Self> {
        let listener = TcpListener::bind((OWN_ADDRESS, 0)).await?;
        let (name, is_ours) = (
            &namespace.name,
            format!("request.userInfo.username.contains(':{OPERATOR_NAMESPACE}:')"),
        );
        let places = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": [name, OPERATOR_NAMESPACE]});
        let webhook = json!({
            "name": "slow.lab.example", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "failurePolicy": "Ignore", "timeoutSeconds": seconds,
            "clientConfig": {"url": format!("https://{}", listener.local_addr()?)},
            "namespaceSelector": {"matchExpressions": [places]},
            "matchConditions": [{"name": "ours", "expression": is_ours}, {"name": "asked", "expression": condition}],
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": resources}],
        });
        let configuration: Value = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": name}, "webhooks": [webhook],
        });
        namespace.apply(configuration).await?;
        Ok(Self { namespace: namespace.clone(), listener })
    }

    /// Waits until it holds a write, and gives the connection, which must be kept to go on holding it.
    pub async fn await_call(&self) -> Result<tokio::net::TcpStream> {
        Ok(tokio::time::timeout(crate::DEADLINE, self.listener.accept()).await??.0)
    }

    pub async fn remove(self) -> Result<()> {
        let line = format!("delete validatingwebhookconfiguration {}", self.namespace.name);
        self.namespace.kubectl(&line).await.map(drop)
    }
}

/// Keeps the tests' own kube-proxy from changing any route from before `change` until `late` after it.
pub async fn with_late_proxy(
    late: Duration,
    change: impl AsyncFnOnce() -> Result<()>,
) -> Result<()> {
    lab("daemon-signal control kube-proxy STOP").await?;
    change().await?;
    sleep(late).await;
    lab("daemon-signal control kube-proxy CONT").await.map(drop)
}

/// Waits until a pod's new label has passed the EndpointSlice controller and the tests' own
/// kube-proxy, and says how long that took.
pub async fn await_current_routes(instance: &Instance) -> Result<Duration> {
    let (namespace, port, began) = (&instance.namespace, fastrand::u16(1024..), Instant::now());
    let (pod, labels) = (instance.master().await?, json!({"probe": port.to_string()}));
    namespace.patch_now("Pod", &pod, json!({"metadata": {"labels": labels}})).await?;
    let spec = json!({"selector": labels, "ports": [{"port": port}]});
    namespace.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "probe"}, "spec": spec})).await?;
    let rule = format!("-> {}:{port}", instance.ip(&pod).await?);
    eventually("the routes are up to date", async || {
        ensure!(run("iptables-save", &["-t", "nat"], "").await?.contains(&rule));
        Ok(began.elapsed())
    })
    .await
}

/// Waits until no replica has a client.
pub async fn await_no_strays(instance: &Instance) -> Result<()> {
    eventually("no client is left on a replica", async || {
        for pod in instance.replicas().await? {
            let list: String = instance.admin(&pod).await?.ask("CLIENT LIST").await?;
            let strays = list.lines().filter(|line| line.contains(":6379 ")).count();
            ensure!(strays == 0, "{pod} has {strays}");
        }
        Ok(())
    })
    .await
}
