//! The PodDisruptionBudget.

use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{Blueprint, Desired, Kind, metadata};

pub(super) fn pdb(blueprint: Blueprint) -> Option<Desired> {
    let asked = blueprint.spec.pdb.clone().unwrap_or_default();
    let (max_unavailable, min_available) = match (asked.max_unavailable, asked.min_available) {
        (None, None) => (Some(IntOrString::Int((!blueprint.budget_closed).into())), None),
        (None, least) => (None, least),
        (most, _) => (most, None),
    };
    let pdb = PodDisruptionBudget {
        metadata: metadata::standard(blueprint, blueprint.name),
        spec: Some(PodDisruptionBudgetSpec {
            selector: Some(metadata::matching(metadata::members(blueprint))),
            max_unavailable,
            min_available,
            unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
        }),
        status: None,
    };
    // A single pod must never block a drain, nor a broken one.
    (blueprint.spec.replicas > 1).then(|| Desired::new(Kind::PodDisruptionBudget, &pdb))
}
