//! What a cluster's template becomes: each shard's spec, and the Service that clients start from.

use dragonfly_api::{DragonflySpec, Metadata, RestoreSource, ShardOf, keys};
use dragonfly_server::CLIENT_PORT;
use k8s_openapi::api::core::v1::{
    EnvVar, EnvVarSource, PodAffinityTerm, Service, ServicePort, ServiceSpec,
    WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::metadata::{self, map};
use super::parts::variable_from;
use super::{Blueprint, NO_BACKUP};

/// With these, any client could send a map, and so delete every key.
pub(super) const RESTRICTED: &str = "DFLYCLUSTER,DFLYMIGRATE";
const NAMESPACE_VARIABLE: &str = "SHARD_NAMESPACE";

/// It has the namespace, so that no map of a clone is ever taken for the original's.
pub fn node_id(namespace: &str, shard: &str) -> String {
    format!("{namespace}.{shard}")
}

pub(super) fn arguments(shard: &str) -> [String; 4] {
    let id = node_id(&format!("$({NAMESPACE_VARIABLE})"), shard);
    [
        "--cluster_mode=yes".into(),
        format!("--cluster_node_id={id}"),
        // Or a source with no replica attached keeps some writes from its migration's target.
        "--journal_omit_redundant_writes=false".into(),
        // Before v1.39 there is neither the flag nor the fault.
        "--undefok=journal_omit_redundant_writes".into(),
    ]
}

pub(super) fn namespace_variable() -> EnvVar {
    let mut source = EnvVarSource::default();
    source.field_ref.get_or_insert_default().field_path = "metadata.namespace".into();
    variable_from(NAMESPACE_VARIABLE, source)
}

/// Selects the pods of all of its cluster's shards.
pub(super) fn all_pods(shard: &ShardOf) -> LabelSelector {
    metadata::matching(map([(keys::CLUSTER, &shard.cluster)]))
}

/// They weigh less than keeping one shard's own pods apart.
pub(super) fn spreading(shard: &ShardOf) -> [WeightedPodAffinityTerm; 2] {
    [("kubernetes.io/hostname", 10), ("topology.kubernetes.io/zone", 5)].map(|(key, weight)| {
        let (topology_key, label_selector) = (key.into(), Some(all_pods(shard)));
        let pod_affinity_term =
            PodAffinityTerm { topology_key, label_selector, ..Default::default() };
        WeightedPodAffinityTerm { weight, pod_affinity_term }
    })
}

/// `password_stem` names a generated password. The cluster itself keeps that, the connection
/// Secret and the backups' schedule.
pub fn spec(
    template: &DragonflySpec,
    name: &str,
    shard_of: ShardOf,
    password_stem: &str,
    bootstrap: Option<RestoreSource>,
) -> DragonflySpec {
    let mut spec = DragonflySpec {
        shard_of: Some(shard_of),
        connection_secret: None,
        bootstrap,
        ..template.clone()
    };
    if let Some(auth) = &mut spec.authentication {
        (auth.password_from_secret, auth.generate_password) =
            (template.password(password_stem), false);
    }
    spec.backup.iter_mut().for_each(|it| (it.schedule, it.test_schedule) = (None, None));
    let dir = spec.snapshot.as_mut().and_then(|snapshot| snapshot.dir.as_mut());
    if let Some(url) = dir.filter(|dir| dir.contains("://")) {
        *url = format!("{}/{name}", url.trim_end_matches('/'));
    }
    spec
}

/// Any master can tell a client the map, but the Service is pinned to one. If it had them all, a
/// successor's label would change it, and kube-proxy would hold back the shard's own new route.
pub fn service(cluster: &str, template: &DragonflySpec, pin: Option<&str>) -> Service {
    let asked = template.service_spec.clone().unwrap_or_default();
    let own = Metadata { labels: asked.labels, annotations: asked.annotations };
    let mut metadata = metadata::owned(Blueprint::new(cluster, template), own);
    metadata.labels.extend(map([(keys::CLUSTER, cluster), (NO_BACKUP, "true")]));
    // The node agent goes by it.
    metadata.annotations.insert(keys::MADE_AS.into(), cluster.into());
    let port =
        ServicePort { name: Some("redis".into()), port: CLIENT_PORT.into(), ..Default::default() };
    let mut selector = map([(keys::CLUSTER, cluster), (keys::ROLE, "master")]);
    selector.extend(pin.map(|pod| (keys::POD_NAME.into(), pod.into())));
    let spec = ServiceSpec {
        ports: Some(vec![port]),
        selector: Some(selector),
        ip_family_policy: asked.ip_family_policy.filter(|policy| !policy.is_empty()),
        ip_families: Some(asked.ip_families).filter(|families| !families.is_empty()),
        ..Default::default()
    };
    Service { metadata: metadata::named(cluster, metadata), spec: Some(spec), status: None }
}
