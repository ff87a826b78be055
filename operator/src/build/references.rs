//! The keys of Secrets and ConfigMaps that a pod cannot start without.

use dragonfly_api::DragonflySpec;

use super::pod::{ACL_VOLUME, CLIENT_CA_VOLUME, TLS_VOLUME};
use super::probes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Store {
    Secret,
    ConfigMap,
}

#[derive(Debug, PartialEq)]
pub struct Reference {
    pub field: String,
    pub store: Store,
    pub name: String,
    pub key: String,
    pub optional: bool,
    pub is_password: bool,
    /// The variable that takes its value, if one does.
    pub variable: Option<String>,
}

/// A Secret or ConfigMap that a pod takes as a whole.
pub struct Whole {
    pub field: String,
    pub store: Store,
    pub name: String,
    pub optional: bool,
    /// What its keys are prefixed with, if they become variables.
    pub prefix: Option<String>,
}

pub fn wholes(spec: &DragonflySpec) -> Vec<Whole> {
    let mut all = Vec::new();
    let mut add =
        |field: String, prefix: Option<String>, secret: Option<_>, config_map: Option<_>| {
            for (store, found) in [(Store::Secret, secret), (Store::ConfigMap, config_map)] {
                let Some((name, optional)) = found else { continue };
                let (field, prefix) = (field.clone(), prefix.clone());
                all.push(Whole { field, store, name, optional: optional == Some(true), prefix });
            }
        };
    for (at, source) in spec.env_from.iter().cloned().enumerate() {
        add(
            format!("spec.envFrom[{at}]"),
            Some(source.prefix.unwrap_or_default()),
            source.secret_ref.map(|it| (it.name, it.optional)),
            source.config_map_ref.map(|it| (it.name, it.optional)),
        );
    }
    let is_mounted = |name| spec.additional_volume_mounts.iter().any(|mount| mount.name == name);
    for volume in spec.additional_volumes.iter().filter(|it| is_mounted(it.name.clone())).cloned() {
        add(
            format!("spec.additionalVolumes[{}]", volume.name),
            None,
            volume.secret.map(|it| (it.secret_name.unwrap_or_default(), it.optional)),
            volume.config_map.map(|it| (it.name, it.optional)),
        );
    }
    all
}

pub fn of(spec: &DragonflySpec) -> Vec<Reference> {
    let new = |field: &str, store, name: &str, key: &str| Reference {
        field: field.into(),
        store,
        name: name.into(),
        key: key.into(),
        optional: false,
        is_password: false,
        variable: None,
    };
    let generated = |volume: &str| !spec.additional_volumes.iter().any(|own| own.name == volume);
    let auth = spec.authentication.clone().unwrap_or_default();
    let mut all = Vec::new();
    for (field, volume, selector) in [
        ("spec.aclFromSecret", ACL_VOLUME, &spec.acl_from_secret),
        ("spec.authentication.clientCaCertSecret", CLIENT_CA_VOLUME, &auth.client_ca_cert_secret),
    ] {
        all.extend(
            selector
                .iter()
                .filter(|_| generated(volume))
                .map(|key| new(field, Store::Secret, &key.name, &key.key)),
        );
    }
    if let Some(secret) = spec.tls_secret_ref.as_ref().filter(|_| generated(TLS_VOLUME)) {
        let name = secret.name.as_deref().unwrap_or_default();
        all.extend(
            ["tls.crt", "tls.key"].map(|key| new("spec.tlsSecretRef", Store::Secret, name, key)),
        );
    }
    for probe in probes::all(spec).iter().filter(|probe| generated(&probe.volume())) {
        all.extend(probe.custom.map(|name| new(probe.field, Store::ConfigMap, name, &probe.key())));
    }
    let login = spec.replica_of.iter().flat_map(|source| &source.password_from_secret);
    all.extend(
        login.map(|key| {
            new("spec.replicaOf.passwordFromSecret", Store::Secret, &key.name, &key.key)
        }),
    );
    let is_overridden = spec.additional_containers.iter().any(super::container::has_own_password);
    if let Some(key) = auth.password_from_secret.as_ref().filter(|_| !is_overridden) {
        let password =
            new("spec.authentication.passwordFromSecret", Store::Secret, &key.name, &key.key);
        all.push(Reference { optional: key.optional == Some(true), is_password: true, ..password });
    }
    for variable in spec.env.iter().filter(|_| !spec.replaces_container()) {
        let source = variable.value_from.clone().unwrap_or_default();
        let secret =
            source.secret_key_ref.map(|key| (Store::Secret, key.name, key.key, key.optional));
        let config_map = source
            .config_map_key_ref
            .map(|key| (Store::ConfigMap, key.name, key.key, key.optional));
        if let Some((store, name, key, optional)) = secret.or(config_map) {
            let reference = new(&format!("spec.env[{}]", variable.name), store, &name, &key);
            all.push(Reference {
                optional: optional == Some(true),
                variable: Some(variable.name.clone()),
                ..reference
            });
        }
    }
    all
}
