//! Labels and annotations.

use std::collections::BTreeMap;

use dragonfly_api::{DragonflySpec, Metadata, keys};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};

use super::Blueprint;

/// As with the Go operator's v1.6.1, whatever the image. PVC templates have it, and cannot change.
const VERSION_LABEL: &str = "v1.39.0";

/// Restored into another namespace, a Service's EndpointSlices (which get its labels) or a connection
/// Secret would lead the clone's clients to the original.
pub const NO_BACKUP: &str = "velero.io/exclude-from-backup";

type Map = BTreeMap<String, String>;

pub(super) fn map<const N: usize>(pairs: [(&str, &str); N]) -> Map {
    pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

pub fn selector(name: &str) -> Map {
    map([(keys::APP, name), (keys::NAME, "dragonfly"), (keys::PART_OF, "dragonfly")])
}

/// Selects the instance's pods, and no foreign pod that has copied their labels.
pub(super) fn members(blueprint: Blueprint) -> Map {
    let mut labels = selector(blueprint.name);
    labels.extend(blueprint.member_label.map(|label| (label.into(), "true".into())));
    labels
}

/// For an owned object. No selector reads these, so the user's win over the standard ones.
pub(super) fn owned(blueprint: Blueprint, extra: Metadata) -> Metadata {
    let mut labels = selector(blueprint.name);
    labels.extend(map([
        ("app.kubernetes.io/component", "dragonfly"),
        ("app.kubernetes.io/instance", blueprint.name),
        ("app.kubernetes.io/managed-by", "dragonfly-operator"),
        ("app.kubernetes.io/version", VERSION_LABEL),
    ]));
    let mut annotations = Map::new();
    for user in [blueprint.spec.owned_objects_metadata.clone().unwrap_or_default(), extra] {
        labels.extend(user.labels);
        annotations.extend(user.annotations);
    }
    labels.insert(keys::INSTANCE.into(), blueprint.name.into());
    labels.remove(keys::SERVICE);
    annotations
        .retain(|key, _| ![keys::RECORD, keys::SOLE_COPY, keys::TERM].contains(&key.as_str()));
    Metadata { labels, annotations }
}

pub(super) fn named(name: &str, Metadata { labels, annotations }: Metadata) -> ObjectMeta {
    let (labels, annotations) = (Some(labels), Some(annotations));
    ObjectMeta { name: Some(name.into()), labels, annotations, ..Default::default() }
}

/// For an owned object on which the spec sets nothing of its own.
pub(super) fn standard(blueprint: Blueprint, name: &str) -> ObjectMeta {
    named(name, owned(blueprint, Metadata::default()))
}

pub(super) fn matching(labels: Map) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}

/// What the user asked for on the pods.
pub(super) fn for_pods(spec: &DragonflySpec) -> Metadata {
    let mut metadata =
        Metadata { labels: spec.labels.clone(), annotations: spec.annotations.clone() };
    let newer = spec.pod_metadata.clone().unwrap_or_default();
    metadata.labels.extend(newer.labels);
    metadata.annotations.extend(newer.annotations);
    metadata.labels.remove(keys::CLUSTER);
    metadata
        .labels
        .extend(spec.shard_of.iter().map(|it| (keys::CLUSTER.into(), it.cluster.clone())));
    metadata
}

/// Those of the pod template.
pub fn pod_labels(name: &str, spec: &DragonflySpec) -> Map {
    for_pods(spec).labels.into_iter().chain(selector(name)).collect()
}

/// The user's pod labels that would change what the selectors match, and so are not carried.
pub fn ignored_labels(name: &str, spec: &DragonflySpec) -> Vec<String> {
    let labels = for_pods(spec).labels;
    let differs = |(key, value): &(String, String)| labels.get(key).is_some_and(|own| own != value);
    selector(name).into_iter().filter(differs).map(|(key, _)| key).collect()
}
