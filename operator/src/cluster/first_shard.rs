//! Whether an instance can become a cluster's first shard without losing anything.

use dragonfly_api::{DragonflySpec, Problem};
use dragonfly_server::Session;

use crate::instance::state::{Context, KubeState, live_read};
use crate::k8s::Key;
use crate::k8s::request::SERVER_CONFIG;

pub fn refusal(cure: impl Into<String>) -> Problem {
    Problem { reason: "FirstShardRefused", field: "spec.firstShard".into(), cure: cure.into() }
}

pub async fn check(context: &Context, key: &Key, template: &DragonflySpec) -> Result<(), Problem> {
    let name = &key.name;
    let state = context.cached(key).ok_or_else(|| refusal(format!("there is no Dragonfly {name} in this namespace; create it, or create the cluster with another")))?;
    let spec = state
        .resource
        .spec
        .as_ref()
        .map_err(|problem| refusal(format!("correct {name} first: {problem}")))?;
    let has_volume = |spec: &DragonflySpec| {
        spec.snapshot.iter().any(|it| it.persistent_volume_claim_spec.is_some())
    };
    let faults = [
        (spec.shard_of.is_some(), format!("{name} is a shard of another cluster")),
        (
            spec.replica_of.is_some(),
            format!("{name} is a standby; remove its spec.replicaOf first"),
        ),
        (
            template.replicas < 2 && !has_volume(template),
            format!(
                "the pods of {name} must be replaced, which would empty it; set spec.template.replicas to 2"
            ),
        ),
        (
            has_volume(spec) && !has_volume(template),
            format!("{name} would lose its snapshots; copy its spec.snapshot to spec.template"),
        ),
        (
            spec.password(name).is_some() && template.password(name).is_none(),
            format!(
                "{name} would lose its password; copy its spec.authentication to spec.template"
            ),
        ),
    ];
    if let Some((_, cure)) = faults.into_iter().find(|(is_fault, _)| *is_fault) {
        return Err(refusal(cure));
    }
    match keys_elsewhere(context, key, &state).await {
        Some(0) => Ok(()),
        Some(_) => Err(refusal(format!(
            "{name} has keys in databases other than 0, which cluster mode cannot reach; move or delete them, and stop using SELECT"
        ))),
        None => {
            Err(refusal(format!("{name} has no master that answers; it is taken over once it has")))
        }
    }
}

async fn keys_elsewhere(context: &Context, key: &Key, state: &KubeState) -> Option<u64> {
    let keyring = context.shards.keyring(key)?;
    let endpoint =
        live_read::endpoint(context.api(key), state.recorded_master()?, keyring, &SERVER_CONFIG)?;
    let reading = Session::open(&endpoint).await.ok()?.read_shard(false, &[], None).await.ok()?;
    let is_recorded =
        state.resource.status.record.as_ref()?.lineage.first() == Some(&reading.server.replid);
    (is_recorded && !reading.is_loading).then_some(reading.keys_elsewhere)
}
