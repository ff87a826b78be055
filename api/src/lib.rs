//! The resources in `dragonflydb.io/v1alpha1`: `Dragonfly`, `DragonflyCluster`, `DragonflyUser`,
//! `DragonflyBackup` and `DragonflyRestore`.
//!
//! This crate has no client. The program that uses it chooses the Kubernetes version, through a
//! feature of `k8s-openapi`.
#![warn(missing_docs)]

mod backup;
mod cluster;
mod config;
mod connection;
pub mod crd;
pub mod cron;
mod failover;
pub mod job;
pub mod keys;
pub mod limits;
mod patch;
pub mod quantity;
mod rollout;
mod run;
mod service;
mod slot_map;
mod slots;
mod spec;
mod standby;
mod status;
mod user;
mod validation;

pub use backup::*;
pub use cluster::*;
pub use config::Setting;
pub use connection::*;
pub use failover::Failover;
pub use patch::PodTemplatePatch;
pub use rollout::*;
pub use run::*;
pub use service::*;
pub use slot_map::*;
pub use slots::*;
pub use spec::*;
pub use standby::ReplicaOf;
pub use status::*;
pub use user::*;
pub use validation::{Problem, validate};
