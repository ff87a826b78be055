//! The NetworkPolicy.

use dragonfly_server::{ADMIN_PORT, CLIENT_PORT};
use k8s_openapi::api::networking::v1::{
    IPBlock, NetworkPolicy, NetworkPolicyEgressRule, NetworkPolicyIngressRule, NetworkPolicyPeer,
    NetworkPolicyPort, NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::metadata::{self, map, matching};
use super::{Blueprint, Desired, Kind, selector, shard};

pub(super) fn network_policy(blueprint: Blueprint) -> Option<Desired> {
    let Blueprint { name, spec, cluster, .. } = blueprint;
    let asked = spec.network_policy.clone().unwrap_or_default();
    let mut own_pods = vec![pods(matching(selector(name)))];
    // Slots move from one master's admin port to another's.
    own_pods.extend(spec.shard_of.iter().map(|shard| pods(shard::all_pods(shard))));
    let namespace = map([("kubernetes.io/metadata.name", blueprint.operator_namespace)]);
    let operator = vec![NetworkPolicyPeer {
        namespace_selector: Some(matching(namespace)),
        ..pods(matching(map([("control-plane", "controller-manager")])))
    }];
    let same_namespace = vec![pods(LabelSelector::default())];
    let services = spec.service_spec.iter().chain(&spec.read_service);
    let outside = services.flat_map(|service| &service.load_balancer_source_ranges).map(|range| {
        let ip_block = Some(IPBlock { cidr: range.trim().into(), except: None });
        NetworkPolicyPeer { ip_block, ..Default::default() }
    });
    let clients =
        [same_namespace, cluster.clients.clone(), asked.clients, outside.collect()].concat();
    let admins = [&operator[..], &own_pods, &cluster.scrapers, &asked.scrapers].concat();

    let rule = |port, from| NetworkPolicyIngressRule { ports: tcp(port), from: Some(from) };
    let mut ingress =
        vec![rule(CLIENT_PORT.into(), clients.clone()), rule(ADMIN_PORT.into(), admins)];
    ingress.extend(spec.memcached().map(|port| rule(port, clients)));
    // The operator looks at the certificate that clients are shown.
    ingress.extend(spec.tls_secret_ref.as_ref().map(|_| rule(CLIENT_PORT.into(), operator)));
    // By itself, a rule for egress would deny all the rest, such as DNS and the bucket.
    let egress = (blueprint.namespace.limits_egress).then(|| {
        vec![NetworkPolicyEgressRule { ports: tcp(ADMIN_PORT.into()), to: Some(own_pods) }]
    });
    let types = ["Ingress"].into_iter().chain(egress.as_ref().map(|_| "Egress"));
    let policy = NetworkPolicy {
        metadata: metadata::standard(blueprint, name),
        spec: Some(NetworkPolicySpec {
            pod_selector: Some(matching(selector(name))),
            policy_types: Some(types.map(String::from).collect()),
            ingress: Some(ingress),
            egress,
        }),
    };
    spec.network_policy_enabled.then(|| Desired::new(Kind::NetworkPolicy, &policy))
}

fn pods(selector: LabelSelector) -> NetworkPolicyPeer {
    NetworkPolicyPeer { pod_selector: Some(selector), ..Default::default() }
}

fn tcp(port: i32) -> Option<Vec<NetworkPolicyPort>> {
    let (protocol, port) = (Some("TCP".into()), Some(IntOrString::Int(port)));
    Some(vec![NetworkPolicyPort { protocol, port, end_port: None }])
}
