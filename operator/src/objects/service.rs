//! The Services: one that leads to the master, and the optional ones for reads and for all pods.

use dragonfly_api::{Metadata, ServiceSpec, given, keys};
use serde_json::{Value, json};

use super::{Blueprint, Desired, Kind, metadata};
use crate::server::CLIENT_PORT;

/// A Service's EndpointSlices get its labels, and can have no others. Restored into another
/// namespace, they would lead the clone's clients to the original's pods.
const NO_BACKUP: &str = "velero.io/exclude-from-backup";

pub(super) fn services(blueprint: Blueprint) -> Vec<Desired> {
    let Blueprint { name, spec, .. } = blueprint;
    // The election moves the pin. Until then it matches no pod, whatever labels they carry.
    let master = [(keys::ROLE, "master"), (keys::POD_NAME, "")];
    let asked = spec.service_spec.clone().unwrap_or_default();
    let mut all = vec![service(blueprint, spec.service_name(name), None, asked, &master)];
    if let Some((name, asked)) = spec.read_service_name(name).zip(spec.read_service.clone()) {
        all.push(service(blueprint, &name, Some("read"), asked, &[(keys::SYNCED_REPLICA, "true")]));
    }
    if let Some((name, asked)) = spec.headless_service_name(name).zip(spec.headless_service.clone())
    {
        let asked = ServiceSpec {
            labels: asked.labels,
            annotations: asked.annotations,
            ..ServiceSpec::default()
        };
        let mut headless = service(blueprint, &name, Some("headless"), asked, &[]);
        if let Some(Value::Object(spec)) = headless.body.get_mut("spec") {
            spec.insert("clusterIP".into(), "None".into());
            spec.insert("publishNotReadyAddresses".into(), true.into());
        }
        all.push(headless);
    }
    all
}

fn service(
    blueprint: Blueprint,
    name: &str,
    purpose: Option<&str>,
    asked: ServiceSpec,
    selects: &[(&str, &str)],
) -> Desired {
    let mut ports = vec![
        json!({"name": "redis", "port": CLIENT_PORT, "nodePort": asked.node_port.filter(|port| *port != 0)}),
    ];
    ports.extend(blueprint.spec.memcached().map(|port| json!({"name": "memcached", "port": port})));
    let mut selector = metadata::members(blueprint);
    selector.remove(keys::PART_OF);
    selector.extend(selects.iter().map(|&(key, value)| (key.into(), value.into())));
    let mut metadata = metadata::owned(
        blueprint,
        Metadata { labels: asked.labels, annotations: asked.annotations },
    );
    metadata.labels.entry(NO_BACKUP.into()).or_insert("true".into());
    metadata.labels.extend(purpose.map(|purpose| (keys::SERVICE.into(), purpose.into())));
    let spec = json!({"type": given(&asked.type_).unwrap_or("ClusterIP"), "ipFamilyPolicy": given(&asked.ip_family_policy), "ports": ports, "selector": selector});
    Desired::new(Kind::Service, name, metadata, json!({"spec": spec}))
}
