//! Brings the PVCs of a running instance into line with its spec, and notes whose its bucket is.

use dragonfly_api::{Problem, keys};
use dragonfly_planner::Place;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use serde::Deserialize;
use serde_json::json;

use super::apply::classify;
use super::{Failure, Resources};
use crate::build::immutable::{CLAIMS, pvc_template, requested, requested_bytes};
use crate::build::{Desired, stranded};
use crate::instance::state::{KubeState, Stored, pods, snapshot_location};
use crate::instance::status::events;
use crate::k8s::request::APPLY;

impl Resources<'_> {
    pub async fn enlarge_pvcs(&self, state: &KubeState, set: &Desired) -> Result<(), Failure> {
        let Ok(set) = StatefulSet::deserialize(&set.body) else { return Ok(()) };
        for (volume, field) in CLAIMS {
            let Some(template) = pvc_template(&set, volume) else { continue };
            for (_, pvc) in state.pvcs_for(volume) {
                // Only a bound PVC can grow.
                let is_bound =
                    pvc.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Bound");
                if !is_bound || requested_bytes(pvc) >= requested_bytes(template) {
                    continue;
                }
                self.check_still_wanted().await?;
                let (name, size) = (pvc.name_any(), requested(template));
                let patch =
                    Patch::Merge(json!({"spec": {"resources": {"requests": {"storage": size}}}}));
                let api = self.context.api::<PersistentVolumeClaim>(self.key);
                let written = APPLY.write(api.patch(&name, &PatchParams::default(), &patch)).await;
                let written = written.map_err(|error| match error.is_refusal() {
                    true => Failure::Problem(Problem {
                        reason: "CannotEnlarge",
                        field: format!("{field}.resources.requests.storage"),
                        cure: format!("set allowVolumeExpansion on the storage class, or put the size back: {error}"),
                    }),
                    false => Failure::Passing(error),
                })?;
                self.context.pvcs.written(self.key, written);
                self.publish(events::object("Enlarged", "PVC", &name, "the spec asks for it"));
            }
        }
        Ok(())
    }

    /// Notes each bucket path that a pod uses as this instance's, unless it is another's already.
    pub async fn note_bucket_owners(&self, state: &KubeState) -> Result<(), Failure> {
        let (resource, before) = (&state.resource, snapshot_location::owners(&state.resource));
        let places = state
            .pods
            .iter()
            .filter_map(|(_, pod)| snapshot_location::place(pod))
            .chain(state.next_place());
        let mut owners = before.clone();
        // Others' are never dropped: the spec may go back to them.
        owners.retain(|_, owner| *owner != snapshot_location::identity(resource));
        for place in places {
            if let Place::Bucket(url) = place {
                owners.entry(url).or_insert_with(|| snapshot_location::identity(resource));
            }
        }
        if owners == before || state.stateful_set.is_none() {
            return Ok(());
        }
        self.check_still_wanted().await?;
        let annotations =
            json!({keys::SNAPSHOT_OWNERS: (!owners.is_empty()).then(|| json!(owners).to_string())});
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": resource.resource_version(), "annotations": annotations}}),
        );
        let api = self.context.api::<Stored>(self.key);
        let written = APPLY.write(api.patch(&self.key.name, &PatchParams::default(), &patch)).await;
        self.context.instances.written(
            self.key,
            written.map_err(|error| classify("Dragonfly", &self.key.name, error))?,
        );
        Ok(())
    }

    /// Stands in for the StatefulSet controller while a pod that lacks a PVC holds it up.
    pub async fn create_stranded_pods(&self, state: &KubeState) -> Result<(), Failure> {
        let Some(set) =
            state.stateful_set.as_ref().filter(|set| set.metadata.deletion_timestamp.is_none())
        else {
            return Ok(());
        };
        let lacks_pvc = |pod| {
            CLAIMS.iter().any(|(wanted, _)| {
                pvc_template(set, wanted).is_some()
                    && pods::pvcs(pod).all(|(volume, _)| volume != *wanted)
            })
        };
        let Some((lowest, _)) = state.pods.iter().find(|(_, pod)| lacks_pvc(pod)) else {
            return Ok(());
        };
        let size = state.size().and_then(|size| u32::try_from(size).ok()).unwrap_or(0);
        for ordinal in
            (*lowest..size).filter(|ordinal| state.pods.iter().all(|(taken, _)| taken != ordinal))
        {
            self.check_still_wanted().await?;
            let name = format!("{}-{ordinal}", self.key.name);
            let (pod, pvcs) = stranded::pod_with_pvcs(set, ordinal);
            let unless_there = |error: crate::k8s::request::Error| match error.is_stale_view() {
                true => Ok(()),
                false => Err(classify("Pod", &name, error)),
            };
            let params = PostParams::default();
            for pvc in pvcs {
                let api = self.context.api::<PersistentVolumeClaim>(self.key);
                APPLY.write(api.create(&params, &pvc)).await.map(drop).or_else(unless_there)?;
            }
            let api = self.context.api::<Pod>(self.key);
            APPLY.write(api.create(&params, &pod)).await.map(drop).or_else(unless_there)?;
        }
        Ok(())
    }
}
