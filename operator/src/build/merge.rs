//! Lays a desired object over a live one.
//!
//! Server-side apply would not do: it never removes a field that another manager also lists, and
//! after a restore or an adoption another manager lists them all. So the parts that are ours are
//! replaced whole, and an annotation remembers which metadata keys are ours. It works on JSON, so
//! that the fields of a newer cluster are written back too.

use std::collections::BTreeMap;

use dragonfly_api::keys;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Desired, Kind, selector};

const METADATA: [&str; 4] = [
    "/metadata/labels",
    "/metadata/annotations",
    "/spec/template/metadata/labels",
    "/spec/template/metadata/annotations",
];

/// A Service's fields that are left to whoever else sets them, until the spec names them.
const OPTIONAL: [&str; 7] = [
    "/spec/ipFamilyPolicy",
    "/spec/ipFamilies",
    "/spec/loadBalancerSourceRanges",
    "/spec/loadBalancerClass",
    "/spec/externalTrafficPolicy",
    "/spec/internalTrafficPolicy",
    "/spec/trafficDistribution",
];

fn owned_parts(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::StatefulSet => &[
            "/spec/replicas",
            "/spec/updateStrategy",
            "/spec/persistentVolumeClaimRetentionPolicy",
            "/spec/template/spec",
        ],
        Kind::Service => {
            &["/spec/type", "/spec/ports", "/spec/selector", "/spec/publishNotReadyAddresses"]
        }
        Kind::PodDisruptionBudget => &[
            "/spec/selector",
            "/spec/minAvailable",
            "/spec/maxUnavailable",
            "/spec/unhealthyPodEvictionPolicy",
        ],
        Kind::NetworkPolicy => &["/spec"],
        Kind::ConfigMap => &["/data"],
    }
}

/// The instance that objects are for.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub name: &'a str,
    pub uid: &'a str,
}

#[derive(Debug, PartialEq)]
pub enum Ownership {
    Ours,
    /// It was made for an instance of this name and lost its owner, as in a restore.
    Orphan,
    /// With whose it is.
    Foreign(String),
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn list<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    object.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn entries(object: &Value, pointer: &str) -> Map<String, Value> {
    object.pointer(pointer).and_then(Value::as_object).cloned().unwrap_or_default()
}

/// Sets or, with `None`, removes the value at `pointer`.
pub fn put(object: &mut Value, pointer: &str, value: Option<Value>) {
    let Some((parent, name)) = pointer.rsplit_once('/') else { return };
    if value.is_some() && object.pointer(parent).is_none_or(Value::is_null) {
        put(object, parent, Some(json!({})));
    }
    if let Some(fields) = object.pointer_mut(parent).and_then(Value::as_object_mut) {
        match value {
            Some(value) => fields.insert(name.into(), value),
            None => fields.remove(name),
        };
    }
}

pub(super) fn put_entry(object: &mut Value, pointer: &str, key: &str, value: Option<Value>) {
    let mut map = entries(object, pointer);
    map.remove(key);
    map.extend(value.map(|value| (key.to_owned(), value)));
    put(object, pointer, Some(map.into()));
}

/// Whether this is the Service whose selector the planner moves.
fn is_pinned(desired: &Desired) -> bool {
    desired.kind == Kind::Service
        && entries(&desired.body, "/spec/selector").contains_key(keys::POD_NAME)
}

pub fn metadata_of(object: &Value) -> ObjectMeta {
    object.get("metadata").and_then(|part| ObjectMeta::deserialize(part).ok()).unwrap_or_default()
}

impl Owner<'_> {
    pub fn ownership(&self, live: &ObjectMeta) -> Ownership {
        let mut owners = live.owner_references.iter().flatten();
        if owners.clone().any(|owner| owner.uid == self.uid) {
            return Ownership::Ours;
        }
        if let Some(other) =
            owners.find(|owner| owner.controller == Some(true) || owner.kind == "Dragonfly")
        {
            return Ownership::Foreign(format!("{} {}", other.kind, other.name));
        }
        let label = |key: &str| live.labels.as_ref()?.get(key).map(String::as_str);
        match label(keys::INSTANCE) == Some(self.name)
            || selector(self.name).iter().all(|(key, value)| label(key) == Some(value))
        {
            true => Ownership::Orphan,
            false => Ownership::Foreign("something other than this instance".into()),
        }
    }

    pub fn may_manage(&self, live: &ObjectMeta) -> bool {
        !matches!(self.ownership(live), Ownership::Foreign(_))
    }

