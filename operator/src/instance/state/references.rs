//! Reads the Secrets and ConfigMaps that a spec refers to, by name.

use std::collections::BTreeMap;

use dragonfly_api::{DragonflySpec, Problem};
use k8s_openapi::api::core::v1;

use super::Context;
use crate::build::arguments::{FROM_ENV_FROM, Variables};
use crate::build::references::{self, Store};
use crate::k8s::request::{self, APPLY, Lane};
use crate::k8s::{Key, is_name};
use dragonfly_server::tls::Identity;

/// Of a Secret or a ConfigMap.
#[derive(Default)]
pub struct Contents {
    pub version: String,
    data: BTreeMap<String, Vec<u8>>,
    /// The operator may not read it, so it looks empty. Kubelet still can.
    is_forbidden: bool,
}

impl Contents {
    pub fn has(&self, key: &str) -> bool {
        self.data.contains_key(key)
    }

    pub fn text(&self, key: &str) -> Option<String> {
        Some(String::from_utf8_lossy(self.data.get(key)?).into_owned())
    }

    /// None unless it can be a variable's value: a container with any other does not start.
    fn variable(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.data.get(key)?).ok().filter(|text| !text.contains('\0'))
    }

    fn unusable(&self, key: &str, field: &str) -> Option<Problem> {
        let cure = format!(
            "the key {key:?} is not text, so no pod can start with it as a variable; correct it"
        );
        self.variable(key).is_none().then(|| Problem::invalid(field, cure))
    }

    pub fn texts(&self) -> impl Iterator<Item = (String, String)> {
        self.data.keys().filter_map(|key| Some((key.clone(), self.text(key)?)))
    }
}

/// The values of the server's variables, or why a new pod would not work.
pub async fn fetch(
    context: &Context,
    key: &Key,
    spec: &DragonflySpec,
) -> Result<Result<Variables, Vec<Problem>>, request::Error> {
    let mut stores = BTreeMap::new();
    let (mut variables, mut problems) = (Variables::new(), Vec::new());
    let generated = spec.generated_password(&key.name).map(|selector| references::Reference {
        field: password_field(spec).into(),
        store: Store::Secret,
        name: selector.name,
        key: selector.key,
        optional: false,
        is_password: true,
        variable: None,
    });
    for whole in references::wholes(spec) {
        let references::Whole { field, store, name, optional, prefix } = whole;
        let Some(contents) = read(context, key, store, &name, &APPLY).await? else {
            problems.extend((!optional).then(|| missing(store, &name, "", &field, false)));
            continue;
        };
        let Some(prefix) = prefix else { continue };
        // What cannot be read may be any flag, as what a flag file has may.
        variables.extend(
            contents.is_forbidden.then(|| (format!("{FROM_ENV_FROM}DFLY_flagfile"), String::new())),
        );
        for (entry, value) in contents.texts() {
            problems.extend(contents.unusable(&entry, &field));
            if format!("{prefix}{entry}") == "DFLY_dir" {
                let cure = "the operator must see where the snapshots are; give DFLY_dir as spec.snapshot.dir";
                problems.push(Problem::invalid(&field, cure));
            }
            variables.insert(format!("{FROM_ENV_FROM}{prefix}{entry}"), value);
        }
    }
    for reference in references::of(spec).into_iter().chain(generated) {
        let references::Reference { store, name, key: entry, field, .. } = &reference;
        let id = (*store, name.clone());
        if !stores.contains_key(&id) {
            stores.insert(id.clone(), read(context, key, *store, name, &APPLY).await?);
        }
        let contents = stores.get(&id).and_then(Option::as_ref);
        match contents.and_then(|contents| contents.text(entry)) {
            Some(_) if reference.is_password => {
                problems.extend(password(contents, name, entry, field).err())
            }
            Some(value) => {
                let passed = contents.filter(|_| reference.variable.is_some());
                problems.extend(passed.and_then(|contents| contents.unusable(entry, field)));
                variables.extend(reference.variable.map(|name| (name, value)));
            }
            None if reference.optional || contents.is_some_and(|all| all.is_forbidden) => {}
            None => problems.push(missing(*store, name, entry, field, contents.is_some())),
        }
    }
    let tls = spec
        .tls_secret_ref
        .as_ref()
        .and_then(|secret| stores.get(&(Store::Secret, secret.name.clone()?))?.as_ref());
    problems.extend(tls.and_then(identity).and_then(Result::err));
    problems.dedup();
    Ok(if problems.is_empty() { Ok(variables) } else { Err(problems) })
}

