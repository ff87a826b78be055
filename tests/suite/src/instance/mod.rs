//! One Dragonfly, seen from outside.

mod checks;
mod processes;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use dragonfly_api::DragonflyStatus;
use serde_json::{Value, json};

use crate::cluster::{Namespace, items, text};
use crate::eventually;
use crate::server::Connection;
pub use processes::signal;

#[derive(Clone)]
pub struct Instance {
    pub namespace: Namespace,
    pub name: String,
}

/// A resource whose servers are small enough for the lab, unless `spec` says otherwise.
pub fn manifest(name: &str, mut spec: Value) -> Value {
    if spec["args"].is_null() {
        spec["args"] = json!(["--proactor_threads=2", "--maxmemory=512mb", "--dbfilename=dump"]);
    }
    json!({"apiVersion": "dragonflydb.io/v1alpha1", "kind": "Dragonfly", "metadata": {"name": name}, "spec": spec})
}

pub fn user_manifest(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "dragonflydb.io/v1alpha1", "kind": "DragonflyUser", "metadata": {"name": name}, "spec": spec})
}

/// `spec.authentication` for the key `password` of the Secret `auth`.
pub fn password() -> Value {
    json!({"passwordFromSecret": {"name": "auth", "key": "password"}})
}

pub fn claim() -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}

/// `spec.resources`.
pub fn memory_limit(size: &str) -> Value {
    json!({"limits": {"memory": size}})
}

impl Instance {
    pub fn named(namespace: &Namespace, name: &str) -> Self {
        Self { namespace: namespace.clone(), name: name.into() }
    }

    pub async fn create(namespace: &Namespace, name: &str, spec: Value) -> Result<Self> {
        namespace.apply(manifest(name, spec)).await?;
        Ok(Self::named(namespace, name))
    }

    /// An instance named `cache` that is whole, and has `key:0` to `key:99` on every pod.
    pub async fn with_keys(namespace: &Namespace, spec: Value) -> Result<Self> {
        let instance = Self::create(namespace, "cache", spec).await?;
        instance.whole().await?;
        instance.write_everywhere(0..100).await?;
        Ok(instance)
    }

    /// An instance named `cache` with two pods, whose password is `first`.
    pub async fn with_password(namespace: &Namespace) -> Result<Self> {
        namespace.secret("auth", json!({"password": "first"})).await?;
        Self::create(namespace, "cache", json!({"replicas": 2, "authentication": password()})).await
    }

    /// A whole instance whose first `together` pods, the master among them, are on one node.
    pub async fn with_master_on(
        namespace: &Namespace,
        name: &str,
        node: &str,
        together: u32,
        mut spec: Value,
    ) -> Result<Self> {
        let replicas = std::mem::replace(&mut spec["replicas"], json!(together));
        namespace
            .kubectl(&format!("cordon --selector=kubernetes.io/hostname!=node-{node}"))
            .await?;
        let instance = Self::create(namespace, name, spec).await?;
        instance.whole().await?;
        namespace.kubectl("uncordon node-1 node-2 node-3").await?;
        instance.edit(json!({"replicas": replicas})).await?;
        instance.whole().await?;
        Ok(instance)
    }

    pub async fn edit(&self, spec: Value) -> Result<()> {
        self.namespace.patch(&format!("dragonfly {}", self.name), json!({"spec": spec})).await
    }

    /// Sets one of the operator's annotations, such as `switchover`.
    pub async fn request(&self, what: &str, value: &str) -> Result<()> {
        let annotations = json!({format!("dragonflydb.io/{what}"): value});
        self.namespace
            .patch_now("Dragonfly", &self.name, json!({"metadata": {"annotations": annotations}}))
            .await
    }

    /// `null` wipes it.
    pub async fn overwrite_status(&self, status: Value) -> Result<()> {
        let patch = json!([{"op": "add", "path": "/status", "value": status}]).to_string();
        self.namespace
            .kubectl_with(
                &[
                    "patch",
                    "dragonfly",
                    &self.name,
                    "--subresource=status",
                    "--type=json",
                    "-p",
                    &patch,
                ],
                "",
            )
            .await
            .map(drop)
    }

    pub async fn object(&self) -> Result<Value> {
        self.namespace.get("Dragonfly", &self.name).await
    }

    /// Fails unless it is about the current spec.
    pub async fn status(&self) -> Result<DragonflyStatus> {
        let mut object = self.object().await?;
        // Under the Go operator's CRD.
        if let Some(kept) = object["metadata"]["annotations"]["dragonflydb.io/status"].as_str() {
            object["status"] = serde_json::from_str::<Value>(kept)?["status"].take();
        }
        ensure!(
            object["status"]["observedGeneration"] == object["metadata"]["generation"],
            "the status is not current"
        );
        Ok(serde_json::from_value(object["status"].clone())?)
    }

    pub async fn master(&self) -> Result<String> {
        // On a busy machine, a late heartbeat takes it out of the status for a moment.
        eventually("the status names a master", async || {
            self.status().await?.master.context("it has none")
        })
        .await
    }

    pub async fn replicas(&self) -> Result<Vec<String>> {
        let master = self.master().await?;
        Ok(self
            .status()
            .await?
            .pods
            .into_iter()
            .map(|pod| pod.name)
            .filter(|name| *name != master)
            .collect())
    }

