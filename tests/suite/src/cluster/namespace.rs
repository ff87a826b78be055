//! One namespace. Changes go through kubectl; polling uses the API, which is cheaper.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    Api, ApiResource, DynamicObject, EvictParams, GroupVersionKind, ListParams, Patch, PostParams,
};
use serde_json::{Value, json};

use super::{items, lab, lab_state, run, text, words};
use crate::eventually;
use crate::server::Connection;

#[derive(Clone)]
pub struct Namespace {
    pub name: String,
    pub client: kube::Client,
}

impl Namespace {
    pub async fn existing(name: &str) -> Result<Self> {
        // Never some other cluster that the caller happens to be logged in to.
        let config = kube::config::Kubeconfig::read_from(lab_state("pki/admin.conf")?)?;
        ensure!(
            std::env::var_os("KUBECONFIG").map(PathBuf::from) == Some(lab_state("pki/admin.conf")?),
            "this runs in the lab: use ./dev"
        );
        let mut config = kube::Config::from_custom_kubeconfig(config, &Default::default()).await?;
        // Or a refused eviction would be tried until it passes.
        config.default_retry = false;
        Ok(Self { name: name.into(), client: config.try_into()? })
    }

    /// With a suffix, so that a test can run again on the same cluster.
    pub async fn create(stem: &str) -> Result<Self> {
        let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": format!("{stem}-")}});
        let name = run(
            "kubectl",
            &words("create -f - -o jsonpath={.metadata.name}"),
            &manifest.to_string(),
        )
        .await?;
        let namespace = Self::existing(&name).await?;
        eventually("pods can be created", async || {
            namespace.get("ServiceAccount", "default").await
        })
        .await?;
        Ok(namespace)
    }

    pub async fn remove(&self) -> Result<()> {
        self.kubectl(&format!("delete namespace {} --wait=false", self.name)).await.map(drop)
    }

    /// `line` is split at spaces.
    pub async fn kubectl(&self, line: &str) -> Result<String> {
        self.kubectl_with(&words(line), "").await
    }

    pub async fn kubectl_with(&self, args: &[&str], input: &str) -> Result<String> {
        let namespace = format!("--namespace={}", self.name);
        run("kubectl", &[&args[..1], &[&namespace], &args[1..]].concat(), input).await
    }

    pub async fn apply(&self, manifest: impl ToString) -> Result<()> {
        self.kubectl_with(&words("apply -f -"), &manifest.to_string()).await.map(drop)
    }

    /// `target` is a kind and name, with any flags.
    pub async fn patch(&self, target: &str, patch: Value) -> Result<()> {
        let patch = patch.to_string();
        self.kubectl_with(
            &[words("patch --type=merge"), words(target), vec!["-p", &patch]].concat(),
            "",
        )
        .await
        .map(drop)
    }

    /// The id of a pod's process, which the lab started.
    pub async fn process(&self, pod: &str, program: &str) -> Result<String> {
        let uid = text(&self.get("Pod", pod).await?["metadata"]["uid"]);
        Ok(lab(&format!("pid {uid} {program}")).await?.trim().into())
    }

    /// Without the time that kubectl takes to start.
    pub async fn patch_now(&self, kind: &str, name: &str, patch: Value) -> Result<()> {
        self.api(kind).0.patch(name, &Default::default(), &Patch::Merge(patch)).await?;
        Ok(())
    }

    pub async fn patch_status(&self, kind: &str, name: &str, status: Value) -> Result<()> {
        let patch = Patch::Merge(json!({"status": status}));
        Ok(self.api(kind).0.patch_status(name, &Default::default(), &patch).await.map(drop)?)
    }

    pub async fn delete_all(&self, kind: &str) -> Result<()> {
        Ok(self
            .api(kind)
            .0
            .delete_collection(&Default::default(), &Default::default())
            .await
            .map(drop)?)
    }

