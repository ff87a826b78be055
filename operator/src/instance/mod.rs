//! One `Dragonfly`. Four loops serve it, and none imports another: [`reconcile`] fails over, rolls
//! out and scales, `resources` keeps the owned objects, `server_config` puts users and settings on
//! the pods, and `backups` runs its backups and restores. They read [`state`], and take their words
//! from [`status`].

pub(crate) mod backups;
mod error;
mod in_cluster;
pub mod reconcile;
pub(crate) mod resources;
pub(crate) mod server_config;
pub mod state;
pub mod status;
pub(crate) mod task;
