//! Which pods this process could reach lately.
//!
//! A new leader that gets no answer from a master cannot tell a dead node from a policy that has
//! always kept it out, and would have to wait for Kubernetes. So a follower tries each pod too.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use tokio::time::{Instant, sleep, timeout};

use super::{Context, pods};
use dragonfly_server::{ADMIN_PORT, Endpoint};

const AGAIN: Duration = Duration::from_secs(20);
/// It outlasts a missed try and a change of leader.
const VALID: Duration = Duration::from_secs(60);
const ROUND: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 32;

/// By pod UID.
#[derive(Default)]
pub struct Reached(Mutex<HashMap<String, Instant>>);

impl Reached {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_within(&self, uid: &str, limit: Duration) -> bool {
        self.lock().get(uid).is_some_and(|when| when.elapsed() < limit)
    }

    pub fn contains(&self, uid: &str) -> bool {
        self.is_within(uid, VALID)
    }

    pub fn note(&self, uid: &str) {
        let mut all = self.lock();
        if all.insert(uid.into(), Instant::now()).is_none() && all.len() == all.capacity() {
            all.retain(|_, when| when.elapsed() < VALID);
        }
    }
}

/// Never returns.
pub async fn keep_up(context: &Context) {
    // For each instance whose pods all answered: their versions then, and when that was.
    let mut settled = HashMap::new();
    loop {
        settled.retain(|key, (versions, when): &mut (_, Instant)| {
            when.elapsed() < AGAIN && context.pods.versions(key) == *versions
        });
        let mut due = context.instances.keys();
        due.retain(|key| !settled.contains_key(key));
        let tries = due.into_iter().map(|key| async move {
            let (versions, pods) = (context.pods.versions(&key), context.cached(&key)?.pods);
            let answers = join_all(pods.iter().map(|(_, pod)| try_pod(context, pod))).await;
            (!answers.contains(&false)).then(|| (key, (versions, Instant::now())))
        });
        let tried: Vec<_> = futures::stream::iter(tries).buffer_unordered(AT_ONCE).collect().await;
        settled.extend(tried.into_iter().flatten());
        sleep(ROUND * context.slowdown()).await;
    }
}

/// False if it is worth another try soon. A pod that is not Ready will change before it matters.
async fn try_pod(context: &Context, pod: &Pod) -> bool {
    let uid = pods::id(pod).uid;
    let Some(ip) = pods::ip(pod).filter(|_| !context.reached.is_within(&uid, AGAIN)) else {
        return true;
    };
    let replies = timeout(
        PATIENCE,
        Endpoint::new(ip, Default::default(), tokio::sync::watch::channel(Default::default()).1)
            .replies(ADMIN_PORT),
    )
    .await
        == Ok(true);
    if replies {
        context.reached.note(&uid);
    }
    replies || !pods::has_condition(pod, "Ready")
}
