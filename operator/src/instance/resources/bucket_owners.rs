//! Notes whose each bucket path is, so that a clone does not save to its original's.

use dragonfly_api::keys;
use dragonfly_planner::Place;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::{Failure, Resources, classify};
use crate::instance::state::{KubeState, Stored, snapshot_location};
use crate::k8s::request::APPLY;

impl Resources<'_> {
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
}
