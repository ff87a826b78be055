//! Changes that Kubernetes does not allow in place, so that the object must be made again.

pub use dragonfly_api::quantity::bytes;
use dragonfly_api::{Problem, keys};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Service};
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::Value;

use super::pod::{SNAPSHOT_VOLUME, TIERING_VOLUME};
use super::{Desired, Kind};

/// Each PVC template's name, with the field that asks for it.
pub const CLAIMS: [(&str, &str); 2] = [
    (SNAPSHOT_VOLUME, "spec.snapshot.persistentVolumeClaimSpec"),
    (TIERING_VOLUME, "spec.tiering.persistentVolumeClaimSpec"),
];

pub fn pvc_template<'a>(set: &'a StatefulSet, volume: &str) -> Option<&'a PersistentVolumeClaim> {
    set.spec.as_ref()?.volume_claim_templates.iter().flatten().find(|pvc| pvc.name_any() == volume)
}

pub fn requested(pvc: &PersistentVolumeClaim) -> Option<&str> {
    Some(&pvc.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?.0)
}

pub fn requested_bytes(pvc: &PersistentVolumeClaim) -> Option<u64> {
    bytes(requested(pvc)?)
}

fn both<'a, K: Deserialize<'a>>(desired: &'a Desired, live: &'a Value) -> Option<[K; 2]> {
    Some([K::deserialize(&desired.body).ok()?, K::deserialize(live).ok()?])
}

/// Why `live` cannot become `desired` in place, if it cannot.
pub fn obstacle(desired: &Desired, live: &Value) -> Option<&'static str> {
    match desired.kind {
        Kind::StatefulSet => stateful_set_obstacle(both(desired, live)?),
        Kind::Service => {
            let address = |service: Service| service.spec?.cluster_ip;
            let [asked, is] =
                both(desired, live)?.map(|one| address(one).as_deref() == Some("None"));
            (asked != is).then_some("a Service cannot gain or lose its address")
        }
        _ => None,
    }
}

fn stateful_set_obstacle([desired, live]: [StatefulSet; 2]) -> Option<&'static str> {
    let sizes = |set| CLAIMS.map(|(volume, _)| pvc_template(set, volume).map(requested_bytes));
    // A restore may have mapped the storage class, so what counts is whether the spec has changed.
    let [asked, before] = [&desired, &live].map(|set| set.annotations().get(keys::CLAIMS_DIGEST));
    let pvcs_differ = sizes(&desired) != sizes(&live) || (before.is_some() && before != asked);
    let (desired, live) = (desired.spec?, live.spec?);
    if desired.pod_management_policy != live.pod_management_policy {
        Some("it must start pods in parallel; they keep running")
    } else if pvcs_differ {
        Some("its PVC templates have changed; the pods keep running")
    } else {
        (desired.service_name != live.service_name)
            .then_some("its headless Service has changed; the pods keep running")
    }
}

pub fn shrinkage(desired: &Desired, live: &Value) -> Option<Problem> {
    let [desired, live] = both(desired, live)?;
    CLAIMS.into_iter().find_map(|(volume, field)| {
        let (asked, before) = (pvc_template(&desired, volume)?, pvc_template(&live, volume)?);
        let least = requested(before)?;
        (requested_bytes(asked)? < bytes(least)?).then(|| Problem {
            reason: "CannotShrink",
            field: format!("{field}.resources.requests.storage"),
            cure: format!("Kubernetes cannot make a volume smaller; ask for {least} or more"),
        })
    })
}
