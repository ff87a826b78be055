//! The operator. A pass observes an instance, calls the pure [`election::decide`], and acts.

pub mod controller;
pub mod election;
pub mod endpoints;
pub mod flags;
pub mod lease;
pub mod logging;
pub mod metrics;
pub mod objects;
mod request;
mod retry;
pub mod server;
