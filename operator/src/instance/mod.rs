//! One `Dragonfly`. Three loops serve it, and none imports another: [`reconcile`] keeps one master
//! behind the Service, `resources` keeps the owned objects, and `server_config` puts users and
//! settings on the pods. They read [`state`], and take their words from [`status`].

mod error;
mod live;
pub mod reconcile;
mod resources;
pub(crate) mod server_config;
pub mod state;
pub mod status;
pub(crate) mod task;
