//! One `Dragonfly`. Three loops serve it, and none imports another: [`reconcile`] fails over, rolls
//! out and scales, `resources` keeps the owned objects, and `server_config` puts users and
//! settings on the pods. They read [`state`], and take their words from [`status`].

mod error;
mod in_cluster;
pub mod reconcile;
pub(crate) mod resources;
pub(crate) mod server_config;
pub mod state;
pub mod status;
pub(crate) mod task;
