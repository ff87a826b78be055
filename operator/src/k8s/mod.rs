//! Plumbing for the Kubernetes API. Nothing here knows of Dragonfly or of failover.

pub mod cache;
pub mod condition;
pub mod events;
pub mod lease;
pub mod request;
pub mod retry;
pub mod secrets;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Names an instance or a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    /// Where what concerns every instance of a namespace is filed.
    pub fn whole_namespace(&self) -> Self {
        Self { namespace: self.namespace.clone(), name: String::new() }
    }
}

/// Whether text from a resource may become part of a URL, as an object's name.
pub fn is_name(text: &str) -> bool {
    text.starts_with(char::is_alphanumeric)
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

/// A panic in one instance's task must not stop the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
