//! The server's container, and the volumes that it mounts.

use dragonfly_api::given;
use dragonfly_server::{ADMIN_PORT, CLIENT_PORT, SHOWS_OFFSET};
use k8s_openapi::api::core::v1::{
    Container, ContainerPort, EnvVar, EnvVarSource, KeyToPath, SecretKeySelector, Volume,
    VolumeMount,
};

use super::arguments::{DOOR_VARIABLE, FROM_ENV_FROM, Flags, Variables, WithDoor};
use super::parts::{mount, pvc_volume, secret_variable, secret_volume, variable, variable_from};
use super::pod::{
    ACL_VOLUME, CLIENT_CA_VOLUME, CONTAINER, SNAPSHOT_VOLUME, TIERING_VOLUME, TLS_VOLUME, saves,
};
use super::sizing::Sizing;
use super::{Blueprint, admin_port, hooks, image, probes, shard};

const ANNOUNCED_IP: &str = "DFLY_replica_announce_ip";
const BASE_ARGUMENTS: [&str; 5] = [
    "--alsologtostderr",
    "--break_replication_on_master_restart=true",
    "--primary_port_http_enabled=false",
    "--admin_port=9999",
    "--admin_nopass",
];

pub(super) fn container(
    blueprint: Blueprint,
    door: WithDoor,
    sizing: Sizing,
    features: &Features,
) -> Container {
    let spec = blueprint.spec;
    let ports = [("redis", CLIENT_PORT.into()), ("admin", ADMIN_PORT.into())]
        .into_iter()
        .chain(spec.memcached().map(|port| ("memcached", port)))
        .map(|(name, container_port)| ContainerPort {
            name: Some(name.into()),
            container_port,
            ..Default::default()
        });
    let args = BASE_ARGUMENTS
        .map(String::from)
        .into_iter()
        .filter(|arg| arg != "--admin_nopass" || blueprint.admin_key.is_none())
        .chain(door.args)
        .chain(features.args.clone())
        .chain(sizing.argument);
    let [liveness_probe, readiness_probe, startup_probe] = probes::probes(spec);
    Container {
        name: CONTAINER.into(),
        image: Some(image::of(blueprint).into()),
        image_pull_policy: Some(spec.image_pull_policy.clone()).filter(|policy| !policy.is_empty()),
        args: Some(args.collect()),
        env: Some([door.env, sizing.env, variables(blueprint)].concat()),
        env_from: Some(spec.env_from.clone()),
        ports: Some(ports.collect()),
        volume_mounts: Some([&features.mounts[..], &spec.additional_volume_mounts].concat()),
        resources: spec.resources.clone(),
        security_context: blueprint.namespace.container_security(spec, image::of(blueprint)),
        liveness_probe,
        readiness_probe,
        startup_probe,
        // So that the status can say why a server does not start.
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        lifecycle: Some(hooks::lifecycle(blueprint, saves(spec))),
        ..Default::default()
    }
}

pub(super) fn has_own_password(own: &Container) -> bool {
    own.name == CONTAINER
        && own.env.iter().flatten().any(|it| it.name == admin_port::PASSWORD_VARIABLE)
}

/// A container of the user's that takes the server's place has the password from its start too.
pub(super) fn with_password(blueprint: Blueprint, mut own: Container) -> Container {
    let is_due = own.name == CONTAINER && !has_own_password(&own);
    if let Some(key) = blueprint.spec.password(blueprint.name).filter(|_| is_due) {
        own.env.get_or_insert_default().push(secret_variable(admin_port::PASSWORD_VARIABLE, key));
    }
    own
}

