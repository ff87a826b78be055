//! The `Dragonfly` and `DragonflyUser` resources in `dragonflydb.io/v1alpha1`.
//!
//! This crate has no client. The program that uses it chooses the Kubernetes version, through a
//! feature of `k8s-openapi`.
#![warn(missing_docs)]

mod config;
mod connection;
pub mod crd;
mod cron;
mod failover;
pub mod keys;
pub mod limits;
mod patch;
pub mod quantity;
mod rollout;
mod service;
mod spec;
mod standby;
mod status;
mod user;
mod validation;

pub use config::Setting;
pub use connection::*;
pub use failover::Failover;
pub use patch::PodTemplatePatch;
pub use rollout::*;
pub use service::*;
pub use spec::*;
pub use standby::ReplicaOf;
pub use status::*;
pub use user::*;
pub use validation::{Problem, validate};
