//! Plays the StatefulSet controller, kubelet and kube-proxy for the fleet, on the real API server.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use dragonfly_suite::cluster::{Namespace, text};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use kube::api::{Api, PartialObjectMeta};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};

use super::servers::{Servers, address};

pub const PODS: usize = 3;
const AT_ONCE: usize = 4;

type Labels = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Nodes {
    namespaces: Vec<Namespace>,
    servers: Servers,
    /// Pods' labels and Services' selectors, by name.
    labels: Arc<Mutex<HashMap<String, Labels>>>,
}

pub fn name(instance: usize) -> String {
    format!("cache{instance}")
}

impl Nodes {
    pub fn new(namespaces: Vec<Namespace>) -> Self {
        Self { namespaces, servers: Servers::default(), labels: Arc::default() }
    }

    pub fn namespace(&self, instance: usize) -> &Namespace {
        &self.namespaces[instance % self.namespaces.len()]
    }

    /// Returns only with an error.
    pub async fn run(&self) -> Result<()> {
        let client = &self.namespaces[0].client;
        let config = || watcher::Config::default().labels("app.kubernetes.io/name=dragonfly");
        let note = |name, labels| drop(self.labels.lock().unwrap().insert(name, labels));
        let pods = watcher(Api::<PartialObjectMeta<Pod>>::all(client.clone()), config())
            .default_backoff()
            .applied_objects()
            .for_each(async |pod| {
                pod.into_iter().for_each(|pod| note(pod.name_any(), pod.labels().clone()))
            });
        let services = watcher(Api::<Service>::all(client.clone()), config())
            .default_backoff()
            .applied_objects()
            .for_each(async |service| {
                let Ok(service) = service else { return };
                note(
                    service.name_any(),
                    service.spec.and_then(|spec| spec.selector).unwrap_or_default(),
                );
            });
        let sets =
            Api::<PartialObjectMeta<k8s_openapi::api::apps::v1::StatefulSet>>::all(client.clone());
        let mut generations = HashMap::new();
        let sets = watcher(sets, config())
            .default_backoff()
            .applied_objects()
            .filter_map(|set| {
                let news = set.ok().and_then(|set| {
                    let before = generations.insert(set.uid(), set.metadata.generation);
                    (before != Some(set.metadata.generation)).then(|| (set, before.is_none()))
                });
                std::future::ready(news.map(Ok))
            })
            .try_for_each_concurrent(AT_ONCE, async |(set, is_new)| {
                let instance = set.name_any().trim_start_matches("cache").parse()?;
                if is_new {
                    self.start_pods(instance).await?;
                }
                let status = json!({"observedGeneration": set.metadata.generation, "replicas": PODS, "readyReplicas": PODS, "updatedReplicas": PODS});
                self.namespace(instance).patch_status("StatefulSet", &name(instance), status).await
            });
        tokio::select! { () = pods => {} () = services => {} ended = sets => ended? }
        anyhow::bail!("a watch ended")
    }

    /// Starts each server that does not run, and its pod if that is missing.
    pub async fn start_pods(&self, instance: usize) -> Result<()> {
        let (namespace, name) = (self.namespace(instance), name(instance));
        let set = namespace.get("StatefulSet", &name).await?;
        let template = &set["spec"]["template"];
        let has_door = template["spec"].to_string().contains("DFLY_maxclients");
        for ordinal in (0..PODS).filter(|ordinal| !self.servers.runs(address(instance, *ordinal))) {
            self.servers.start(address(instance, ordinal), has_door).await?;
            let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"], "spec": template["spec"]});
            pod["metadata"]["name"] = json!(format!("{name}-{ordinal}"));
            pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] =
                pod["metadata"]["name"].clone();
            pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": text(&set["metadata"]["uid"]), "controller": true}]);
            namespace.create_now(&pod).await?;
            self.report(instance, ordinal).await?;
        }
        Ok(())
    }

    /// Writes a pod's status, as kubelet would.
    pub async fn report(&self, instance: usize, ordinal: usize) -> Result<()> {
        let ip = address(instance, ordinal);
        let runs = self.servers.runs(ip);
        let state =
            if runs { json!({"running": {}}) } else { json!({"terminated": {"exitCode": 137}}) };
        let condition =
            |type_| json!({"type": type_, "status": if runs { "True" } else { "False" }});
        let container = json!({"name": "dragonfly", "image": "dragonfly", "imageID": "", "ready": runs, "started": runs, "restartCount": 0, "state": state});
        let conditions = [
            "PodReadyToStartContainers",
            "Initialized",
            "Ready",
            "ContainersReady",
            "PodScheduled",
        ]
        .map(condition);
        let status: Value = json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "conditions": conditions, "containerStatuses": [container]});
        self.namespace(instance)
            .patch_status("Pod", &format!("{}-{ordinal}", name(instance)), status)
            .await
    }

    /// The ordinal of the pod that the Service selects and that takes writes, and its replicas.
    pub fn master(&self, instance: usize) -> Option<(usize, usize)> {
        let all = self.labels.lock().unwrap();
        let selector = all.get(&name(instance))?;
        (0..PODS).find_map(|ordinal| {
            let labels = all.get(&format!("{}-{ordinal}", name(instance)))?;
            let is_selected = selector.iter().all(|(key, value)| labels.get(key) == Some(value));
            Some(ordinal)
                .zip(self.servers.serving(address(instance, ordinal)))
                .filter(|_| is_selected)
        })
    }

    pub fn is_whole(&self, instance: usize) -> bool {
        self.master(instance).is_some_and(|(_, replicas)| replicas == PODS - 1)
    }

    /// Gives its ordinal.
    pub fn kill_master(&self, instance: usize) -> Result<usize> {
        let (ordinal, _) = self.master(instance).context("there is no master")?;
        self.servers.kill(address(instance, ordinal));
        Ok(ordinal)
    }

    /// No garbage collector runs, so each kind is deleted by itself.
    pub async fn clear(&self, instances: usize) -> Result<()> {
        for namespace in &self.namespaces {
            for kind in [
                "Dragonfly",
                "StatefulSet",
                "Pod",
                "Service",
                "PodDisruptionBudget",
                "NetworkPolicy",
                "ConfigMap",
            ] {
                namespace.delete_all(kind).await?;
            }
        }
        for instance in 0..instances {
            (0..PODS).for_each(|ordinal| self.servers.kill(address(instance, ordinal)));
        }
        Ok(())
    }
}
