//! Where an instance's status is stored. The Go operator's CRD keeps only its phase, so under that
//! the rest is in an annotation, with the same compare-and-swap.

use dragonfly_api::{DragonflyStatus, keys};
use kube::ResourceExt;
use kube::api::{Api, ObjectMeta, Patch};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::stored::Served;
use super::{Context, Stored};
use crate::k8s::Key;
use crate::k8s::request::{Error, Lane};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Annotation {
    version: u32,
    /// A restore brings annotations back, and must bring no status.
    uid: Option<String>,
    status: DragonflyStatus,
}

fn has_only_phase(status: &DragonflyStatus) -> bool {
    status.observed_generation.is_none() && status.record.is_none() && status.term.is_none()
}

pub(super) fn complete(metadata: &ObjectMeta, kept: DragonflyStatus) -> DragonflyStatus {
    let text = metadata.annotations.as_ref().and_then(|all| all.get(keys::STATUS));
    text.filter(|_| has_only_phase(&kept))
        .and_then(|text| serde_json::from_str::<Annotation>(text).ok())
        .filter(|it| it.version == VERSION && it.uid == metadata.uid)
        .map(|it| DragonflyStatus { phase: kept.phase.clone(), ..it.status })
        .unwrap_or(kept)
}

/// Fails if the resource has changed since it was `seen`.
pub async fn write(
    context: &Context,
    key: &Key,
    seen: &Stored,
    status: &DragonflyStatus,
    lane: &Lane,
) -> Result<Stored, Error> {
    let api: Api<Served> = context.api(key);
    let mut written = lane.write_status(&api, &seen.metadata, status).await?;
    let is_dropped = has_only_phase(&written.status) && !has_only_phase(status);
    if is_dropped || written.annotations().contains_key(keys::STATUS) {
        let annotation = is_dropped.then(|| {
            json!(Annotation { version: VERSION, uid: written.uid(), status: status.clone() })
                .to_string()
        });
        let metadata = json!({"resourceVersion": written.resource_version(), "annotations": {keys::STATUS: annotation}});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        written = lane.write(api.patch(&key.name, &Default::default(), &patch)).await?;
    }
    let written = Stored::from(written);
    context.instances.written(key, written.clone());
    Ok(written)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn epoch(uid: &str, status: serde_json::Value) -> Option<i64> {
        let annotation = r#"{"version":1,"uid":"a","status":{"record":{"epoch":3}}}"#;
        let metadata = json!({"uid": uid, "annotations": {keys::STATUS: annotation}});
        let stored: Stored =
            serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap();
        Some(stored.status.record?.epoch)
    }

    #[test]
    fn version_1_counts_until_the_status_is_kept_or_the_resource_is_restored() {
        assert_eq!(epoch("a", json!({"phase": "Ready"})), Some(3));
        assert_eq!(epoch("a", json!({"record": {"epoch": 4}})), Some(4));
        assert_eq!(epoch("b", json!({"phase": "Ready"})), None);
    }
}
