//! What the cluster and the namespace ask of pods, so that a manifest need not.

use dragonfly_api::DragonflySpec;
use k8s_openapi::api::core::v1::{
    Capabilities, PodSecurityContext, SeccompProfile, SecurityContext,
};
use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use kube::api::ObjectMeta;

use super::image;

/// The `dfly` user and group of the stock image.
pub(super) const IMAGE_USER: i64 = 999;

/// The same for every instance.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    /// Pods have IPv6 addresses, on which the server does not listen unless it is told to.
    pub has_ipv6: bool,
    /// Whom every NetworkPolicy admits.
    pub clients: Vec<NetworkPolicyPeer>,
    pub scrapers: Vec<NetworkPolicyPeer>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Namespace {
    /// OpenShift gives pods their user and group, and refuses others.
    assigns_ids: bool,
    is_restricted: bool,
    /// Another NetworkPolicy limits the egress of the instance's pods.
    pub(super) limits_egress: bool,
}

impl Namespace {
    pub fn new(metadata: &ObjectMeta) -> Self {
        let profile = metadata
            .labels
            .as_ref()
            .and_then(|labels| labels.get("pod-security.kubernetes.io/enforce"));
        Self {
            assigns_ids: metadata
                .annotations
                .iter()
                .any(|all| all.contains_key("openshift.io/sa.scc.uid-range")),
            is_restricted: profile.is_some_and(|profile| profile == "restricted"),
            limits_egress: false,
        }
    }

    pub fn limiting_egress(self, limits_egress: bool) -> Self {
        Self { limits_egress, ..self }
    }

    pub(super) fn pod_security(self, spec: &DragonflySpec) -> Option<PodSecurityContext> {
        let default = PodSecurityContext { fs_group: Some(IMAGE_USER), ..Default::default() };
        let default = (!spec.skip_fs_group && !self.assigns_ids).then_some(default);
        spec.pod_security_context.clone().or(default)
    }

    /// Not the default everywhere, because the runtime's seccomp profile may forbid io_uring.
    pub(super) fn container_security(
        self,
        spec: &DragonflySpec,
        image: &str,
    ) -> Option<SecurityContext> {
        if spec.container_security_context.is_some() || !self.is_restricted {
            let as_user =
                as_image_user(spec).filter(|_| image::is_official(image) && !self.assigns_ids);
            return as_user.or(spec.container_security_context.clone());
        }
        let pod = spec.pod_security_context.clone().unwrap_or_default();
        let id = |own: Option<i64>| (own.is_none() && !self.assigns_ids).then_some(IMAGE_USER);
        let seccomp = SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None };
        Some(SecurityContext {
            run_as_non_root: Some(true),
            run_as_user: id(pod.run_as_user),
            run_as_group: id(pod.run_as_group),
            allow_privilege_escalation: Some(false),
            capabilities: Some(Capabilities { add: None, drop: Some(vec!["ALL".into()]) }),
            seccomp_profile: pod.seccomp_profile.is_none().then_some(seccomp),
            ..Default::default()
        })
    }
}

/// The official image starts as root, and then drops to its user and clears the groups. Where the
/// spec forbids that start or needs those groups, this starts it as that user instead.
fn as_image_user(spec: &DragonflySpec) -> Option<SecurityContext> {
    let pod = spec.pod_security_context.clone().unwrap_or_default();
    let own = spec.container_security_context.clone().unwrap_or_default();
    let (user, group) = (Some(IMAGE_USER), own.run_as_group.or(pod.run_as_group));
    let needs_groups = [pod.fs_group, group].iter().any(|id| id.is_some() && *id != user)
        || pod.supplemental_groups.iter().flatten().next().is_some();
    let mut dropped = own.capabilities.iter().flat_map(|all| all.drop.iter().flatten());
    let cannot_drop = dropped.any(|name| {
        ["ALL", "SETUID", "SETGID", "CHOWN"]
            .contains(&name.to_uppercase().trim_start_matches("CAP_"))
    });
    let forbids_root = own.run_as_non_root.or(pod.run_as_non_root) == Some(true);
    (own.run_as_user.or(pod.run_as_user).is_none() && (needs_groups || cannot_drop || forbids_root))
        .then(|| SecurityContext { run_as_user: user, run_as_group: group.or(user), ..own.clone() })
}
