//! Checks the Secrets and ConfigMaps that a spec refers to. They are read by name, never listed,
//! and nothing of them is kept.

use std::collections::BTreeMap;

use dragonfly_api::{DragonflySpec, Problem};
use k8s_openapi::api::core::v1::{ConfigMap, Secret, SecretKeySelector};
use kube::Api;

use super::{Context, Key};
use crate::objects::arguments::Variables;
use crate::objects::references::{self, Reference, Store};
use crate::request::{self, PATIENT, within};

type Contents = BTreeMap<String, String>;

/// The values of the server's variables, or what is missing.
pub(super) async fn fetch(
    context: &Context,
    key: &Key,
    spec: &DragonflySpec,
) -> Result<Result<Variables, Vec<Problem>>, request::Error> {
    let mut stores = BTreeMap::new();
    let (mut variables, mut missing) = (Variables::new(), Vec::new());
    for reference in references::of(spec) {
        let id = (reference.store, reference.name.clone());
        if !stores.contains_key(&id) {
            stores.insert(id.clone(), read(context, key, reference.store, &reference.name).await?);
        }
        let contents = stores.get(&id).and_then(Option::as_ref);
        match contents.and_then(|contents| contents.get(&reference.key)) {
            Some(value) => variables.extend(reference.variable.map(|name| (name, value.clone()))),
            None if reference.optional => {}
            None => missing.push(problem(&reference, contents.is_some())),
        }
    }
    missing.dedup();
    Ok(if missing.is_empty() { Ok(variables) } else { Err(missing) })
}

/// One key of a Secret, if it is there.
pub(super) async fn secret(
    context: &Context,
    key: &Key,
    selector: &SecretKeySelector,
) -> Result<Option<String>, request::Error> {
    let contents = read(context, key, Store::Secret, &selector.name).await?;
    Ok(contents.and_then(|mut contents| contents.remove(&selector.key)))
}

async fn read(
    context: &Context,
    key: &Key,
    store: Store,
    name: &str,
) -> Result<Option<Contents>, request::Error> {
    // The name becomes part of a URL.
    if !name.starts_with(char::is_alphanumeric)
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    {
        return Ok(None);
    }
    let as_text = |(key, bytes): (String, k8s_openapi::ByteString)| {
        (key, String::from_utf8_lossy(&bytes.0).into_owned())
    };
    Ok(match store {
        Store::Secret => {
            let secret = within(
                PATIENT,
                Api::<Secret>::namespaced(context.client.clone(), &key.namespace).get_opt(name),
            )
            .await?;
            secret.map(|secret| secret.data.into_iter().flatten().map(as_text).collect())
        }
        Store::ConfigMap => {
            let map = within(
                PATIENT,
                Api::<ConfigMap>::namespaced(context.client.clone(), &key.namespace).get_opt(name),
            )
            .await?;
            map.map(|map| {
                map.binary_data
                    .into_iter()
                    .flatten()
                    .map(as_text)
                    .chain(map.data.into_iter().flatten())
                    .collect()
            })
        }
    })
}

fn problem(reference: &Reference, exists: bool) -> Problem {
    let Reference { store, name, key, field, .. } = reference;
    let cure = match exists {
        true => {
            format!("{store:?} {name:?} has no key {key:?}; add the key, or correct this field")
        }
        false => format!(
            "{store:?} {name:?} does not exist in this namespace; create it, or correct this field"
        ),
    };
    let reason = if *store == Store::Secret { "SecretMissing" } else { "ConfigMapMissing" };
    Problem { reason, field: field.clone(), cure }
}