    /// Creates or replaces a Secret.
    pub async fn secret(&self, name: &str, data: Value) -> Result<()> {
        self.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})).await
    }

    pub async fn secret_text(&self, name: &str, key: &str) -> Result<String> {
        let encoded = self.get("Secret", name).await?["data"][key].take();
        Ok(String::from_utf8(serde_json::from_value::<k8s_openapi::ByteString>(encoded)?.0)?)
    }

    /// Waits until the API server counts against it.
    pub async fn quota(&self, hard: Value) -> Result<()> {
        self.apply(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "quota"}, "spec": {"hard": hard}})).await?;
        self.await_value("ResourceQuota", "quota", "/status/hard", hard).await
    }

    /// Says whether it was created, rather than there already.
    pub async fn create_now(&self, object: &Value) -> Result<bool> {
        let api = self.api(&text(&object["kind"])).0;
        match api.create(&PostParams::default(), &serde_json::from_value(object.clone())?).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            created => Ok(created.map(|_| true)?),
        }
    }

    /// Starts a server with no operator, which stays dead if it is killed. Gives its address.
    pub async fn bare_server(&self, name: &str, node: &str, command: &str) -> Result<String> {
        let container = json!({"name": "dragonfly", "image": "docker.dragonflydb.io/dragonflydb/dragonfly:v1.40.1", "args": words(command)});
        let spec = json!({"nodeName": format!("node-{node}"), "restartPolicy": "Never", "containers": [container]});
        self.apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"server": name}}, "spec": spec})).await?;
        eventually(&format!("{name} answers"), async || {
            let ip = text(&self.get("Pod", name).await?["status"]["podIP"]);
            ensure!(!ip.is_empty(), "it has no address");
            Connection::open(&ip, 6379).await?.run("PING").await.map(|()| ip)
        })
        .await
    }

    fn api(&self, kind: &str) -> (Api<DynamicObject>, ApiResource) {
        let (group, version) = match kind {
            _ if kind.starts_with("Dragonfly") => ("dragonflydb.io", "v1alpha1"),
            "StatefulSet" | "ControllerRevision" | "Deployment" => ("apps", "v1"),
            "PodDisruptionBudget" => ("policy", "v1"),
            "NetworkPolicy" => ("networking.k8s.io", "v1"),
            "EndpointSlice" => ("discovery.k8s.io", "v1"),
            "Backup" | "Restore" => ("velero.io", "v1"),
            "Lease" => ("coordination.k8s.io", "v1"),
            _ => ("", "v1"),
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        (Api::namespaced_with(self.client.clone(), &self.name, &resource), resource)
    }

    pub async fn find(&self, kind: &str, name: &str) -> Result<Option<Value>> {
        Ok(self.api(kind).0.get_opt(name).await?.map(|object| json!(object)))
    }

    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.find(kind, name).await?.with_context(|| format!("no {kind} {name}"))
    }

    pub async fn list(&self, kind: &str, labels: &str) -> Result<Vec<Value>> {
        let (api, resource) = self.api(kind);
        let mut objects: Vec<_> = api
            .list(&ListParams::default().labels(labels))
            .await?
            .into_iter()
            .map(|object| json!(object))
            .collect();
        for object in &mut objects {
            (object["apiVersion"], object["kind"]) = (json!(resource.api_version), json!(kind));
        }
        Ok(objects)
    }

    pub async fn cluster_ip(&self, service: &str) -> Result<String> {
        Ok(text(&self.get("Service", service).await?["spec"]["clusterIP"]))
    }

    /// Enforces the restricted Pod Security profile.
    pub async fn restrict(&self) -> Result<()> {
        let label = "pod-security.kubernetes.io/enforce=restricted";
        self.kubectl(&format!("label namespace {} {label}", self.name)).await.map(drop)
    }

    /// The pods that a Service sends clients to, sorted.
    pub async fn endpoints(&self, service: &str) -> Result<Vec<String>> {
        let slices =
            self.list("EndpointSlice", &format!("kubernetes.io/service-name={service}")).await?;
        let endpoints = slices.iter().flat_map(|slice| items(&slice["endpoints"]));
        let serving = endpoints.filter(|endpoint| endpoint["conditions"]["serving"] == true);
        let mut pods: Vec<_> =
            serving.map(|endpoint| text(&endpoint["targetRef"]["name"])).collect();
        pods.sort();
        // A dual-stack Service lists each pod twice.
        pods.dedup();
        Ok(pods)
    }

    pub async fn await_endpoints(&self, service: &str, pods: &[impl AsRef<str>]) -> Result<()> {
        eventually(&format!("{service} has the right endpoints"), async || {
            let found = self.endpoints(service).await?;
            ensure!(found.iter().eq(pods.iter().map(AsRef::as_ref)), "it has {found:?}");
            Ok(())
        })
        .await
    }

    /// Asks as a drain does. With `trial`, the pod stays even if it could go.
    pub async fn evict(&self, pod: &str, trial: bool) -> Result<()> {
        let post_options = PostParams { dry_run: trial, ..PostParams::default() };
        let pods = Api::<Pod>::namespaced(self.client.clone(), &self.name);
        Ok(pods.evict(pod, &EvictParams { post_options, delete_options: None }).await.map(drop)?)
    }

    /// The folder, on the machine, of a claim's volume.
    pub async fn volume(&self, claim: &str) -> Result<PathBuf> {
        let name = text(&self.get("PersistentVolumeClaim", claim).await?["spec"]["volumeName"]);
        let path = self.kubectl(&format!("get pv {name} -o jsonpath={{.spec.local.path}}")).await?;
        lab_state(&path.replacen("/var", name.get(.."node-1".len()).context("it is not bound")?, 1))
    }

    /// Waits until the value at `pointer` is `wanted`. Null stands for none, or for no object.
    pub async fn await_value(
        &self,
        kind: &str,
        name: &str,
        pointer: &str,
        wanted: Value,
    ) -> Result<()> {
        eventually(&format!("{pointer} of {kind} {name} is {wanted}"), async || {
            let object = self.find(kind, name).await?.unwrap_or_default();
            let found = object.pointer(pointer).unwrap_or(&Value::Null);
            ensure!(*found == wanted, "it is {found}");
            Ok(())
        })
        .await
    }

    pub async fn await_gone(&self, kind: &str, name: &str) -> Result<()> {
        self.await_value(kind, name, "/metadata/name", Value::Null).await
    }

    /// Prints what helps to understand a failure.
    pub async fn explain(&self) {
        let logs = "logs --namespace=dragonfly-system --selector=control-plane --tail=-1";
        for line in [
            "get dfcluster,dragonflies,dfbackup,dfrestore,pods -o wide",
            "get dfcluster,dragonflies -o jsonpath={..status}",
            logs,
        ] {
            let output = self.kubectl(line).await.unwrap_or_else(|error| error.to_string());
            let relevant = |row: &&str| {
                line != logs || row.contains(&self.name) || !row.contains("{namespace=")
            };
            output.lines().filter(relevant).for_each(|row| println!("{row}"));
        }
    }

    /// The operator's requests to change something here, from the API server's audit log.
    pub fn operator_writes(&self) -> Result<Vec<String>> {
        let log = std::fs::read_to_string(lab_state("control/log/audit.log")?)?;
        let here = format!("/namespaces/{}/", self.name);
        let entries = log
            .lines()
            .filter(|line| line.contains(&here))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Ok(entries.map(|entry| format!("{} {}", entry["verb"], entry["requestURI"])).collect())
    }
}
