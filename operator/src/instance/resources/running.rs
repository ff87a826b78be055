//! Where an instance that has served is built otherwise than a new one.

use dragonfly_api::{DragonflySpec, Problem, keys};
use kube::ResourceExt;

use crate::build::arguments::Flags;
use crate::build::sizing::memory_limit;
use crate::instance::state::{KubeState, pods};

/// One that runs with the server's own number of threads keeps that, until its memory limit is
/// lowered: a derived number could be much less.
pub fn keeps_threads(state: &KubeState, spec: &DragonflySpec) -> bool {
    let has_served = state.resource.status.has_served()
        || state.pods.iter().any(|(_, pod)| pods::has_condition(pod, "Ready"));
    let is_refused = state
        .pods
        .iter()
        .any(|(_, pod)| pods::last_words(pod).is_some_and(|log| log.contains(" threads, so ")));
    let template = state.next_pod().or(state.pods.first().map(|(_, pod)| pod.as_ref().clone()));
    template.filter(|_| has_served && !is_refused).is_some_and(|pod| {
        let [now, next] = [
            pods::container(&pod).and_then(|server| server.resources.as_ref()),
            spec.resources.as_ref(),
        ]
        .map(|resources| memory_limit(resources).unwrap_or(u64::MAX));
        pods::flags(&pod).value("proactor_threads").is_none() && next >= now
    })
}

/// Somebody may give a new instance its slots. One that serves would stop doing so.
pub fn check_cluster_mode(
    state: &KubeState,
    spec: &DragonflySpec,
    wanted: &Flags,
) -> Result<(), Problem> {
    let is_sharded = |flags: &Flags| flags.value("cluster_mode") == Some("yes");
    let serves = state.recorded_master().is_some_and(|pod| {
        let flags = pods::flags(pod);
        !is_sharded(&flags)
            && !flags.value("cluster_mode").is_some_and(|mode| mode.contains("$("))
            && pods::container(pod).is_some_and(|server| server.env_from.is_none())
    });
    // A cluster sets both at once.
    let cluster = state.resource.labels().get(keys::CLUSTER);
    if serves && spec.shard_of.as_ref().is_some_and(|shard| Some(&shard.cluster) != cluster) {
        return Err(Problem::invalid(
            "spec.shardOf",
            "the new pods would get no slots; remove it, and name this instance in a DragonflyCluster's spec.firstShard",
        ));
    }
    match serves && spec.shard_of.is_none() && is_sharded(wanted) {
        true => Err(Problem::invalid(
            "spec.args",
            "with --cluster_mode=yes the new pods would refuse every key, having no slots; remove it, or use --cluster_mode=emulated",
        )),
        false => Ok(()),
    }
}