pub fn password_field(spec: &DragonflySpec) -> &'static str {
    match spec.generates_password() {
        true => "spec.authentication.generatePassword",
        false => "spec.authentication.passwordFromSecret",
    }
}

/// None if a key is missing.
pub fn identity(secret: &Contents) -> Option<Result<Identity, Problem>> {
    Some(Identity::read(&secret.text("tls.crt")?, &secret.text("tls.key")?).map_err(|fault| {
        Problem {
            reason: "InvalidCertificate",
            field: "spec.tlsSecretRef".into(),
            cure: format!("{fault}; correct the Secret"),
        }
    }))
}

/// As it is stored, a last newline too: that is what the server and the clients get from the Secret.
pub fn password(
    secret: Option<&Contents>,
    name: &str,
    key: &str,
    field: &str,
) -> Result<String, Problem> {
    if secret.is_some_and(|secret| secret.is_forbidden) {
        let cure =
            format!("the operator may not get the Secret {name:?}; give it that RBAC permission");
        return Err(Problem { reason: "SecretForbidden", field: field.into(), cure });
    }
    let secret = secret
        .filter(|secret| secret.has(key))
        .ok_or_else(|| missing(Store::Secret, name, key, field, secret.is_some()))?;
    let text = secret.variable(key).filter(|text| !text.is_empty()).map(String::from);
    text.ok_or_else(|| Problem {
        reason: "InvalidPassword",
        field: field.into(),
        cure: format!(
            "the key {key:?} of Secret {name:?} is empty, or is not text; put a password there"
        ),
    })
}

/// The instance is woken when it changes.
pub async fn secret(
    context: &Context,
    key: &Key,
    name: &str,
) -> Result<Option<Contents>, request::Error> {
    read(context, key, Store::Secret, name, &APPLY).await
}

pub async fn read(
    context: &Context,
    key: &Key,
    store: Store,
    name: &str,
    lane: &Lane,
) -> Result<Option<Contents>, request::Error> {
    let outcome = get(context, key, store, name, lane).await;
    let is_forbidden = outcome.as_ref().is_err_and(request::Error::is_forbidden);
    if store == Store::Secret {
        context.secrets.set_forbidden(key, name, is_forbidden);
    }
    if is_forbidden { Ok(Some(Contents { is_forbidden, ..Contents::default() })) } else { outcome }
}

async fn get(
    context: &Context,
    key: &Key,
    store: Store,
    name: &str,
    lane: &Lane,
) -> Result<Option<Contents>, request::Error> {
    if !is_name(name) {
        return Ok(None);
    }
    let bytes = |(key, bytes): (String, k8s_openapi::ByteString)| (key, bytes.0);
    let found = match store {
        Store::Secret => {
            context.secrets.follow(key, name);
            let secret = lane.read(context.api::<v1::Secret>(key).get_opt(name)).await?;
            secret.map(|secret| {
                (secret.metadata, secret.data.into_iter().flatten().map(bytes).collect())
            })
        }
        Store::ConfigMap => {
            let map = lane.read(context.api::<v1::ConfigMap>(key).get_opt(name)).await?;
            map.map(|map| {
                let texts =
                    map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
                (
                    map.metadata,
                    map.binary_data.into_iter().flatten().map(bytes).chain(texts).collect(),
                )
            })
        }
    };
    Ok(found.map(|(metadata, data)| Contents {
        version: metadata.resource_version.unwrap_or_default(),
        data,
        is_forbidden: false,
    }))
}

pub const ABSENT: &str = "does not exist in this namespace";

fn missing(store: Store, name: &str, key: &str, field: &str, exists: bool) -> Problem {
    let cure = match exists {
        true => {
            format!("{store:?} {name:?} has no key {key:?}; add the key, or correct this field")
        }
        false => format!("{store:?} {name:?} {ABSENT}; create it, or correct this field"),
    };
    let reason = if store == Store::Secret { "SecretMissing" } else { "ConfigMapMissing" };
    Problem { reason, field: field.into(), cure }
}
