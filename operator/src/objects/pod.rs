//! The pod template.

use dragonfly_api::{DragonflySpec, Problem, given, keys};
use k8s_openapi::api::core::v1::SecretKeySelector;
use serde::Serialize;
use serde_json::{Value, json};

use super::arguments::{self, DOOR_VARIABLE, Flags, Variables};
use super::{
    Blueprint, admin_port, digest, drop_unset, hooks, image, mesh, metadata, probes, selector,
};
use crate::server::{ADMIN_PORT, CLIENT_PORT, SHOWS_OFFSET};

pub const CONTAINER: &str = "dragonfly";
pub const SNAPSHOT_VOLUME: &str = "df";
pub const TIERING_VOLUME: &str = "tiering";
pub(super) const ACL_VOLUME: &str = "dragonfly-acl";
pub(super) const TLS_VOLUME: &str = "dragonfly-tls";
pub(super) const CLIENT_CA_VOLUME: &str = "client-ca-cert";

const ANNOUNCED_IP: &str = "DFLY_replica_announce_ip";
const BASE_ARGUMENTS: [&str; 5] = [
    "--alsologtostderr",
    "--break_replication_on_master_restart=true",
    "--primary_port_http_enabled=false",
    "--admin_port=9999",
    "--admin_nopass",
];

/// The fields that have no part in a pod.
const NOT_FOR_PODS: &[&str] = &[
    "replicas",
    "paused",
    "failover",
    "rollout",
    "config",
    "networkPolicy",
    "replicaOf",
    "claimRetention",
    "readService",
    "headlessService",
    "serviceSpec",
    "pdb",
    "networkPolicyEnabled",
    "ownedObjectsMetadata",
];

/// Changes when the user changes the pods, and never because our own template did.
pub fn spec_digest(spec: &DragonflySpec) -> String {
    let mut spec = spec.clone();
    spec.authentication.iter_mut().for_each(|auth| auth.password_overlap = None);
    if let Some(snapshot) = &mut spec.snapshot {
        snapshot.enable_on_master_only = false;
        snapshot
            .persistent_volume_claim_spec
            .iter_mut()
            .for_each(|claim| *claim = Default::default());
    }
    spec.tiering
        .iter_mut()
        .flat_map(|tiering| &mut tiering.persistent_volume_claim_spec)
        .for_each(|claim| *claim = Default::default());
    let mut fields = json!(spec);
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|name, _| !NOT_FOR_PODS.contains(&name.as_str()));
    }
    drop_unset(&mut fields);
    digest(&fields)
}

pub fn replaces_container(spec: &DragonflySpec) -> bool {
    spec.additional_containers.iter().any(|container| container.name == CONTAINER)
}

fn saves(spec: &DragonflySpec) -> bool {
    spec.snapshot.is_some()
        || Flags::new(&spec.args, &spec.env, &Variables::new()).value("dir").is_some()
}

pub(super) fn template(blueprint: Blueprint, fetched: &Variables) -> Result<Value, Problem> {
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
    metadata
        .annotations
        .extend(blueprint.restart.map(|request| (keys::RESTART.into(), request.into())));

    let features = Features::of(blueprint);
    let mut containers = Vec::new();
    if !replaces_container(spec) {
        let door = arguments::install_door(spec, fetched)?;
        metadata.annotations.insert(keys::MAX_CLIENTS.into(), door.max_clients.to_string());
        containers.push(container(blueprint, door, &features));
    }
    let (affinity, spread) = scheduling(blueprint);
    Ok(json!({
        "metadata": metadata,
        "spec": {
            "initContainers": spec.init_containers,
            "containers": users_first(&spec.additional_containers, containers),
            "volumes": users_first(&spec.additional_volumes, features.volumes),
            "imagePullSecrets": spec.image_pull_secrets,
            "securityContext": blueprint.namespace.pod_security(spec),
            "readinessGates": spec.enable_replication_readiness_gate.then(|| json!([{"conditionType": keys::REPLICATION_READY}])),
            "affinity": affinity,
            "topologySpreadConstraints": spread,
            "nodeSelector": Some(&spec.node_selector).filter(|labels| !labels.is_empty()),
            "tolerations": spec.tolerations,
            "serviceAccountName": given(&spec.service_account_name),
            "priorityClassName": given(&spec.priority_class_name),
            "terminationGracePeriodSeconds": hooks::grace_period(spec, saves(spec)),
            // A Service named `dfly` would give DFLY_SERVICE_HOST, and unknown DFLY_ variables abort the server.
            "enableServiceLinks": false,
        },
    }))
}

