//! The operator. `CONTRIBUTING.md` has the map of the code; start at [`instance::reconcile`].

pub mod build;
mod cluster;
pub mod controller;
pub mod endpoints;
pub mod flags;
pub mod instance;
pub mod k8s;
mod released;
pub mod telemetry;
mod user;

pub use released::{election, lease, logging, metrics, objects, server};
