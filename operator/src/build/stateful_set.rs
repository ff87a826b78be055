//! The StatefulSet and its PVC templates.

use dragonfly_api::{Metadata, Problem, Retention, keys};
use k8s_openapi::api::apps::v1::{
    StatefulSet, StatefulSetPersistentVolumeClaimRetentionPolicy, StatefulSetSpec,
    StatefulSetUpdateStrategy,
};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec};
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::arguments::Variables;
use super::pod::{self, SNAPSHOT_VOLUME, TIERING_VOLUME};
use super::{Blueprint, Desired, Kind, digest, metadata, selector};

/// `fetched` has the values of the variables that come from Secrets and ConfigMaps. `running` is
/// the present size, which only the planner lowers.
pub fn stateful_set(
    blueprint: Blueprint,
    fetched: &Variables,
    running: i64,
) -> Result<Desired, Problem> {
    let Blueprint { name, spec, .. } = blueprint;
    let mut metadata = metadata::owned(blueprint, Metadata::default());
    let pvcs = pvc_templates(blueprint, &metadata);
    let digested = pvcs.iter().map(|pvc| json!({"metadata": pvc.metadata, "spec": pvc.spec}));
    metadata.annotations.insert(keys::CLAIMS_DIGEST.into(), digest(&digested.collect::<Value>()));
    let retention = spec.claim_retention.clone().unwrap_or_default();
    let when_scaled = if spec.replicas == 0 { Retention::Retain } else { retention.when_scaled };
    let spec = StatefulSetSpec {
        replicas: Some(spec.replicas.max(running.try_into().unwrap_or_default())),
        // Pods get host names under this Service only.
        service_name: Some(spec.headless_service_name(name).unwrap_or(name.into())),
        selector: metadata::matching(selector(name)),
        // In order, an unready pod 0 would keep the others from being created.
        pod_management_policy: Some("Parallel".into()),
        // Kubernetes does not know which pod is the master, so it must not restart any.
        update_strategy: Some(StatefulSetUpdateStrategy {
            type_: Some("OnDelete".into()),
            rolling_update: None,
        }),
        persistent_volume_claim_retention_policy: Some(
            StatefulSetPersistentVolumeClaimRetentionPolicy {
                when_deleted: Some(format!("{:?}", retention.when_deleted)),
                when_scaled: Some(format!("{when_scaled:?}")),
            },
        ),
        template: pod::template(blueprint, fetched)?,
        volume_claim_templates: Some(pvcs),
        ..Default::default()
    };
    let metadata = metadata::named(name, metadata);
    Ok(Desired::new(Kind::StatefulSet, &StatefulSet { metadata, spec: Some(spec), status: None }))
}

fn pvc_templates(blueprint: Blueprint, owned: &Metadata) -> Vec<PersistentVolumeClaim> {
    let Blueprint { name, spec, .. } = blueprint;
    let pvc = |metadata, spec: Option<PersistentVolumeClaimSpec>| {
        Some(PersistentVolumeClaim { metadata, spec: Some(spec?), status: None })
    };
    let tiering = spec.tiering.clone().and_then(|tiering| {
        pvc(metadata::named(TIERING_VOLUME, owned.clone()), tiering.persistent_volume_claim_spec)
    });
    let snapshots = spec.snapshot.clone().and_then(|snapshot| {
        let (name, labels) = (Some(SNAPSHOT_VOLUME.into()), Some(selector(name)));
        pvc(
            ObjectMeta { name, labels, ..Default::default() },
            snapshot.persistent_volume_claim_spec,
        )
    });
    tiering.into_iter().chain(snapshots).collect()
}
