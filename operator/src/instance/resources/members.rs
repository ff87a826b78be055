//! What is written on the instance's own pods, and reads about their nodes.

use std::collections::{BTreeMap, BTreeSet};

use dragonfly_api::{DragonflySpec, keys};
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use kube::ResourceExt;
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};
use tracing::debug;

use super::apply::classify;
use super::{Failure, Resources};
use crate::build::pod::fixed_digest;
use crate::build::{Kind, digest};
use crate::instance::state::{KubeState, pods, revision};
use crate::k8s::request::{APPLY, STATUS};

/// A label that none of the foreign pods can have copied, since it is made from their UIDs.
pub fn label(state: &KubeState) -> Option<String> {
    let uids: Vec<_> = state.foreign_pods.iter().map(|pod| pod.uid()).collect();
    (!uids.is_empty()).then(|| format!("{}{}", keys::MEMBER_PREFIX, digest(&json!(uids))))
}

pub fn labels<'a, V: 'a>(
    all: impl IntoIterator<Item = (&'a String, V)>,
) -> impl Iterator<Item = String> {
    all.into_iter().map(|(key, _)| key).filter(|key| key.starts_with(keys::MEMBER_PREFIX)).cloned()
}

impl Resources<'_> {
    /// A label stays for as long as something selects it, so no Service is ever without its pods.
    pub async fn label_members(&self, state: &KubeState) -> Result<(), Failure> {
        let mut wanted = BTreeSet::from_iter(label(state));
        let services = self.context.typed::<Service>(Kind::Service, self.key).into_iter();
        let selectors = services.map(|service| service.spec?.selector);
        let of_pdb = state.pdb.clone().and_then(|pdb| pdb.spec?.selector?.match_labels);
        for selector in selectors.chain([of_pdb]).flatten() {
            wanted.extend(labels(&selector));
        }
        for (_, pod) in &state.pods {
            let present: BTreeSet<_> = labels(pod.labels()).collect();
            let changes: BTreeMap<_, _> = wanted
                .symmetric_difference(&present)
                .map(|key| (key, wanted.contains(key).then_some("true")))
                .collect();
            if !changes.is_empty() {
                self.patch_pod(pod, "labels", json!(changes)).await?;
            }
        }
        Ok(())
    }

    /// Another operator's pods count as made from the present spec, so that adoption restarts none
    /// and the next edit rolls them. The exception is a pod that an upgrade had yet to reach.
    pub async fn date_adopted_pods(
        &self,
        state: &KubeState,
        spec: &DragonflySpec,
    ) -> Result<(), Failure> {
        let Some(current) = state.revision.as_ref().and_then(|it| it.digest.as_deref()) else {
            return Ok(());
        };
        for (_, pod) in
            state.pods.iter().filter(|(_, pod)| !pod.annotations().contains_key(keys::SPEC_DIGEST))
        {
            let digest = if revision::has_image_of(spec, pod) { current } else { "earlier" };
            self.patch_pod(pod, "annotations", json!({keys::SPEC_DIGEST: digest})).await?;
        }
        // With this, a pod from before resizing in place can have that too.
        for (_, pod) in &state.pods {
            let digest = pod.annotations().get(keys::SPEC_DIGEST);
            if digest.is_some_and(|own| own == current)
                && !pod.annotations().contains_key(keys::FIXED_DIGEST)
            {
                self.patch_pod(pod, "annotations", json!({keys::FIXED_DIGEST: fixed_digest(spec)}))
                    .await?;
            }
        }
        Ok(())
    }

    pub async fn patch_pod(&self, pod: &Pod, part: &str, entries: Value) -> Result<(), Failure> {
        self.check_still_wanted().await?;
        let (name, patch) =
            (pod.name_any(), Patch::Merge(json!({"metadata": {"uid": pod.uid(), part: entries}})));
        let written = APPLY
            .write(self.context.api::<Pod>(self.key).patch(&name, &PatchParams::default(), &patch))
            .await;
        self.context
            .pods
            .written(self.key, written.map_err(|error| classify("Pod", &name, error))?);
        Ok(())
    }

    /// By node. An operator with Roles alone cannot read nodes, and replaces one pod at a time.
    pub async fn zones(
        &self,
        state: &KubeState,
        lacks: &mut Vec<&'static str>,
    ) -> BTreeMap<String, String> {
        let nodes: BTreeSet<_> = state.pods.iter().filter_map(|(_, pod)| pods::node(pod)).collect();
        let (api, mut zones) = (Api::<Node>::all(self.context.client.clone()), BTreeMap::new());
        for name in nodes {
            match STATUS.read(api.get_metadata(name)).await {
                Ok(node) => drop(zones.insert(
                    name.into(),
                    node.labels().get("topology.kubernetes.io/zone").cloned().unwrap_or_default(),
                )),
                Err(error) if error.is_forbidden() => {
                    lacks.push("It may not get nodes, so a rollout replaces one pod at a time.");
                    break;
                }
                Err(error) => debug!(%error, "a node's zone is not known"),
            }
        }
        zones
    }
}
