//! What the upkeep writes on the instance's own pods, and reads about their nodes.

use std::collections::{BTreeMap, BTreeSet};

use dragonfly_api::{DragonflySpec, given, keys};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};
use tracing::debug;

use super::apply::classify;
use super::{Failure, Upkeep};
use crate::controller::pods;
use crate::controller::snapshot::Snapshot;
use crate::objects::{Kind, digest};
use crate::request::{BRISK, PATIENT, within};

/// A label that none of the strangers can have copied, since it is made from their UIDs.
pub(super) fn label(snapshot: &Snapshot) -> Option<String> {
    let uids: Vec<_> = snapshot.strangers.iter().map(|pod| pod.uid()).collect();
    (!uids.is_empty()).then(|| format!("{}{}", keys::MEMBER_PREFIX, digest(&json!(uids))))
}

pub(super) fn labels<'a, V: 'a>(
    all: impl IntoIterator<Item = (&'a String, V)>,
) -> impl Iterator<Item = String> {
    all.into_iter().map(|(key, _)| key).filter(|key| key.starts_with(keys::MEMBER_PREFIX)).cloned()
}

impl Upkeep<'_> {
    /// A label stays for as long as something selects it, so no Service is ever without its pods.
    pub(super) async fn label_members(&self, snapshot: &Snapshot) -> Result<(), Failure> {
        let mut wanted = BTreeSet::from_iter(label(snapshot));
        for (kind, pointer) in [
            (Kind::Service, "/spec/selector"),
            (Kind::PodDisruptionBudget, "/spec/selector/matchLabels"),
        ] {
            for object in self.context.owned_by(kind, self.key) {
                wanted.extend(labels(
                    object.data.pointer(pointer).and_then(Value::as_object).into_iter().flatten(),
                ));
            }
        }
        for (_, pod) in &snapshot.pods {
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
    pub(super) async fn date_adopted_pods(
        &self,
        snapshot: &Snapshot,
        spec: &DragonflySpec,
    ) -> Result<(), Failure> {
        let Some(revision) = &snapshot.revision else { return Ok(()) };
        // Admission may have rewritten the registry, or added a digest.
        let tag = given(&spec.image)
            .and_then(|image| image.rsplit_once(':'))
            .map(|(_, tag)| tag)
            .filter(|tag| !tag.contains('/'));
        for (_, pod) in snapshot
            .pods
            .iter()
            .filter(|(_, pod)| !pod.annotations().contains_key(keys::SPEC_DIGEST))
        {
            let image =
                pods::container(pod).and_then(|server| server.image.as_deref()).unwrap_or_default();
            let is_current = tag.is_none_or(|tag| image.split([':', '@']).any(|part| part == tag));
            let digest = if is_current { revision.digest.as_str() } else { "earlier" };
            self.patch_pod(pod, "annotations", json!({keys::SPEC_DIGEST: digest})).await?;
        }
        Ok(())
    }

    async fn patch_pod(&self, pod: &Pod, part: &str, entries: Value) -> Result<(), Failure> {
        self.check_still_wanted().await?;
        let (name, patch) =
            (pod.name_any(), Patch::Merge(json!({"metadata": {"uid": pod.uid(), part: entries}})));
        let written = within(
            &PATIENT,
            self.context.pod_api(self.key).patch(&name, &PatchParams::default(), &patch),
        )
        .await;
        self.context.pods.written(
            self.key,
            written.map_err(|error| classify(format_args!("Pod"), &name, error))?,
        );
        Ok(())
    }

    /// By node. An operator with Roles alone cannot read nodes, and replaces one pod at a time.
    pub(super) async fn zones(
        &self,
        snapshot: &Snapshot,
        lacks: &mut Vec<&'static str>,
    ) -> BTreeMap<String, String> {
        let nodes: BTreeSet<_> =
            snapshot.pods.iter().filter_map(|(_, pod)| pods::node(pod)).collect();
        let (api, mut zones) = (Api::<Node>::all(self.context.client.clone()), BTreeMap::new());
        for name in nodes {
            match within(&BRISK, api.get_metadata(name)).await {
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
