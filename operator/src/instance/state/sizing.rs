//! What `maxmemory` a running pod is to have, and whether it can grow in place.

use std::collections::BTreeMap;

use dragonfly_api::{DragonflySpec, keys, quantity};
use dragonfly_planner::Revision;
use dragonfly_server::Memory;
use k8s_openapi::api::core::v1::{Pod, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;

use super::{KubeState, pods, revision};
use crate::build::pod::fixed_digest;
use crate::build::sizing::{
    DERIVED, default_maxmemory, fits, memory_limit, parse_size, safe_maxmemory,
};

/// While a resize is under way, the spec is ahead of what the container has.
pub fn limit(pod: &Pod) -> Option<u64> {
    let actual = pods::server_status(pod).and_then(|status| status.resources.as_ref());
    memory_limit(actual).or(memory_limit(pods::container(pod)?.resources.as_ref()))
}

/// The most that its server loads when it starts, if that is known.
pub fn start_maxmemory(pod: &Pod) -> Option<u64> {
    let (flags, server) = (pods::flags(pod), pods::container(pod)?);
    match flags.value("maxmemory").map(parse_size) {
        Some(Some(0)) | None if is_readable(pod) => {
            memory_limit(server.resources.as_ref()).map(default_maxmemory)
        }
        given => given.flatten().filter(|bytes| *bytes > 0),
    }
}

fn is_readable(pod: &Pod) -> bool {
    let server = pods::container(pod);
    server.is_some_and(|server| server.command.is_none() && server.env_from.is_none())
        && !pods::flags(pod).has_hidden_flags()
}

/// The pod's limit, if its `maxmemory` follows from that. An older operator's pod has no annotation.
pub fn derived_from(spec: &DragonflySpec, pod: &Pod) -> Option<u64> {
    let is_derived = match pod.annotations().get(keys::MAXMEMORY) {
        Some(note) => note == DERIVED,
        None => is_readable(pod) && pods::flags(pod).value("maxmemory").is_none(),
    };
    limit(pod).filter(|_| is_derived && !spec.config.contains_key("maxmemory"))
}

/// For while it takes in a whole copy, which fails if that is more. None leaves the server as it is.
pub fn loading_maxmemory(spec: &DragonflySpec, pod: &Pod, now: u64) -> Option<u64> {
    derived_from(spec, pod).map(default_maxmemory).filter(|most| now < *most)
}

/// For while it takes clients. None leaves the server as it is.
pub fn serving_maxmemory(spec: &DragonflySpec, pod: &Pod, now: Memory) -> Option<u64> {
    let own = || pod.annotations().get(keys::MAXMEMORY)?.parse().ok();
    let wanted = match derived_from(spec, pod) {
        Some(limit) if fits(now.used, safe_maxmemory(limit)) => safe_maxmemory(limit),
        // To go below what it holds would stop the writes of a healthy instance, or evict keys.
        Some(limit) => now
            .max
            .clamp(safe_maxmemory(limit), default_maxmemory(limit).max(safe_maxmemory(limit))),
        None => own().filter(|_| !spec.config.contains_key("maxmemory"))?,
    };
    (wanted != now.max).then_some(wanted)
}

/// As the API server completes them: a limit with no request is the request too.
pub fn wanted_resources(spec: &DragonflySpec) -> ResourceRequirements {
    let own = spec.resources.clone().unwrap_or_default();
    let requests = own.limits.clone().into_iter().chain(own.requests).flatten().collect();
    ResourceRequirements { limits: own.limits, requests: Some(requests), claims: None }
}

/// Whether `test` holds for each amount of memory or CPU that is `wanted`, and the one in `had`.
pub fn compare(
    wanted: &ResourceRequirements,
    had: Option<&ResourceRequirements>,
    test: fn(&f64, &f64) -> bool,
) -> bool {
    let amount = |all: &Option<BTreeMap<String, Quantity>>, name: &str| {
        quantity::value(&all.as_ref()?.get(name)?.0)
    };
    let had = had.cloned().unwrap_or_default();
    [(&wanted.limits, &had.limits), (&wanted.requests, &had.requests)].iter().all(
        |(wanted, had)| {
            ["memory", "cpu"].iter().all(|name| {
                amount(wanted, name)
                    .is_none_or(|wanted| amount(had, name).is_some_and(|had| test(&wanted, &had)))
            })
        },
    )
}

impl KubeState {
    /// Whether all that the pod lacks is more memory or CPU, and that has not failed in place.
    pub fn can_resize(&self, pod: &Pod) -> bool {
        let (Ok(spec), Some(wanted)) = (&self.resource.spec, &self.revision) else { return false };
        let annotation = |key| pod.annotations().get(key);
        // Such a variable keeps its value until the server restarts.
        let reads_resources = spec.env.iter().any(|variable| {
            variable.value_from.as_ref().is_some_and(|from| from.resource_field_ref.is_some())
        });
        let has = pods::container(pod).and_then(|server| server.resources.as_ref());
        annotation(keys::SPEC_DIGEST).is_some_and(|own| Some(own) != wanted.digest.as_ref())
            && !wanted.outdates(&Revision { digest: None, ..revision::of(pod) })
            && annotation(keys::FIXED_DIGEST) == Some(&fixed_digest(spec))
            && annotation(keys::NOT_RESIZED) != wanted.digest.as_ref()
            && compare(&wanted_resources(spec), has, f64::ge)
            && pods::is_running(pod)
            && !reads_resources
            && !spec.replaces_container()
    }

    /// Whether the pod must be replaced.
    pub fn is_outdated(&self, pod: &Pod) -> bool {
        self.revision.as_ref().is_some_and(|wanted| wanted.outdates(&revision::of(pod)))
            && !self.can_resize(pod)
    }

    /// The `maxmemory` of a new pod, if that cannot take what the master has.
    pub fn too_small_for(&self, master: &Pod, used: u64) -> Option<u64> {
        let spec = self.resource.spec.as_ref().ok().filter(|spec| spec.tiering.is_none())?;
        let is_carried = spec.replicas > 1 || (spec.replicas == 1 && self.next_place().is_some());
        let next = (is_carried && self.is_outdated(master)).then(|| self.next_pod())??;
        start_maxmemory(&next).filter(|most| !fits(used, *most))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const MIB: u64 = 1 << 20;

    /// For a pod of an older operator with a limit of 1000 MiB, in MiB.
    fn serving(args: Value, used: u64, max: u64) -> Option<u64> {
        let server = json!({"name": "dragonfly", "args": args, "resources": {"limits": {"memory": "1000Mi"}}});
        let pod = serde_json::from_value(json!({"spec": {"containers": [server]}})).unwrap();
        let spec = serde_json::from_value(json!({})).unwrap();
        serving_maxmemory(&spec, &pod, Memory { used: used * MIB, max: max * MIB })
            .map(|it| it / MIB)
    }

    #[test]
    fn a_running_server_is_given_headroom_unless_its_data_is_in_that() {
        let safe = safe_maxmemory(1000 * MIB) / MIB;
        assert_eq!(
            [serving(json!([]), 10, 16000), serving(json!([]), safe + 1, 800)],
            [Some(safe); 2]
        );
        assert_eq!([serving(json!([]), 790, 800), serving(json!([]), 790, safe)], [None; 2]);
        assert_eq!(serving(json!([]), 790, 16000), Some(800));
        assert_eq!(serving(json!(["--maxmemory=990mb"]), 10, 990), None);
        assert_eq!(serving(json!(["--flagfile=/flags"]), 10, 990), None);
    }
}
