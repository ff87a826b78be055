//! What a pod must have been made from to count as up to date.

use dragonfly_api::keys;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;

use super::pods;
use super::snapshot::Snapshot;
use crate::objects::admin_port::{PASSWORD_VARIABLE, TLS_REPLICATION};
use crate::objects::pod::{CONTAINER, SNAPSHOT_VOLUME, TIERING_VOLUME, spec_digest};

/// What `kubectl rollout restart statefulset` puts in the template.
const KUBECTL_RESTART: &str = "kubectl.kubernetes.io/restartedAt";

pub(super) struct Revision {
    pub digest: String,
    /// The annotations of the requested restarts. Taking a request back restarts nothing.
    restarts: Vec<(&'static str, String)>,
    /// Which copy of the password a protected admin port has.
    admin_key: Option<String>,
    /// Whether a pod must replicate over TLS to follow the master, unless that is left to the user.
    tls_replication: Option<bool>,
    /// The volumes for which each pod has a claim.
    pub claims: Vec<&'static str>,
    /// Whether the StatefulSet controller would make a pod from it now.
    pub is_in_force: bool,
}

impl Revision {
    pub(super) fn new(snapshot: &Snapshot) -> Option<Self> {
        let (resource, set) = (&snapshot.resource, snapshot.stateful_set.as_deref());
        let spec = resource.spec.as_ref().ok()?;
        let digest = spec_digest(spec);
        let in_template =
            |key| set?.data.pointer("/spec/template/metadata/annotations")?.get(key)?.as_str();
        let restart = resource.annotations().get(keys::RESTART).map(String::as_str);
        let is_observed = |set: &DynamicObject| {
            set.metadata.deletion_timestamp.is_none()
                && set.data.pointer("/status/observedGeneration").and_then(Value::as_i64)
                    == set.metadata.generation
        };
        let containers =
            set.and_then(|set| set.data.pointer("/spec/template/spec/containers")?.as_array());
        let server =
            containers.into_iter().flatten().find(|container| container["name"] == CONTAINER);
        let list =
            |field| server.and_then(|server| server.get(field)?.as_array()).into_iter().flatten();
        let password = list("env").rfind(|variable| variable["name"] == PASSWORD_VARIABLE);
        let admin_key = password
            .and_then(|password| password.pointer("/valueFrom/secretKeyRef/key")?.as_str())
            .filter(|_| spec.protects_admin_port());
        let is_ours = !spec.args.iter().any(|arg| arg == TLS_REPLICATION)
            && spec.additional_containers.iter().all(|own| own.name != CONTAINER);
        let tls_replication = is_ours.then(|| snapshot.master_has_tls());
        let is_in_force = tls_replication
            .is_none_or(|tls| tls == list("args").any(|arg| arg == TLS_REPLICATION))
            && set.is_some_and(is_observed)
            && in_template(keys::SPEC_DIGEST) == Some(&digest)
            && restart.is_none_or(|restart| in_template(keys::RESTART) == Some(restart));
        let restarts = [(keys::RESTART, restart), (KUBECTL_RESTART, in_template(KUBECTL_RESTART))];

        let snapshot = spec.snapshot.clone().unwrap_or_default();
        let tiering = spec.tiering.clone().unwrap_or_default();
        let claims = [
            snapshot.persistent_volume_claim_spec.as_ref().map(|_| SNAPSHOT_VOLUME),
            tiering.persistent_volume_claim_spec.map(|_| TIERING_VOLUME),
        ];
        Some(Self {
            digest,
            admin_key: admin_key.map(String::from),
            tls_replication,
            restarts: restarts
                .into_iter()
                .filter_map(|(key, request)| Some((key, request?.into())))
                .collect(),
            claims: claims.into_iter().flatten().collect(),
            is_in_force,
        })
    }

    /// An adopted pod has no digest until the upkeep gives it one.
    pub(super) fn outdates(&self, pod: &Pod) -> bool {
        let annotations = pod.annotations();
        let mut args =
            pods::container(pod).into_iter().flat_map(|server| server.args.iter().flatten());
        annotations.get(keys::SPEC_DIGEST).is_some_and(|digest| *digest != self.digest)
            || self
                .admin_key
                .as_ref()
                .is_some_and(|key| pods::protection(pod).password_key.as_ref() != Some(key))
            || self.tls_replication.is_some_and(|tls| tls != args.any(|arg| arg == TLS_REPLICATION))
            || self.restarts.iter().any(|(key, request)| annotations.get(*key) != Some(request))
            || self
                .claims
                .iter()
                .any(|wanted| pods::claims(pod).all(|(volume, _)| volume != *wanted))
    }
}
