//! Logs and metrics.

pub(crate) mod gauges;
pub mod logging;
pub mod metrics;
