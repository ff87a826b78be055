//! The paths that other crates were written against. Nothing in this one uses them.

pub use {dragonfly_planner as election, dragonfly_server as server};

pub use crate::k8s::lease;
pub use crate::telemetry::{logging, metrics};

pub mod storage {
    pub use dragonfly_planner::Place;

    pub use crate::instance::state::snapshot_location::place;
}

pub mod objects {
    pub use crate::build::*;

    pub mod merge {
        pub use crate::build::merge::{Ownership as Claim, *};

        impl Owner<'_> {
            pub fn claim(&self, live: &serde_json::Value) -> Claim {
                self.ownership(&metadata_of(live))
            }
        }
    }

    pub mod immutable {
        use serde_json::Value;

        pub use crate::build::immutable::*;

        pub const SIZE: &str = "/spec/resources/requests/storage";

        pub fn claim_template<'a>(stateful_set: &'a Value, volume: &str) -> Option<&'a Value> {
            let templates = stateful_set.pointer("/spec/volumeClaimTemplates")?.as_array()?;
            templates
                .iter()
                .find(|pvc| pvc.pointer("/metadata/name").is_some_and(|name| name == volume))
        }

        pub fn size(pvc: &Value) -> Option<u64> {
            bytes(pvc.pointer(SIZE)?.as_str()?)
        }
    }

    pub mod stranded {
        use serde_json::{Value, json};

        pub fn pod(stateful_set: &Value, ordinal: u32) -> (Vec<Value>, Value) {
            let set = serde::Deserialize::deserialize(stateful_set).unwrap_or_default();
            let (pod, pvcs) = crate::build::stranded::pod_with_pvcs(&set, ordinal);
            (pvcs.iter().map(|pvc| json!(pvc)).collect(), json!(pod))
        }
    }
}
