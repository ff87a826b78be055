//! Whether NetworkPolicies let one pod reach another's admin port.

use std::collections::BTreeMap;

use dragonfly_server::ADMIN_PORT;
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

type Labels = BTreeMap<String, String>;

pub struct End {
    pub namespace: String,
    pub namespace_labels: Labels,
    pub labels: Labels,
}

#[derive(Clone, Copy, Debug)]
pub enum Direction {
    Ingress,
    Egress,
}

fn selects(selector: &Option<LabelSelector>, labels: &Labels) -> bool {
    Selector::try_from(selector.clone().unwrap_or_default()).is_ok_and(|it| it.matches(labels))
}

fn is_admin_port(port: &NetworkPolicyPort) -> bool {
    port.protocol.as_deref().is_none_or(|it| it == "TCP")
        && match &port.port {
            None => true,
            Some(IntOrString::Int(first)) => {
                (*first..=port.end_port.unwrap_or(*first)).contains(&ADMIN_PORT.into())
            }
            Some(IntOrString::String(name)) => name == "admin",
        }
}

/// The names of the policies that limit `own` in this direction, if none of them admits `other`.
/// A pod's address is not known in advance, so of the IP blocks only the whole range counts.
pub fn refusing(
    policies: &[NetworkPolicy],
    direction: Direction,
    own: &End,
    other: &End,
) -> Vec<String> {
    let is_other = |peer: &NetworkPolicyPeer| match (&peer.ip_block, &peer.namespace_selector) {
        (Some(block), _) => block.cidr.ends_with("/0") && block.except.is_none(),
        (_, None) => own.namespace == other.namespace && selects(&peer.pod_selector, &other.labels),
        (_, namespaces) => {
            selects(namespaces, &other.namespace_labels)
                && selects(&peer.pod_selector, &other.labels)
        }
    };
    let admits = |peers: &Option<Vec<_>>, ports: &Option<Vec<_>>| {
        let (peers, ports) =
            (peers.as_deref().unwrap_or_default(), ports.as_deref().unwrap_or_default());
        (peers.is_empty() || peers.iter().any(is_other))
            && (ports.is_empty() || ports.iter().any(is_admin_port))
    };
    let mut names = Vec::new();
    for policy in policies.iter().filter(|it| it.namespace().as_ref() == Some(&own.namespace)) {
        let Some(spec) = policy.spec.as_ref().filter(|it| {
            selects(&it.pod_selector, &own.labels)
                && it.policy_types.iter().flatten().any(|it| *it == format!("{direction:?}"))
        }) else {
            continue;
        };
        let is_admitted = match direction {
            Direction::Ingress => {
                spec.ingress.iter().flatten().any(|rule| admits(&rule.from, &rule.ports))
            }
            Direction::Egress => {
                spec.egress.iter().flatten().any(|rule| admits(&rule.to, &rule.ports))
            }
        };
        if is_admitted {
            return Vec::new();
        }
        names.push(format!("{}/{}", own.namespace, policy.name_any()));
    }
    names
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rule_admits_by_peer_and_port() {
        let end = |name: &str| {
            let labels = Labels::from([("name".into(), name.into())]);
            End { namespace: name.into(), namespace_labels: labels.clone(), labels }
        };
        let named = |name| json!({"matchLabels": {"name": name}});
        for (rule, admits) in [
            (json!({}), true),
            (json!({"from": [{"podSelector": {}}]}), false),
            (json!({"from": [{"namespaceSelector": named("system")}]}), true),
            (
                json!({"from": [{"namespaceSelector": named("system"), "podSelector": named("go")}]}),
                false,
            ),
            (json!({"from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}]}), false),
            (json!({"ports": [{"port": 6379}]}), false),
            (json!({"ports": [{"port": 6379, "endPort": 9999}]}), true),
            (json!({"ports": [{"port": "admin"}]}), true),
            (json!({"ports": [{"port": 9999, "protocol": "UDP"}]}), false),
        ] {
            let spec = json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": [rule]});
            let policy = json!({"metadata": {"namespace": "shop", "name": "p"}, "spec": spec});
            let policies = [serde_json::from_value(policy).unwrap()];
            let refuses = |direction| refusing(&policies, direction, &end("shop"), &end("system"));
            assert_eq!(refuses(Direction::Ingress).is_empty(), admits, "{rule}");
            assert!(refuses(Direction::Egress).is_empty());
        }
    }
}
