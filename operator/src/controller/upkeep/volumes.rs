//! Brings the claims of a running instance into line with its spec, and notes whose its bucket is.

use dragonfly_api::{Problem, keys};
use kube::ResourceExt;
use kube::api::{Api, Patch, PatchParams, PostParams};
use serde_json::json;

use super::apply::{classify, rejected};
use super::{Failure, Upkeep};
use crate::controller::notice::Notice;
use crate::controller::snapshot::Snapshot;
use crate::controller::storage::{self, Place};
use crate::controller::{Stored, pods};
use crate::objects::immutable::{self, CLAIMS, SIZE};
use crate::objects::{Desired, stranded};
use crate::request::{PATIENT, within};

impl Upkeep<'_> {
    pub(super) async fn enlarge_claims(
        &self,
        snapshot: &Snapshot,
        set: &Desired,
    ) -> Result<(), Failure> {
        for (volume, field) in CLAIMS {
            let Some(template) = immutable::claim_template(&set.body, volume) else { continue };
            for (_, claim) in snapshot.claims_for(volume) {
                // Only a bound claim can grow.
                let is_bound = claim.data.pointer("/status/phase") == Some(&json!("Bound"));
                if !is_bound || immutable::size(&claim.data) >= immutable::size(template) {
                    continue;
                }
                self.check_still_wanted().await?;
                let (name, size) = (claim.name_any(), template.pointer(SIZE));
                let patch =
                    Patch::Merge(json!({"spec": {"resources": {"requests": {"storage": size}}}}));
                let api = self.context.claim_api(self.key);
                let written =
                    within(&PATIENT, api.patch(&name, &PatchParams::default(), &patch)).await;
                let written = written.map_err(|error| match error.is_refusal() {
                    true => Failure::Problem(Problem {
                        reason: "CannotEnlarge",
                        field: format!("{field}.resources.requests.storage"),
                        cure: format!("set allowVolumeExpansion on the storage class, or put the size back: {error}"),
                    }),
                    false => Failure::Passing(error),
                })?;
                self.context.claims.written(self.key, written);
                self.events.publish(Notice::object(
                    "Enlarged",
                    format_args!("claim"),
                    &name,
                    "the spec asks for it",
                ));
            }
        }
        Ok(())
    }

    /// Notes each bucket path that a pod uses as this instance's, unless it is another's already.
    pub(super) async fn claim_buckets(&self, snapshot: &Snapshot) -> Result<(), Failure> {
        let (resource, before) = (&snapshot.resource, storage::owners(&snapshot.resource));
        let places = snapshot
            .pods
            .iter()
            .filter_map(|(_, pod)| storage::place(pod))
            .chain(snapshot.next_place());
        let mut owners = before.clone();
        // Others' are never dropped: the spec may go back to them.
        owners.retain(|_, owner| *owner != storage::identity(resource));
        for place in places {
            if let Place::Bucket(url) = place {
                owners.entry(url).or_insert_with(|| storage::identity(resource));
            }
        }
        if owners == before || snapshot.stateful_set.is_none() {
            return Ok(());
        }
        self.check_still_wanted().await?;
        let annotations =
            json!({keys::SNAPSHOT_OWNERS: (!owners.is_empty()).then(|| json!(owners).to_string())});
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": resource.resource_version(), "annotations": annotations}}),
        );
        let api = Api::<Stored>::namespaced(self.context.client.clone(), &self.key.namespace);
        let written =
            within(&PATIENT, api.patch(&self.key.name, &PatchParams::default(), &patch)).await;
        self.context.instances.written(
            self.key,
            written.map_err(|error| classify(format_args!("Dragonfly"), &self.key.name, error))?,
        );
        Ok(())
    }

    /// Stands in for the StatefulSet controller while a pod that lacks a claim holds it up.
    pub(super) async fn create_stranded_pods(&self, snapshot: &Snapshot) -> Result<(), Failure> {
        let Some(set) = snapshot
            .stateful_set
            .as_deref()
            .filter(|set| set.metadata.deletion_timestamp.is_none())
        else {
            return Ok(());
        };
        let set = json!(set);
        let lacks_claim = |pod| {
            CLAIMS.iter().any(|(wanted, _)| {
                immutable::claim_template(&set, wanted).is_some()
                    && pods::claims(pod).all(|(volume, _)| volume != *wanted)
            })
        };
        let Some((lowest, _)) = snapshot.pods.iter().find(|(_, pod)| lacks_claim(pod)) else {
            return Ok(());
        };
        let size = snapshot.size().and_then(|size| u32::try_from(size).ok()).unwrap_or(0);
        for ordinal in (*lowest..size)
            .filter(|ordinal| snapshot.pods.iter().all(|(taken, _)| taken != ordinal))
        {
            self.check_still_wanted().await?;
            let name = format!("{}-{ordinal}", self.key.name);
            let (claims, pod) = stranded::pod(&set, ordinal);
            let unreadable = |error| rejected(format_args!("Pod"), &name, &error);
            let unless_there = |error: crate::request::Error| match error.is_outdated() {
                true => Ok(()),
                false => Err(classify(format_args!("Pod"), &name, error)),
            };
            let params = PostParams::default();
            for claim in claims {
                let claim = serde_json::from_value(claim).map_err(unreadable)?;
                within(&PATIENT, self.context.claim_api(self.key).create(&params, &claim))
                    .await
                    .map(drop)
                    .or_else(unless_there)?;
            }
            let pod = serde_json::from_value(pod).map_err(unreadable)?;
            within(&PATIENT, self.context.pod_api(self.key).create(&params, &pod))
                .await
                .map(drop)
                .or_else(unless_there)?;
        }
        Ok(())
    }
}
