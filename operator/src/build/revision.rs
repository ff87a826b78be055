//! The digest of the fields that a pod is made from. A pod with another digest is replaced.

use dragonfly_api::DragonflySpec;
use serde_json::json;

use super::{digest, drop_unset};

/// A new field restarts no pod until it is listed here, and then it must be absent by default.
pub(super) const FOR_PODS: &str = "
    image imagePullPolicy imagePullSecrets args env resources memcachedPort authentication
    aclFromSecret tlsSecretRef terminationGracePeriodSeconds snapshot tiering
    enableReplicationReadinessGate customLivenessProbeConfigMap customReadinessProbeConfigMap
    customStartupProbeConfigMap podMetadata labels annotations initContainers additionalContainers
    additionalVolumes affinity topologySpreadConstraints nodeSelector tolerations priorityClassName
    serviceAccountName podSecurityContext skipFSGroup containerSecurityContext envFrom
    additionalVolumeMounts lifecycle dnsPolicy dnsConfig hostAliases runtimeClassName schedulerName
    automountServiceAccountToken podTemplatePatch shardOf";

/// The same but for the amounts of memory and CPU, which a running pod may be given.
pub fn fixed_digest(spec: &DragonflySpec) -> String {
    let mut spec = spec.clone();
    let lists = spec.resources.iter_mut().flat_map(|all| [&mut all.limits, &mut all.requests]);
    for (name, amount) in lists.flatten().flatten() {
        if name == "memory" || name == "cpu" {
            amount.0.clear();
        }
    }
    spec_digest(&spec)
}

/// Changes when the user changes the pods, and never because our own template did.
pub fn spec_digest(spec: &DragonflySpec) -> String {
    let mut spec = spec.clone();
    spec.authentication.iter_mut().for_each(|auth| auth.password_overlap = None);
    if let Some(snapshot) = &mut spec.snapshot {
        (snapshot.enable_on_master_only, snapshot.enable_on_replicas_only) = (false, false);
        snapshot
            .persistent_volume_claim_spec
            .iter_mut()
            .for_each(|claim| *claim = Default::default());
    }
    spec.tiering
        .iter_mut()
        .flat_map(|tiering| &mut tiering.persistent_volume_claim_spec)
        .for_each(|claim| *claim = Default::default());
    let mut fields = json!(spec);
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|name, _| FOR_PODS.split_whitespace().any(|field| field == name));
    }
    drop_unset(&mut fields);
    digest(&fields)
}
