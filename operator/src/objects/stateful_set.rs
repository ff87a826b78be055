//! The StatefulSet and its claim templates.

use dragonfly_api::{Metadata, Problem};
use serde_json::json;

use super::arguments::Variables;
use super::pod::{self, SNAPSHOT_VOLUME, TIERING_VOLUME};
use super::{Blueprint, Desired, Kind, metadata, selector};

/// `fetched` has the values of the variables that come from Secrets and ConfigMaps.
pub fn stateful_set(blueprint: Blueprint, fetched: &Variables) -> Result<Desired, Problem> {
    let Blueprint { name, spec, .. } = blueprint;
    let owned = |name| metadata::owned(blueprint, name, Metadata::default());
    let mut claims = Vec::new();
    if let Some(claim) =
        spec.tiering.as_ref().and_then(|tiering| tiering.persistent_volume_claim_spec.as_ref())
    {
        claims.push(json!({"metadata": owned(TIERING_VOLUME), "spec": claim}));
    }
    if let Some(claim) =
        spec.snapshot.as_ref().and_then(|snapshot| snapshot.persistent_volume_claim_spec.as_ref())
    {
        claims.push(
            json!({"metadata": {"name": SNAPSHOT_VOLUME, "labels": selector(name)}, "spec": claim}),
        );
    }
    let body = json!({
        "metadata": owned(name),
        "spec": {
            "replicas": spec.replicas,
            "serviceName": name,
            "selector": {"matchLabels": selector(name)},
            // In order, a shut pod 0 would keep the others from being created.
            "podManagementPolicy": "Parallel",
            // Kubernetes does not know which pod is the master, so it must not restart any.
            "updateStrategy": {"type": "OnDelete"},
            "template": pod::template(blueprint, fetched)?,
            "volumeClaimTemplates": claims,
        },
    });
    Ok(Desired::new(Kind::StatefulSet, name, body))
}
