//! The Services: one that leads to the master, and the optional ones for reads and for all pods.

use dragonfly_api::{Metadata, ServiceSpec, given, keys};
use dragonfly_server::CLIENT_PORT;
use k8s_openapi::api::core::v1::{self as core, Service, ServicePort};

use super::{Blueprint, Desired, Kind, NO_BACKUP, metadata};

pub(super) fn services(blueprint: Blueprint) -> Vec<Desired> {
    let Blueprint { name, spec, .. } = blueprint;
    // The planner moves the pin. Until then it matches no pod, whatever labels they carry.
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
        let spec = headless.spec.get_or_insert_default();
        (spec.cluster_ip, spec.publish_not_ready_addresses) = (Some("None".into()), Some(true));
        all.push(headless);
    }
    all.iter().map(|service| Desired::new(Kind::Service, service)).collect()
}

fn service(
    blueprint: Blueprint,
    name: &str,
    purpose: Option<&str>,
    asked: ServiceSpec,
    selects: &[(&str, &str)],
) -> Service {
    let port =
        |name: &str, port| ServicePort { name: Some(name.into()), port, ..Default::default() };
    let node_port = asked.node_port.filter(|port| *port != 0);
    let mut ports = vec![ServicePort { node_port, ..port("redis", CLIENT_PORT.into()) }];
    ports.extend(blueprint.spec.memcached().map(|number| port("memcached", number)));
    let mut selector = metadata::members(blueprint);
    selector.remove(keys::PART_OF);
    selector.extend(selects.iter().map(|&(key, value)| (key.into(), value.into())));
    let mut metadata = metadata::owned(
        blueprint,
        Metadata { labels: asked.labels, annotations: asked.annotations },
    );
    metadata.labels.entry(NO_BACKUP.into()).or_insert("true".into());
    metadata.labels.extend(purpose.map(|purpose| (keys::SERVICE.into(), purpose.into())));
    let spec = core::ServiceSpec {
        type_: Some(given(&asked.type_).unwrap_or("ClusterIP").into()),
        ip_family_policy: given(&asked.ip_family_policy).map(String::from),
        ip_families: Some(asked.ip_families),
        load_balancer_source_ranges: Some(asked.load_balancer_source_ranges),
        load_balancer_class: given(&asked.load_balancer_class).map(String::from),
        external_traffic_policy: given(&asked.external_traffic_policy).map(String::from),
        internal_traffic_policy: given(&asked.internal_traffic_policy).map(String::from),
        traffic_distribution: given(&asked.traffic_distribution).map(String::from),
        ports: Some(ports),
        selector: Some(selector),
        ..Default::default()
    };
    Service { metadata: metadata::named(name, metadata), spec: Some(spec), status: None }
}
