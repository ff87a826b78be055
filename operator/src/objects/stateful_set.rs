//! The StatefulSet and its claim templates.

use dragonfly_api::{Metadata, Problem, Retention, keys};
use serde_json::json;

use super::arguments::Variables;
use super::pod::{self, SNAPSHOT_VOLUME, TIERING_VOLUME};
use super::{Blueprint, Desired, Kind, digest, metadata, selector};

/// `fetched` has the values of the variables that come from Secrets and ConfigMaps. `running` is
/// the present size, which only the election lowers.
pub fn stateful_set(
    blueprint: Blueprint,
    fetched: &Variables,
    running: i64,
) -> Result<Desired, Problem> {
    let Blueprint { name, spec, .. } = blueprint;
    let mut metadata = metadata::owned(blueprint, Metadata::default());
    let mut claims = Vec::new();
    if let Some(claim) =
        spec.tiering.as_ref().and_then(|tiering| tiering.persistent_volume_claim_spec.as_ref())
    {
        let Metadata { labels, annotations } = &metadata;
        claims.push(json!({"metadata": {"name": TIERING_VOLUME, "labels": labels, "annotations": annotations}, "spec": claim}));
    }
    if let Some(claim) =
        spec.snapshot.as_ref().and_then(|snapshot| snapshot.persistent_volume_claim_spec.as_ref())
    {
        claims.push(
            json!({"metadata": {"name": SNAPSHOT_VOLUME, "labels": selector(name)}, "spec": claim}),
        );
    }
    metadata.annotations.insert(keys::CLAIMS_DIGEST.into(), digest(&json!(claims)));
    let mut retention = spec.claim_retention.clone().unwrap_or_default();
    if spec.replicas == 0 {
        retention.when_scaled = Retention::Retain;
    }
    let body = json!({
        "spec": {
            "replicas": i64::from(spec.replicas).max(running),
            // Pods get host names under this Service only.
            "serviceName": spec.headless_service_name(name).unwrap_or(name.into()),
            "selector": {"matchLabels": selector(name)},
            // In order, a shut pod 0 would keep the others from being created.
            "podManagementPolicy": "Parallel",
            // Kubernetes does not know which pod is the master, so it must not restart any.
            "updateStrategy": {"type": "OnDelete"},
            "persistentVolumeClaimRetentionPolicy": retention,
            "template": pod::template(blueprint, fetched)?,
            "volumeClaimTemplates": claims,
        },
    });
    Ok(Desired::new(Kind::StatefulSet, name, metadata, body))
}
