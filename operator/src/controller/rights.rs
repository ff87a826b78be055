//! What an instance goes without, because the operator lacks a right or a CRD.

use super::cache::Lack;
use super::conditions::{Finding, list, no};
use super::snapshot::Snapshot;
use super::upkeep::Outcome;
use super::{Context, Key, pods};
use crate::objects::Kind;

/// Whether the caches could hide the instance's master, or a Service that leads elsewhere.
pub(super) fn is_blind(context: &Context, key: &Key) -> bool {
    let mut needed = [Kind::Service, Kind::StatefulSet].into_iter();
    context.pods.lack(key).is_some()
        || needed.any(|kind| context.owned.get(&kind).is_some_and(|all| all.lack(key).is_some()))
}

/// None while nothing lacks.
pub(super) fn condition(
    context: &Context,
    key: &Key,
    snapshot: &Snapshot,
    outcome: Option<&Outcome>,
) -> Option<Finding> {
    let has_claims = snapshot.pods.iter().any(|(_, pod)| pods::claims(pod).next().is_some());
    let [slices, _] = &context.stray_slices;
    let mut watches = vec![
        (context.pods.lack(key), "pods".into(), "nothing fails over"),
        (
            context.claims.lack(key).filter(|_| has_claims),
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
    watches.extend(context.owned.iter().map(|(kind, cache)| {
        let effect = match kind {
            Kind::Service | Kind::StatefulSet => "nothing fails over",
            _ => "they are not kept as the spec asks",
        };
        (cache.lack(key), kind.resource().plural, effect)
    }));
    let watches = watches.into_iter().filter_map(|(lack, plural, effect)| {
        Some(match lack? {
            Lack::Right => format!("It may not list and watch {plural}, so {effect}."),
            Lack::Definition => format!("The CRD of {plural} is not installed, so {effect}."),
        })
    });
    let reads = outcome.iter().flat_map(|outcome| &outcome.lacks).map(|lack| lack.to_string());
    let all = list(watches.chain(context.secrets.lacks(key)).chain(reads), " ");
    let message = format!(
        "The operator goes on without some features. {all} The chart has all that it needs."
    );
    (!all.is_empty()).then(|| no("MissingRights", message))
}
