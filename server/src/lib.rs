//! Dragonfly's protocol, as spoken on the admin port: reports, commands and heartbeats.

pub mod acl;
mod backup;
mod clients;
pub mod cluster;
mod connection;
mod endpoint;
mod error;
mod handover;
mod heartbeat;
mod info;
mod network;
mod reading;
mod saving;
mod session;
pub mod tls;

pub use backup::Saved;
pub use endpoint::{Endpoint, Keyring, Protection};
pub use error::Error;
pub use handover::Held;
pub use heartbeat::{Contact, Heartbeat, MASTER_BEAT, REPLICA_BEAT};
pub use info::{ENDS_ON_FAILED_LOAD, Info, Memory, OLDEST_VERSION, SHOWS_OFFSET, Version};
pub use network::{Network, Stream};
pub use reading::Reading;
pub use saving::Saves;
pub use session::{DEADLINE, Door, Login, Session};

pub const CLIENT_PORT: u16 = 6379;
pub const ADMIN_PORT: u16 = 9999;

/// Every connection of the operator has a name that begins with this.
const CLIENT_NAME: &str = "dragonfly-operator";