    /// Waits for a condition with this reason, and gives its message.
    pub async fn await_reason(&self, type_: &str, reason: &str) -> Result<String> {
        eventually(&format!("{type_} has the reason {reason}"), async || {
            let status = self.status().await?;
            let condition = status.condition(type_).context("there is no such condition")?;
            ensure!(
                condition.reason == reason,
                "it has {}: {}",
                condition.reason,
                condition.message
            );
            Ok(condition.message.clone())
        })
        .await
    }

    /// Waits for a condition whose message has these words.
    pub async fn await_message(&self, type_: &str, words: &str) -> Result<String> {
        eventually(&format!("{type_} says {words:?}"), async || {
            let status = self.status().await?;
            let message = &status.condition(type_).context("there is no such condition")?.message;
            ensure!(message.contains(words), "it says {message:?}");
            Ok(message.clone())
        })
        .await
    }

    /// The messages of its events with this reason.
    pub async fn events(&self, reason: &str) -> Result<Vec<String>> {
        let all = self.namespace.list("Event", "").await?;
        let ours = all.iter().filter(|event| {
            event["involvedObject"]["kind"] == "Dragonfly"
                && event["involvedObject"]["name"] == *self.name
        });
        Ok(ours
            .filter(|event| event["reason"] == reason)
            .flat_map(|event| {
                let count = event["series"]["count"].as_u64().unwrap_or(1);
                (0..count).map(|_| text(&event["message"]))
            })
            .collect())
    }

    pub async fn await_event(&self, reason: &str) -> Result<String> {
        eventually(&format!("there is a {reason} event"), async || {
            self.events(reason).await?.pop().context("none yet")
        })
        .await
    }

    pub async fn pods(&self) -> Result<Vec<Value>> {
        self.namespace.list("Pod", &format!("app={}", self.name)).await
    }

    /// By the pods' names.
    pub async fn uids(&self) -> Result<BTreeMap<String, String>> {
        let id = |pod: &Value| (text(&pod["metadata"]["name"]), text(&pod["metadata"]["uid"]));
        Ok(self.pods().await?.iter().map(id).collect())
    }

    async fn service_name(&self) -> Result<String> {
        Ok(self.object().await?["spec"]["serviceSpec"]["name"]
            .as_str()
            .unwrap_or(&self.name)
            .into())
    }

    /// The pods that the Service sends clients to.
    pub async fn endpoints(&self) -> Result<Vec<String>> {
        self.namespace.endpoints(&self.service_name().await?).await
    }

    pub async fn cluster_ip(&self) -> Result<String> {
        self.namespace.cluster_ip(&self.service_name().await?).await
    }

    /// Through the Service.
    pub async fn connect(&self) -> Result<Connection> {
        Connection::open(&self.cluster_ip().await?, 6379).await
    }

    pub async fn ip(&self, pod: &str) -> Result<String> {
        self.namespace.get("Pod", pod).await?["status"]["podIP"]
            .as_str()
            .map(String::from)
            .context("the pod has no address")
    }

    /// The number of the pod's node.
    pub async fn node(&self, pod: &str) -> Result<String> {
        Ok(text(&self.namespace.get("Pod", pod).await?["spec"]["nodeName"]).replace("node-", ""))
    }

    /// Logged in, if the pod's admin port needs its password.
    pub async fn admin(&self, pod: &str) -> Result<Connection> {
        let connection = Connection::open(&self.ip(pod).await?, 9999).await?;
        if let Some(password) = self.admin_password(pod).await? {
            connection.call::<()>(&["AUTH", &password]).await?;
        }
        Ok(connection)
    }

    pub async fn admin_password(&self, pod: &str) -> Result<Option<String>> {
        let pod = self.namespace.get("Pod", pod).await?;
        let mut variables =
            items(&pod["spec"]["containers"]).iter().flat_map(|container| items(&container["env"]));
        let Some(login) = variables.find(|variable| variable["name"] == "REDISCLI_AUTH") else {
            return Ok(None);
        };
        let source = &login["valueFrom"]["secretKeyRef"];
        self.namespace.secret_text(&text(&source["name"]), &text(&source["key"])).await.map(Some)
    }

    /// To the pod's own client port.
    pub async fn log_in(&self, pod: &str, user: &str, password: &str) -> Result<Connection> {
        let connection = Connection::open(&self.ip(pod).await?, 6379).await?;
        connection.call::<()>(&["AUTH", user, password]).await.map(|()| connection)
    }

    /// Waits until `check` passes on each pod.
    pub async fn on_every_pod(
        &self,
        what: &str,
        check: impl AsyncFn(&str) -> Result<()>,
    ) -> Result<()> {
        for pod in self.uids().await?.keys() {
            eventually(&format!("on {pod}, {what}"), async || check(pod).await).await?;
        }
        Ok(())
    }

    /// Waits until every pod takes this login, or until each calls it wrong.
    pub async fn await_login(&self, user: &str, password: &str, works: bool) -> Result<()> {
        self.on_every_pod(&format!("the login of {user} works: {works}"), async |pod| {
            match self.log_in(pod, user, password).await {
                Err(error) if works || !error.to_string().contains("WRONGPASS") => Err(error),
                outcome => (outcome.is_ok() == works).then_some(()).context("it works"),
            }
        })
        .await
    }
}
