//! A part of a pod template.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Untyped, since the schema of a whole pod would double the CRD's size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PodTemplatePatch(pub serde_json::Value);

impl JsonSchema for PodTemplatePatch {
    fn schema_name() -> Cow<'static, str> {
        "PodTemplatePatch".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}
