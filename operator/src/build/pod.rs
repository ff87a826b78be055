//! The pod template.

use dragonfly_api::{DragonflySpec, Problem, given, keys};
use k8s_openapi::api::core::v1::{
    Affinity, PodAffinityTerm, PodAntiAffinity, PodReadinessGate, PodSpec, PodTemplateSpec,
    TopologySpreadConstraint, WeightedPodAffinityTerm,
};
use kube::api::ObjectMeta;

use super::arguments::{self, Flags, Variables};
use super::container::{Features, container, with_password};
pub use super::revision::{fixed_digest, spec_digest};
use super::{Blueprint, admin_port, hooks, mesh, metadata, patch, selector, shard, sizing, usable};

pub const CONTAINER: &str = "dragonfly";
pub const SNAPSHOT_VOLUME: &str = "df";
pub const TIERING_VOLUME: &str = "tiering";
pub(super) const ACL_VOLUME: &str = "dragonfly-acl";
pub(super) const TLS_VOLUME: &str = "dragonfly-tls";
pub(super) const CLIENT_CA_VOLUME: &str = "client-ca-cert";

pub(super) fn saves(spec: &DragonflySpec) -> bool {
    spec.snapshot.is_some()
        || Flags::new(&spec.args, &spec.env, &Variables::new()).value("dir").is_some()
}

pub(super) fn template(
    blueprint: Blueprint,
    fetched: &Variables,
) -> Result<PodTemplateSpec, Problem> {
    let Blueprint { name, spec, .. } = blueprint;
    admin_port::check(blueprint)?;
    let mut metadata = metadata::for_pods(spec);
    // Sidecars are listed before the server, by the user or by a mesh.
    metadata
        .annotations
        .entry("kubectl.kubernetes.io/default-container".into())
        .or_insert(CONTAINER.into());
    metadata.labels.extend(selector(name));
    mesh::exclude_admin_port(&mut metadata.annotations);
    metadata.annotations.extend(hooks::velero_annotations(spec));
    metadata.annotations.insert(keys::SPEC_DIGEST.into(), spec_digest(spec));
    metadata.annotations.insert(keys::FIXED_DIGEST.into(), fixed_digest(spec));
    metadata
        .annotations
        .extend(blueprint.restart.map(|request| (keys::RESTART.into(), request.into())));
    metadata
        .annotations
        .extend(admin_port::has_tls(spec).then(|| (keys::ADMIN_TLS.into(), "true".into())));

    let features = Features::of(blueprint, fetched);
    let mut containers = Vec::new();
    if !spec.replaces_container() {
        let flags = Flags::of(spec, fetched);
        usable::check(spec, &flags)?;
        let (door, sizing) =
            (arguments::install_door(spec, &flags)?, sizing::of(blueprint, &flags));
        metadata
            .annotations
            .extend(sizing.annotation.clone().map(|it| (keys::MAXMEMORY.into(), it)));
        metadata.annotations.insert(keys::MAX_CLIENTS.into(), door.max_clients.to_string());
        metadata
            .annotations
            .insert(keys::SCRIPTS_VERSION.into(), hooks::SCRIPTS_VERSION.to_string());
        containers.push(container(blueprint, door, sizing, &features));
    }
    let (affinity, spread) = scheduling(blueprint);
    let gate = PodReadinessGate { condition_type: keys::REPLICATION_READY.into() };
    let users: Vec<_> = spec
        .additional_containers
        .iter()
        .map(|own| with_password(blueprint, own.clone()))
        .collect();
    let pod = PodSpec {
        init_containers: Some(spec.init_containers.clone()),
        containers: users_first(&users, containers, |own| &own.name),
        volumes: Some(users_first(&spec.additional_volumes, features.volumes, |own| &own.name)),
        image_pull_secrets: Some(spec.image_pull_secrets.clone()),
        security_context: blueprint.namespace.pod_security(spec),
        readiness_gates: spec.enable_replication_readiness_gate.then(|| vec![gate]),
        affinity,
        topology_spread_constraints: Some(spread),
        node_selector: Some(spec.node_selector.clone()).filter(|labels| !labels.is_empty()),
        tolerations: Some(spec.tolerations.clone()),
        service_account_name: given(&spec.service_account_name).map(String::from),
        priority_class_name: given(&spec.priority_class_name).map(String::from),
        runtime_class_name: given(&spec.runtime_class_name).map(String::from),
        scheduler_name: given(&spec.scheduler_name).map(String::from),
        dns_policy: given(&spec.dns_policy).map(String::from),
        dns_config: spec.dns_config.clone(),
        host_aliases: Some(spec.host_aliases.clone()),
        automount_service_account_token: spec.automount_service_account_token,
        termination_grace_period_seconds: Some(hooks::grace_period(spec, saves(spec))),
        // A Service named `dfly` would give DFLY_SERVICE_HOST, and unknown DFLY_ variables abort the server.
        enable_service_links: Some(false),
        ..Default::default()
    };
    let metadata = ObjectMeta { name: None, ..metadata::named(name, metadata) };
    let template = PodTemplateSpec { metadata: Some(metadata), spec: Some(pod) };
    match &spec.pod_template_patch {
        Some(changes) => patch::apply(template, changes),
        None => Ok(template),
    }
}

/// The user's entries, then the generated ones whose names they did not take.
fn users_first<T: Clone>(users: &[T], mut generated: Vec<T>, name: fn(&T) -> &String) -> Vec<T> {
    generated.retain(|entry| users.iter().all(|taken| name(taken) != name(entry)));
    [users, &generated].concat()
}

/// Nodes are kept apart by anti-affinity, because the scheduler ignores all spread constraints on
/// a node that lacks the label for one of them, and many nodes have no zone.
fn scheduling(blueprint: Blueprint) -> (Option<Affinity>, Vec<TopologySpreadConstraint>) {
    let spec = blueprint.spec;
    if spec.affinity.as_ref().is_some_and(|affinity| *affinity != Default::default())
        || !spec.topology_spread_constraints.is_empty()
    {
        return (spec.affinity.clone(), spec.topology_spread_constraints.clone());
    }
    let label_selector = Some(metadata::matching(selector(blueprint.name)));
    let pod_affinity_term = PodAffinityTerm {
        topology_key: "kubernetes.io/hostname".into(),
        label_selector: label_selector.clone(),
        ..Default::default()
    };
    let mut apart = vec![WeightedPodAffinityTerm { weight: 100, pod_affinity_term }];
    apart.extend(spec.shard_of.iter().flat_map(shard::spreading));
    let pod_anti_affinity = Some(PodAntiAffinity {
        preferred_during_scheduling_ignored_during_execution: Some(apart),
        ..Default::default()
    });
    let zones = TopologySpreadConstraint {
        topology_key: "topology.kubernetes.io/zone".into(),
        max_skew: 1,
        when_unsatisfiable: "ScheduleAnyway".into(),
        label_selector,
        ..Default::default()
    };
    (Some(Affinity { pod_anti_affinity, ..Default::default() }), vec![zones])
}
