//! Which masters this process could reach lately.
//!
//! A new leader that gets no answer from a master cannot tell a dead node from a policy that has
//! always kept it out, and would have to wait for Kubernetes. So a standby tries each master too.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use kube::ResourceExt;
use tokio::time::{Instant, sleep, timeout};

use super::{Context, pods};
use crate::server::{self, ADMIN_PORT};

const AGAIN: Duration = Duration::from_secs(20);
/// It outlasts a missed try and a change of leader.
const VALID: Duration = Duration::from_secs(60);
const ROUND: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 32;

/// By pod UID.
#[derive(Default)]
pub(super) struct Reached(Mutex<HashMap<String, Instant>>);

impl Reached {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_within(&self, uid: &str, limit: Duration) -> bool {
        self.lock().get(uid).is_some_and(|when| when.elapsed() < limit)
    }

    pub(super) fn contains(&self, uid: &str) -> bool {
        self.is_within(uid, VALID)
    }

    pub(super) fn note(&self, uid: &str) {
        let mut all = self.lock();
        if all.insert(uid.into(), Instant::now()).is_none() && all.len() == all.capacity() {
            all.retain(|_, when| when.elapsed() < VALID);
        }
    }
}

/// Never returns.
pub(super) async fn keep_up(context: &Context) {
    loop {
        let due = context.instances.keys().into_iter().filter_map(|key| {
            let instance = context.instances.get(&key, &key.name)?;
            let master = instance.status.record.as_ref()?.master.as_ref();
            let master = master.filter(|pod| !context.reached.is_within(&pod.uid, AGAIN))?;
            let pod = context.pods.get(&key, &master.name)?;
            let ip = pods::ip(&pod).filter(|_| pod.uid().as_ref() == Some(&master.uid))?;
            Some((master.uid.clone(), SocketAddr::new(ip, ADMIN_PORT)))
        });
        futures::stream::iter(due.collect::<Vec<_>>())
            .for_each_concurrent(AT_ONCE, |(uid, address)| async move {
                if timeout(PATIENCE, server::replies(address)).await == Ok(true) {
                    context.reached.note(&uid);
                }
            })
            .await;
        sleep(ROUND * context.slowdown()).await;
    }
}