fn container(blueprint: Blueprint, door: arguments::WithDoor, features: &Features) -> Value {
    let spec = blueprint.spec;
    let mut ports = vec![
        json!({"name": "redis", "containerPort": CLIENT_PORT}),
        json!({"name": "admin", "containerPort": ADMIN_PORT}),
    ];
    ports.extend(spec.memcached().map(|port| json!({"name": "memcached", "containerPort": port})));

    let mut env: Vec<_> = door.env.iter().map(|variable| json!(variable)).collect();
    env.push(json!({"name": "HEALTHCHECK_PORT", "value": ADMIN_PORT.to_string()}));
    let password = spec.authentication.as_ref().and_then(|auth| auth.password_from_secret.as_ref());
    match blueprint.admin_key {
        Some(key) => env.extend(admin_port::variables(blueprint, key)),
        None => env.extend(password.map(|key| json!({"name": admin_port::PASSWORD_VARIABLE, "valueFrom": {"secretKeyRef": key}}))),
    }
    // `::` takes IPv4 as well. The user's own arguments and variables win.
    let binds = ["DFLY_bind", "DFLY_admin_bind"]
        .into_iter()
        .filter(|name| blueprint.cluster.has_ipv6 && spec.env.iter().all(|own| own.name != *name));
    env.extend(binds.map(|name| json!({"name": name, "value": "::"})));
    // Behind a proxy the master sees no replica's own address. Older servers lack the flag.
    if spec.env.iter().all(|own| own.name != ANNOUNCED_IP)
        && image::version(image::of(blueprint)).is_none_or(|version| version >= SHOWS_OFFSET)
    {
        env.push(
            json!({"name": ANNOUNCED_IP, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}),
        );
    }
    env.push(json!({"name": DOOR_VARIABLE, "value": "0"}));

    let args: Vec<_> = BASE_ARGUMENTS
        .map(String::from)
        .into_iter()
        .filter(|arg| arg != "--admin_nopass" || blueprint.admin_key.is_none())
        .chain(door.args)
        .chain(features.args.clone())
        .collect();
    let [liveness, readiness, startup] = probes::probes(spec);
    json!({
        "name": CONTAINER,
        "image": image::of(blueprint),
        "imagePullPolicy": Some(&spec.image_pull_policy).filter(|policy| !policy.is_empty()),
        "args": args,
        "env": env,
        "ports": ports,
        "volumeMounts": features.mounts,
        "resources": spec.resources,
        "securityContext": blueprint.namespace.container_security(spec, image::of(blueprint)),
        "livenessProbe": liveness,
        "readinessProbe": readiness,
        "startupProbe": startup,
        // So that the status can say why a server does not start.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "lifecycle": hooks::lifecycle(spec, saves(spec)),
    })
}

/// The arguments, volumes and mounts of the optional features, in the Go operator's order.
#[derive(Default)]
struct Features {
    args: Vec<String>,
    volumes: Vec<Value>,
    mounts: Vec<Value>,
}

