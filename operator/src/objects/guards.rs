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
    let (bound, value) = match (asked.max_unavailable, asked.min_available) {
        (Some(most), _) => ("maxUnavailable", json!(most)),
        (None, Some(least)) => ("minAvailable", json!(least)),
        (None, None) => ("maxUnavailable", json!(u8::from(!blueprint.budget_closed))),
    };
    let selector = json!({"matchLabels": metadata::members(blueprint)});
    let spec =
        json!({"selector": selector, bound: value, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
    // A lone pod must never block a drain, nor a broken one.
    (blueprint.spec.replicas > 1)
        .then(|| named_as_instance(blueprint, Kind::PodDisruptionBudget, spec))
}

fn named_as_instance(blueprint: Blueprint, kind: Kind, spec: Value) -> Desired {
    let metadata = metadata::owned(blueprint, Metadata::default());
    Desired::new(kind, blueprint.name, metadata, json!({"spec": spec}))
}
