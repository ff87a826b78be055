//! Dragonfly's protocol, as spoken on the admin port: reports, commands and heartbeats.

mod clients;
mod heartbeat;
mod info;
mod saving;
mod session;

pub use heartbeat::{Contact, Heartbeat};
pub use info::{ENDS_ON_FAILED_LOAD, OLDEST_VERSION, Version};
pub use saving::Saves;
pub use session::{Door, Error, Login, Session};

pub const CLIENT_PORT: u16 = 6379;
pub const ADMIN_PORT: u16 = 9999;

/// Every connection of the operator has a name that begins with this.
const CLIENT_NAME: &str = "dragonfly-operator";
