//! Enlarges the PVCs of a running instance.

use dragonfly_api::Problem;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde::Deserialize;
use serde_json::json;

use super::{Failure, Resources, classify};
use crate::build::Desired;
use crate::build::immutable::{CLAIMS, pvc_template, requested, requested_bytes};
use crate::instance::state::KubeState;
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
                    false => classify("PVC", &name, error),
                })?;
                self.context.pvcs.written(self.key, written);
                self.publish(events::object("Enlarged", "PVC", &name, "the spec asks for it"));
            }
        }
        Ok(())
    }
}
