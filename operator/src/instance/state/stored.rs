//! A `Dragonfly` as it is stored. Its spec and status are decoded apart, so that one which cannot
//! be read stalls neither the watch nor the instance's own failover.

use dragonfly_api::{Dragonfly, DragonflySpec, DragonflyStatus, Problem};
use kube::Resource;
use kube::api::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::status_store;

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Dragonfly)]
#[serde(from = "Served")]
pub struct Stored {
    pub metadata: ObjectMeta,
    pub spec: Result<DragonflySpec, Problem>,
    pub status: DragonflyStatus,
}

/// With the status that its CRD has kept.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Dragonfly)]
pub(super) struct Served {
    pub metadata: ObjectMeta,
    #[serde(default = "no_spec", deserialize_with = "spec")]
    spec: Result<DragonflySpec, Problem>,
    #[serde(default, deserialize_with = "status")]
    pub status: DragonflyStatus,
}

impl From<Served> for Stored {
    fn from(Served { metadata, spec, status }: Served) -> Self {
        let status = status_store::complete(&metadata, status);
        Self { metadata, spec, status }
    }
}

fn decode(mut spec: Value) -> Result<DragonflySpec, Problem> {
    // No manifest for the Go operator or the first release has this field, so none is changed. A
    // CRD's default cannot depend on another field.
    if let Some(Value::Object(authentication)) = spec.get_mut("authentication")
        && authentication.get("generatePassword") == Some(&true.into())
    {
        authentication.entry("protectAdminPort").or_insert(true.into());
    }
    serde_path_to_error::deserialize(spec).map_err(|error| {
        // The decoder's message may quote the value.
        let message = error.inner().to_string();
        let expected =
            message.rsplit_once(", expected ").map_or("another value", |(_, expected)| expected);
        Problem::invalid(
            format!("spec.{}", error.path()),
            format!("cannot be read; it takes {expected}"),
        )
    })
}

pub(super) fn no_spec() -> Result<DragonflySpec, Problem> {
    decode(json!({}))
}

pub(super) fn spec<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Result<DragonflySpec, Problem>, D::Error> {
    Ok(Option::deserialize(input)?.map_or_else(no_spec, decode))
}

/// An unreadable status is as good as none.
pub(super) fn status<'de, D, T>(input: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    Ok(serde_json::from_value(Value::deserialize(input)?).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_spec_names_its_field_and_spares_the_record() {
        let stored: Stored = serde_json::from_value(json!({
            "metadata": {"name": "cache"},
            "spec": {"env": [{"name": "PIN", "value": 4321}]},
            "status": {"record": {"epoch": 3}},
        }))
        .unwrap();
        assert_eq!(
            stored.spec.unwrap_err().to_string(),
            "spec.env[0].value: cannot be read; it takes a string"
        );
        assert_eq!(stored.status.record.unwrap().epoch, 3);
    }

    #[test]
    fn only_a_generated_password_protects_the_admin_port_unasked() {
        let protects = |it| decode(json!({"authentication": it})).unwrap().protects_admin_port();
        assert!(protects(json!({"generatePassword": true})));
        assert!(!protects(json!({"generatePassword": true, "protectAdminPort": false})));
        assert!(!protects(json!({"passwordFromSecret": {"name": "a", "key": "b"}})));
    }

    #[test]
    fn no_spec_means_the_defaults_and_a_bad_status_means_none() {
        let stored: Stored =
            serde_json::from_value(json!({"metadata": {}, "status": {"pods": 7}})).unwrap();
        assert_eq!(stored.spec.unwrap().replicas, 1);
        assert_eq!(stored.status, DragonflyStatus::default());
    }
}
