//! The NetworkPolicy and the PodDisruptionBudget.

use dragonfly_api::Metadata;
use serde_json::{Value, json};

use super::{Blueprint, Desired, Kind, metadata, selector};
use crate::server::{ADMIN_PORT, CLIENT_PORT};

pub(super) fn network_policy(blueprint: Blueprint) -> Option<Desired> {
    let own_pods = json!({"matchLabels": selector(blueprint.name)});
    let rule = |port: i32, from: Value| json!({"ports": [{"protocol": "TCP", "port": port}], "from": from});
    let same_namespace = || json!([{"podSelector": {}}]);
    let operator = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": blueprint.operator_namespace}},
        "podSelector": {"matchLabels": {"control-plane": "controller-manager"}},
    });
    let mut ingress = vec![
        rule(CLIENT_PORT.into(), same_namespace()),
        rule(ADMIN_PORT.into(), json!([operator, {"podSelector": own_pods}])),
    ];
    ingress.extend(blueprint.spec.memcached().map(|port| rule(port, same_namespace())));
    let spec = json!({"podSelector": own_pods, "policyTypes": ["Ingress"], "ingress": ingress});
    blueprint
        .spec
        .network_policy_enabled
        .then(|| named_as_instance(blueprint, Kind::NetworkPolicy, spec))
}

pub(super) fn disruption_budget(blueprint: Blueprint) -> Option<Desired> {
    let asked = blueprint.spec.pdb.clone().unwrap_or_default();
    let selector = json!({"matchLabels": selector(blueprint.name)});
    let spec = match (asked.max_unavailable, asked.min_available) {
        (Some(most), _) => json!({"selector": selector, "maxUnavailable": most}),
        (None, Some(least)) => json!({"selector": selector, "minAvailable": least}),
        (None, None) => json!({"selector": selector, "maxUnavailable": 1}),
    };
    // A lone pod must never block a drain.
    (blueprint.spec.replicas > 1)
        .then(|| named_as_instance(blueprint, Kind::PodDisruptionBudget, spec))
}

fn named_as_instance(blueprint: Blueprint, kind: Kind, spec: Value) -> Desired {
    let metadata = metadata::owned(blueprint, blueprint.name, Metadata::default());
    Desired::new(kind, blueprint.name, json!({"metadata": metadata, "spec": spec}))
}
