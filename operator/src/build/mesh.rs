//! Keeps the admin port out of Istio's and Linkerd's proxies. The operator and the replicas dial a
//! pod's own address, which a strict mesh refuses, and a proxy takes connections for a dead server.

use std::collections::BTreeMap;

use dragonfly_server::ADMIN_PORT;

const EXCLUSIONS: [&str; 4] = [
    "traffic.sidecar.istio.io/excludeInboundPorts",
    "traffic.sidecar.istio.io/excludeOutboundPorts",
    "config.linkerd.io/skip-inbound-ports",
    "config.linkerd.io/skip-outbound-ports",
];

/// The user's own ports stay. An empty list says that the port is to be left in the mesh.
pub(super) fn exclude_admin_port(annotations: &mut BTreeMap<String, String>) {
    let port = ADMIN_PORT.to_string();
    for key in EXCLUSIONS {
        let ports = annotations.entry(key.into()).or_insert_with(|| port.clone());
        if !ports.is_empty() && ports.split(',').all(|own| own.trim() != port) {
            *ports += &format!(",{port}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_joins_the_users_own_unless_they_ask_for_none() {
        let own = EXCLUSIONS.into_iter().zip(["80", "", "80, 9999"]);
        let mut annotations = own.map(|(key, ports)| (key.into(), ports.into())).collect();
        exclude_admin_port(&mut annotations);
        assert_eq!(EXCLUSIONS.map(|key| &*annotations[key]), ["80,9999", "", "80, 9999", "9999"]);
    }
}
