//! Which pods this process could reach lately.
//!
//! A leader that gets no answer from a master cannot tell a dead node from a policy that has
//! always kept it out, unless it has had one before. This outlasts the tasks, which end with a term.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;

const VALID: Duration = Duration::from_secs(60);

/// By pod UID.
#[derive(Default)]
pub struct Reached(Mutex<HashMap<String, Instant>>);

impl Reached {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        crate::k8s::lock(&self.0)
    }

    pub fn contains(&self, uid: &str) -> bool {
        self.lock().get(uid).is_some_and(|when| when.elapsed() < VALID)
    }

    pub fn note(&self, uid: &str) {
        let mut all = self.lock();
        if all.insert(uid.into(), Instant::now()).is_none() && all.len() == all.capacity() {
            all.retain(|_, when| when.elapsed() < VALID);
        }
    }
}