/// Those that follow the user's own.
fn variables(blueprint: Blueprint) -> Vec<EnvVar> {
    let spec = blueprint.spec;
    let is_free = |name: &&str| spec.env.iter().all(|own| own.name != *name);
    let mut env = vec![variable("HEALTHCHECK_PORT", ADMIN_PORT)];
    let password = spec.password(blueprint.name);
    match blueprint.admin_key {
        Some(key) => env.extend(admin_port::variables(blueprint, key)),
        None => env.extend(password.map(|key| secret_variable(admin_port::PASSWORD_VARIABLE, key))),
    }
    if blueprint.cluster.has_ipv6 {
        // `::` takes IPv4 as well. The user's own arguments and variables win.
        let binds = ["DFLY_bind", "DFLY_admin_bind"].into_iter().filter(is_free);
        env.extend(binds.map(|name| variable(name, "::")));
    }
    // Behind a proxy the master sees no replica's own address. Older servers lack the flag.
    if is_free(&ANNOUNCED_IP)
        && image::version(image::of(blueprint)).is_none_or(|version| version >= SHOWS_OFFSET)
    {
        let mut source = EnvVarSource::default();
        source.field_ref.get_or_insert_default().field_path = "status.podIP".into();
        env.push(variable_from(ANNOUNCED_IP, source));
    }
    env.extend(spec.shard_of.as_ref().map(|_| shard::namespace_variable()));
    env.push(variable(DOOR_VARIABLE, 0));
    env
}

/// The arguments, volumes and mounts of the optional features, in the Go operator's order.
#[derive(Default)]
pub(super) struct Features {
    args: Vec<String>,
    pub volumes: Vec<Volume>,
    mounts: Vec<VolumeMount>,
}

impl Features {
    pub fn of(blueprint: Blueprint, fetched: &Variables) -> Self {
        let spec = blueprint.spec;
        let mut all = Self::default();
        all.args.extend(spec.memcached().map(|port| format!("--memcached_port={port}")));
        if let Some(key) = &spec.acl_from_secret {
            all.secret_file("--aclfile", ACL_VOLUME, key, "/var/lib/dragonfly", "dragonfly.acl");
        }
        if let Some(tiering) = &spec.tiering {
            all.args.push("--tiered_prefix=/dragonfly/tiering/vol".into());
            if tiering.persistent_volume_claim_spec.is_some() {
                all.mounts.push(mount(TIERING_VOLUME, "/dragonfly/tiering"));
            }
        }
        if let Some(snapshot) = &spec.snapshot {
            let dir = given(&snapshot.dir).unwrap_or("/dragonfly/snapshots");
            all.args.push(format!("--dir={dir}"));
            all.args.extend(snapshot.schedule().map(|cron| format!("--snapshot_cron={cron}")));
            let shared = given(&snapshot.existing_persistent_volume_claim_name);
            all.volumes.extend(shared.map(|pvc| pvc_volume(SNAPSHOT_VOLUME, pvc)));
            if shared.is_some() || snapshot.persistent_volume_claim_spec.is_some() {
                all.mounts.push(mount(SNAPSHOT_VOLUME, dir));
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
            all.volumes.push(secret_volume(TLS_VOLUME, secret.name.clone(), Vec::new()));
            all.mounts.push(VolumeMount {
                read_only: Some(true),
                ..mount(TLS_VOLUME, "/etc/dragonfly-tls")
            });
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
        all.args.extend(spec.shard_of.iter().flat_map(|_| shard::arguments(blueprint.name)));
        let restricts = spec.authentication.as_ref().is_some_and(|auth| auth.restrict_commands);
        if restricts || spec.shard_of.is_some() {
            let flags = Flags::new(&spec.args, &spec.env, &Variables::new());
            // Kubelet expands the reference.
            let is_in_bulk =
                fetched.contains_key(&format!("{FROM_ENV_FROM}DFLY_restricted_commands"));
            let lists = [
                restricts.then_some(admin_port::RESTRICTED),
                spec.shard_of.as_ref().map(|_| shard::RESTRICTED),
                flags
                    .value("restricted_commands")
                    .or(is_in_bulk.then_some("$(DFLY_restricted_commands)")),
            ];
            let commands: Vec<_> = lists.into_iter().flatten().collect();
            all.args.push(format!("--restricted_commands={}", commands.join(",")));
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
        let item = KeyToPath { key: key.key.clone(), path: file.into(), mode: None };
        self.volumes.push(secret_volume(volume, Some(key.name.clone()), vec![item]));
        self.mounts.push(mount(volume, dir));
    }
}
