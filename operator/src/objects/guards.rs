//! The NetworkPolicy and the PodDisruptionBudget.

use dragonfly_api::Metadata;
use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use serde_json::{Value, json};

use super::{Blueprint, Desired, Kind, metadata, selector};
use crate::server::{ADMIN_PORT, CLIENT_PORT};

pub(super) fn network_policy(blueprint: Blueprint) -> Option<Desired> {
    let own_pods = json!({"matchLabels": selector(blueprint.name)});
    let rule = |port: i32, from: Value| json!({"ports": [{"protocol": "TCP", "port": port}], "from": from});
    let (asked, cluster) =
        (blueprint.spec.network_policy.clone().unwrap_or_default(), blueprint.cluster);
    let with = |first: &[&Value], more: [&Vec<NetworkPolicyPeer>; 2]| {
        first
            .iter()
            .map(|peer| json!(peer))
            .chain(more.into_iter().flatten().map(|peer| json!(peer)))
            .collect::<Value>()
    };
    let same_namespace = json!({"podSelector": {}});
    let operator = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": blueprint.operator_namespace}},
        "podSelector": {"matchLabels": {"control-plane": "controller-manager"}},
    });
    let clients = with(&[&same_namespace], [&cluster.clients, &asked.clients]);
    let admins =
        with(&[&operator, &json!({"podSelector": own_pods})], [&cluster.scrapers, &asked.scrapers]);
    let mut ingress =
        vec![rule(CLIENT_PORT.into(), clients.clone()), rule(ADMIN_PORT.into(), admins)];
    ingress.extend(blueprint.spec.memcached().map(|port| rule(port, clients)));
    // The operator looks at the certificate that clients are shown.
    ingress.extend(
        blueprint.spec.tls_secret_ref.as_ref().map(|_| rule(CLIENT_PORT.into(), json!([operator]))),
    );
    // By itself, a rule for egress would deny all the rest, such as DNS and the bucket.
    let egress = blueprint.namespace.limits_egress.then(|| {
        json!([{"ports": [{"protocol": "TCP", "port": ADMIN_PORT}], "to": [{"podSelector": own_pods}]}])
    });
    let types = if egress.is_some() { json!(["Ingress", "Egress"]) } else { json!(["Ingress"]) };
    let spec = json!({"podSelector": own_pods, "policyTypes": types, "ingress": ingress, "egress": egress});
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
