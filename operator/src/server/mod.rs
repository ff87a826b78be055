//! Dragonfly's protocol, as spoken on the admin port: reports, commands and heartbeats.

mod clients;
mod heartbeat;
mod info;
mod session;

pub use heartbeat::{Contact, Heartbeat};
pub use info::{OLDEST_VERSION, Version};
pub use session::{Door, Error, Session};

pub const CLIENT_PORT: u16 = 6379;
pub const ADMIN_PORT: u16 = 9999;

/// Every connection of the operator has a name that begins with this.
const CLIENT_NAME: &str = "dragonfly-operator";
