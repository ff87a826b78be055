//! Which pod is the master.
//!
//! [`incumbent`] finds the one that runs. If there is none, a failover is decided in [`election`],
//! from the [`evidence`] that the old master has failed and the [`ranking`] of the copies.
//! [`handover`] replaces a master that still answers. Both end in the steps of [`change`].

pub mod change;
pub mod cold_start;
pub mod election;
pub mod evidence;
pub mod handover;
pub mod incumbent;
pub mod lineage;
pub mod ranking;
pub mod switchover;
