//! What each pod is made from, and what it should be. The planner's `Revision` compares the two.

use dragonfly_api::{DragonflySpec, given, keys};
use dragonfly_planner::Revision;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{KubeState, pods, snapshot_location};
use crate::build::admin_port::TLS_REPLICATION;
use crate::build::pod::{SNAPSHOT_VOLUME, TIERING_VOLUME, spec_digest};

/// What `kubectl rollout restart statefulset` puts in the template.
const KUBECTL_RESTART: &str = "kubectl.kubernetes.io/restartedAt";

pub fn of(pod: &Pod) -> Revision {
    let annotation = |key| pod.annotations().get(key).cloned();
    let restarts = [keys::RESTART, KUBECTL_RESTART].map(|key| Some((key, annotation(key)?)));
    let mut args = pods::container(pod).into_iter().flat_map(|server| server.args.iter().flatten());
    let protection = pods::protection(pod);
    Revision {
        digest: annotation(keys::SPEC_DIGEST),
        restarts: restarts.into_iter().flatten().collect(),
        admin_key: protection.password_key,
        admin_tls: protection.tls,
        tls_replication: Some(args.any(|arg| arg == TLS_REPLICATION)),
        pvcs: pods::pvcs(pod).map(|(volume, _)| volume.into()).collect(),
        snapshots: snapshot_location::place(pod),
    }
}

pub fn wanted(spec: &DragonflySpec, state: &KubeState) -> Revision {
    let mut template = state.next_revision.clone().unwrap_or_default();
    template.restarts.remove(keys::RESTART);
    let restart = state.resource.annotations().get(keys::RESTART);
    template.restarts.extend(restart.map(|request| (keys::RESTART, request.clone())));
    let is_ours = !spec.args.iter().any(|arg| arg == TLS_REPLICATION) && !spec.replaces_container();
    let pvcs = [
        spec.snapshot
            .as_ref()
            .and_then(|it| it.persistent_volume_claim_spec.as_ref())
            .and(Some(SNAPSHOT_VOLUME)),
        spec.tiering
            .as_ref()
            .and_then(|it| it.persistent_volume_claim_spec.as_ref())
            .and(Some(TIERING_VOLUME)),
    ];
    Revision {
        digest: Some(spec_digest(spec)),
        admin_key: template.admin_key.filter(|_| spec.protects_admin_port()),
        tls_replication: is_ours.then(|| state.master_has_tls()),
        pvcs: pvcs.into_iter().flatten().map(String::from).collect(),
        ..template
    }
}

/// All that tells whether a pod of the Go operator's is current. Only the tag counts, since admission
/// may have rewritten the registry, or added a digest.
pub fn has_image_of(spec: &DragonflySpec, pod: &Pod) -> bool {
    let tag = given(&spec.image).and_then(|image| image.rsplit_once(':')).map(|(_, tag)| tag);
    let image = pods::container(pod).and_then(|server| server.image.as_deref()).unwrap_or_default();
    tag.filter(|tag| !tag.contains('/'))
        .is_none_or(|tag| image.split([':', '@']).any(|part| part == tag))
}