impl Features {
    fn of(blueprint: Blueprint) -> Self {
        let spec = blueprint.spec;
        let mut all = Self::default();
        all.args.extend(spec.memcached().map(|port| format!("--memcached_port={port}")));
        if let Some(key) = &spec.acl_from_secret {
            all.secret_file("--aclfile", ACL_VOLUME, key, "/var/lib/dragonfly", "dragonfly.acl");
        }
        if let Some(tiering) = &spec.tiering {
            all.args.push("--tiered_prefix=/dragonfly/tiering/vol".into());
            if tiering.persistent_volume_claim_spec.is_some() {
                all.mounts.push(json!({"name": TIERING_VOLUME, "mountPath": "/dragonfly/tiering"}));
            }
        }
        if let Some(snapshot) = &spec.snapshot {
            let dir = given(&snapshot.dir).unwrap_or("/dragonfly/snapshots");
            all.args.push(format!("--dir={dir}"));
            all.args.extend(given(&snapshot.cron).map(|cron| format!("--snapshot_cron={cron}")));
            let shared = given(&snapshot.existing_persistent_volume_claim_name);
            all.volumes.extend(shared.map(|claim| json!({"name": SNAPSHOT_VOLUME, "persistentVolumeClaim": {"claimName": claim}})));
            if shared.is_some() || snapshot.persistent_volume_claim_spec.is_some() {
                all.mounts.push(json!({"name": SNAPSHOT_VOLUME, "mountPath": dir}));
            }
        }
        if let Some(secret) = &spec.tls_secret_ref {
            let flags = [
                "--no_tls_on_admin_port",
                "--tls",
                "--tls_cert_file=/etc/dragonfly-tls/tls.crt",
                "--tls_key_file=/etc/dragonfly-tls/tls.key",
            ];
            all.args
                .extend(flags.into_iter().skip(admin_port::has_tls(spec).into()).map(String::from));
            all.args.extend(blueprint.master_has_tls.then(|| admin_port::TLS_REPLICATION.into()));
            all.volumes.push(json!({"name": TLS_VOLUME, "secret": {"secretName": secret.name}}));
            all.mounts.push(
                json!({"name": TLS_VOLUME, "mountPath": "/etc/dragonfly-tls", "readOnly": true}),
            );
        }
        if let Some(key) =
            spec.authentication.as_ref().and_then(|auth| auth.client_ca_cert_secret.as_ref())
        {
            all.secret_file(
                "--tls_ca_cert_file",
                CLIENT_CA_VOLUME,
                key,
                "/etc/dragonfly/tls",
                "ca.crt",
            );
        }
        if spec.authentication.as_ref().is_some_and(|auth| auth.restrict_commands) {
            let flags = Flags::new(&spec.args, &spec.env, &Variables::new());
            let own =
                flags.value("restricted_commands").map(|own| format!(",{own}")).unwrap_or_default();
            all.args.push(format!("--restricted_commands={}{own}", admin_port::RESTRICTED));
        }
        for (volume, mount) in probes::volumes(blueprint) {
            all.volumes.push(volume);
            all.mounts.push(mount);
        }
        all
    }

    fn secret_file(
        &mut self,
        flag: &str,
        volume: &str,
        key: &SecretKeySelector,
        dir: &str,
        file: &str,
    ) {
        self.args.push(format!("{flag}={dir}/{file}"));
        self.volumes.push(json!({"name": volume, "secret": {"secretName": key.name, "items": [{"key": key.key, "path": file}]}}));
        self.mounts.push(json!({"name": volume, "mountPath": dir}));
    }
}

/// The user's entries, then the generated ones whose names they did not take.
fn users_first(users: &[impl Serialize], generated: Vec<Value>) -> Vec<Value> {
    let mut all: Vec<_> = users.iter().map(|entry| json!(entry)).collect();
    for entry in generated {
        if !all.iter().any(|taken| taken.get("name") == entry.get("name")) {
            all.push(entry);
        }
    }
    all
}

/// Nodes are kept apart by anti-affinity, because the scheduler ignores all spread constraints on
/// a node that lacks the label for one of them, and many nodes have no zone.
fn scheduling(blueprint: Blueprint) -> (Value, Value) {
    let spec = blueprint.spec;
    if spec.affinity.as_ref().is_some_and(|affinity| *affinity != Default::default())
        || !spec.topology_spread_constraints.is_empty()
    {
        return (json!(spec.affinity), json!(spec.topology_spread_constraints));
    }
    let siblings = json!({"matchLabels": selector(blueprint.name)});
    let apart = json!({"weight": 100, "podAffinityTerm": {"topologyKey": "kubernetes.io/hostname", "labelSelector": siblings}});
    (
        json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [apart]}}),
        json!([{"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": siblings}]),
    )
}
