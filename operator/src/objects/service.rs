//! The Service that leads to the master.

use dragonfly_api::{Metadata, given, keys};
use serde_json::json;

use super::{Blueprint, Desired, Kind, metadata};
use crate::server::CLIENT_PORT;

pub(super) fn service(blueprint: Blueprint) -> Desired {
    let asked = blueprint.spec.service_spec.clone().unwrap_or_default();
    let name = blueprint.spec.service_name(blueprint.name);
    let mut ports = vec![
        json!({"name": "redis", "port": CLIENT_PORT, "nodePort": asked.node_port.filter(|port| *port != 0)}),
    ];
    ports.extend(blueprint.spec.memcached().map(|port| json!({"name": "memcached", "port": port})));
    let body = json!({
        "metadata": metadata::owned(blueprint, name, Metadata { labels: asked.labels, annotations: asked.annotations }),
        "spec": {
            "type": given(&asked.type_).unwrap_or("ClusterIP"),
            "ports": ports,
            // The election moves the pin. Until then it matches no pod, whatever labels they carry.
            "selector": {keys::APP: blueprint.name, keys::NAME: "dragonfly", keys::ROLE: "master", keys::POD_NAME: ""},
        },
    });
    Desired::new(Kind::Service, name, body)
}
