//! What an instance goes without, because the operator lacks an RBAC permission or a CRD.

use dragonfly_api::keys;
use kube::ResourceExt;

use crate::build::Kind;
use crate::instance::state::reports::Applied;
use crate::instance::state::{Context, KubeState, pods};
use crate::k8s::Key;
use crate::k8s::cache::Lack;
use crate::k8s::condition::{Finding, list, no};

/// None while nothing lacks.
pub fn condition(
    context: &Context,
    key: &Key,
    state: &KubeState,
    applied: Option<&Applied>,
) -> Option<Finding> {
    let has_pvcs = state.pods.iter().any(|(_, pod)| pods::pvcs(pod).next().is_some());
    let [slices, _] = &context.restored_slices;
    let mut watches = vec![
        (context.pods.lack(key), "pods".into(), "nothing fails over"),
        (
            context.pvcs.lack(key).filter(|_| has_pvcs),
            "persistentvolumeclaims".into(),
            "volumes are not enlarged, and keep no note of which was the master's",
        ),
        (context.users.lack(key), "dragonflyusers".into(), "no DragonflyUser is applied"),
        (
            slices.lack(key),
            "endpointslices".into(),
            "those that a restore brings back are left to Kubernetes",
        ),
    ];
    let spec = state.resource.spec.as_ref();
    if spec.is_ok_and(|spec| spec.backup.is_some() || spec.bootstrap.is_some()) {
        watches.push((
            context.backups.lack(key),
            "dragonflybackups".into(),
            "nothing is backed up",
        ));
        watches.push((
            context.restores.lack(key),
            "dragonflyrestores".into(),
            "nothing is restored",
        ));
    }
    if spec.is_ok_and(|spec| spec.shard_of.is_some()) {
        let effect = "a pod that starts gets no slot map, and stays shut";
        watches.push((context.clusters.lack(key), "dragonflyclusters".into(), effect));
    }
    watches.extend(context.owned.iter().map(|(kind, cache)| {
        let effect = match kind {
            Kind::Service | Kind::StatefulSet => "nothing fails over",
            _ => "they are not kept as the spec asks",
        };
        (cache.lack(key), kind.resource().plural, effect)
    }));
    let watches = watches.into_iter().filter_map(|(lack, plural, effect)| {
        Some(match lack? {
            Lack::Permission => format!("It may not list and watch {plural}, so {effect}."),
            Lack::Definition => format!("The CRD of {plural} is not installed, so {effect}."),
        })
    });
    let reads = applied.iter().flat_map(|applied| &applied.lacks).map(|lack| lack.to_string());
    let crd = state.resource.annotations().contains_key(keys::STATUS).then(|| {
        format!("The CRD of dragonflies is the Go operator's, so a spec can have only its fields, and this status is in the annotation {}.", keys::STATUS)
    });
    let all =
        list(crd.into_iter().chain(watches).chain(context.secrets.lacks(key)).chain(reads), " ");
    let message = format!(
        "The operator goes on without some features. {all} The chart has all that it needs."
    );
    (!all.is_empty()).then(|| no("MissingRights", message))
}
