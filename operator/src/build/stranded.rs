//! A pod and its PVCs, as the StatefulSet controller would make them.
//!
//! After a PVC template is added, that controller tries to add the volume to the running pods.
//! That fails, and it then creates no pod of a higher ordinal until they are replaced.

use dragonfly_api::keys;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};

use super::parts::pvc_volume;

pub fn pod_with_pvcs(set: &StatefulSet, ordinal: u32) -> (Pod, Vec<PersistentVolumeClaim>) {
    let (name, spec) =
        (format!("{}-{ordinal}", set.name_any()), set.spec.clone().unwrap_or_default());
    let mut pod = spec.template.spec.unwrap_or_default();
    (pod.hostname, pod.subdomain) = (Some(name.clone()), spec.service_name);
    let mut pvcs = Vec::new();
    for template in spec.volume_claim_templates.into_iter().flatten() {
        let (volume, ObjectMeta { mut labels, annotations, .. }) =
            (template.name_any(), template.metadata);
        let pvc = format!("{volume}-{name}");
        let volumes = pod.volumes.get_or_insert_default();
        volumes.retain(|other| other.name != volume);
        volumes.push(pvc_volume(&volume, &pvc));
        labels
            .get_or_insert_default()
            .extend(spec.selector.match_labels.clone().unwrap_or_default());
        let metadata = ObjectMeta { name: Some(pvc), labels, annotations, ..Default::default() };
        pvcs.push(PersistentVolumeClaim { metadata, spec: template.spec, status: None });
    }
    let revision = set.status.as_ref().and_then(|status| status.update_revision.clone());
    let mut metadata = spec.template.metadata.unwrap_or_default();
    metadata.labels.get_or_insert_default().extend([
        (keys::POD_NAME.into(), name.clone()),
        ("apps.kubernetes.io/pod-index".into(), ordinal.to_string()),
        ("controller-revision-hash".into(), revision.unwrap_or_default()),
    ]);
    (metadata.name, metadata.namespace) = (Some(name), set.namespace());
    metadata.owner_references = set.controller_owner_ref(&()).map(|owner| vec![owner]);
    (Pod { metadata, spec: Some(pod), status: None }, pvcs)
}