    /// Whether the operator made or adopted this very object, and so may remove it. Labels do not
    /// show that, since people copy them.
    pub fn has_made(&self, live: &ObjectMeta) -> bool {
        let annotation = |key| live.annotations.as_ref()?.get(key);
        match (self.ownership(live), annotation(keys::MADE_AS)) {
            (Ownership::Foreign(_), _) => false,
            (_, Some(name)) => Some(name) == live.name.as_ref(),
            // From before that annotation.
            (whose, None) => whose == Ownership::Ours && annotation(keys::MANAGED_KEYS).is_some(),
        }
    }

    /// Gives the object its owner, and the label by which it is watched.
    pub fn adopt(&self, live: &Value) -> Value {
        let mut object = live.clone();
        let mut owners = list(live, "/metadata/ownerReferences").to_vec();
        owners.retain(|owner| text(owner, "/uid") != self.uid);
        owners.push(json!({
            "apiVersion": "dragonflydb.io/v1alpha1", "kind": "Dragonfly", "name": self.name, "uid": self.uid,
            "controller": true, "blockOwnerDeletion": true,
        }));
        put(&mut object, "/metadata/ownerReferences", Some(owners.into()));
        put_entry(&mut object, "/metadata/labels", keys::INSTANCE, Some(self.name.into()));
        let name = text(live, "/metadata/name");
        put_entry(&mut object, "/metadata/annotations", keys::MADE_AS, Some(name.into()));
        object
    }

    /// What to send to the API server, to create the object or to replace `live`.
    pub fn merge(&self, desired: &Desired, live: Option<&Value>) -> Value {
        let mut object = self.adopt(live.unwrap_or(&desired.body));
        for part in owned_parts(desired.kind) {
            put(&mut object, part, desired.body.pointer(part).cloned());
        }
        if let Some(live) = live.filter(|_| is_pinned(desired)) {
            let pin = entries(live, "/spec/selector").remove(keys::POD_NAME);
            put_entry(&mut object, "/spec/selector", keys::POD_NAME, pin);
        }
        let remembered = entries(&object, "/metadata/annotations").remove(keys::MANAGED_KEYS);
        let before: BTreeMap<String, Vec<String>> = remembered
            .and_then(|keys| serde_json::from_str(keys.as_str()?).ok())
            .unwrap_or_default();
        let mut now = BTreeMap::new();
        for part in OPTIONAL {
            let wanted = desired.body.pointer(part);
            if wanted.is_some() || before.contains_key(part) {
                put(&mut object, part, wanted.cloned());
            }
            // Without these two, a dual-stack Service could lose an address.
            let is_kept = part.starts_with("/spec/ipFamil");
            now.extend(wanted.filter(|_| !is_kept).map(|_| (part, Vec::new())));
        }
        for pointer in
            METADATA.into_iter().filter(|pointer| desired.body.pointer(pointer).is_some())
        {
            let (mut map, wanted) = (entries(&object, pointer), entries(&desired.body, pointer));
            map.retain(|key, _| !before.get(pointer).is_some_and(|ours| ours.contains(key)));
            now.insert(pointer, wanted.keys().cloned().collect::<Vec<_>>());
            map.extend(wanted);
            put(&mut object, pointer, Some(map.into()));
        }
        put_entry(
            &mut object,
            "/metadata/annotations",
            keys::MANAGED_KEYS,
            Some(json!(now).to_string().into()),
        );
        object
    }

    /// The parts of `live` that are ours to keep right. While they stay as the API server last
    /// returned them, defaults and admission changes included, there is nothing to write.
    pub fn footprint(&self, desired: &Desired, live: &Value) -> Value {
        let mut live = live.clone();
        if is_pinned(desired) {
            put_entry(&mut live, "/spec/selector", keys::POD_NAME, None);
        }
        let named = OPTIONAL.iter().filter(|part| desired.body.pointer(part).is_some());
        let parts: Vec<_> =
            owned_parts(desired.kind).iter().chain(named).map(|part| live.pointer(part)).collect();
        let metadata = METADATA.map(|pointer| {
            let mut map = entries(&live, pointer);
            map.retain(|key, _| {
                desired.body.pointer(pointer).is_some_and(|wanted| wanted.get(key).is_some())
            });
            map
        });
        json!([parts, metadata, self.ownership(&metadata_of(&live)) == Ownership::Ours])
    }
}
