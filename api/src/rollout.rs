//! How pods are replaced, and what becomes of their PVCs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How outdated pods are replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    /// Replaces no more pods until it is unset. Failover goes on.
    pub paused: bool,
    /// How many replicas go at a time. Several go only if they are in one zone, and if another
    /// replica stays.
    #[schemars(range(min = 1))]
    pub max_unavailable: i32,
}

impl Default for Rollout {
    fn default() -> Self {
        Self { paused: false, max_unavailable: 1 }
    }
}

/// What becomes of the PVCs that the operator's pods were given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClaimRetention {
    /// `Delete` removes the PVCs along with the instance.
    pub when_deleted: Retention,
    /// `Delete` removes the PVCs of the pods that a scale-down removes. Scaling to 0 keeps all.
    pub when_scaled: Retention,
}

#[expect(missing_docs, reason = "the schema would take them in place of the fields' own")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Retention {
    #[default]
    Retain,
    Delete,
}
