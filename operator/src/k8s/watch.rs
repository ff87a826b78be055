//! Runs kube's watcher for good, whatever the API server answers.

use std::fmt::Debug;

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::time::{Duration, sleep, timeout};
use tracing::{debug, warn};

use super::retry::Retry;

/// A watch that died silently is noticed this many seconds later, plus five.
const WATCH_SECONDS: u32 = 60;
/// A list has no deadline of its own, and a quiet watch gives no events, so it must be long.
const LIST_DEADLINE: Duration = Duration::from_secs(90);
/// Each page is in memory whole.
const PAGE: u32 = 100;

pub trait Watched: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static {}
impl<K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Watched for K {}

/// Why a kind cannot be watched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lack {
    Permission,
    Definition,
}

impl Lack {
    fn of(error: &watcher::Error) -> Option<Self> {
        use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
        let status = match error {
            InitialListFailed(kube::Error::Api(status))
            | WatchStartFailed(kube::Error::Api(status))
            | WatchFailed(kube::Error::Api(status))
            | watcher::Error::WatchError(status) => status,
            _ => return None,
        };
        match status.code {
            403 => Some(Self::Permission),
            404 => Some(Self::Definition),
            _ => None,
        }
    }
}

/// Never returns.
pub async fn run<K: Watched>(
    api: Api<K>,
    labels: String,
    plural: String,
    mut take: impl FnMut(Result<Event<K>, Lack>),
) {
    let config = watcher::Config::default().labels(&labels).timeout(WATCH_SECONDS).page_size(PAGE);
    let mut retry = Retry::new(Duration::from_millis(200), Duration::from_secs(2));
    let mut refused = Retry::new(Duration::from_millis(500), Duration::from_secs(10));
    let start = || watcher::watcher(api.clone(), config.clone()).boxed();
    let (mut events, mut deadline, mut last_lack) = (start(), Duration::MAX, None);
    loop {
        match timeout(deadline, events.next()).await {
            Ok(Some(Ok(event))) => {
                match event {
                    Event::Init => deadline = LIST_DEADLINE,
                    Event::InitDone => (deadline, last_lack) = (Duration::MAX, None),
                    _ => retry.reset(),
                }
                take(Ok(event));
            }
            Ok(Some(Err(error))) => {
                let Some(lack) = Lack::of(&error) else {
                    warn!(%error, "cannot watch {plural}; trying on");
                    sleep(retry.next_delay()).await;
                    continue;
                };
                match last_lack.replace(lack) == Some(lack) {
                    true => debug!(%error, "still cannot watch {plural}"),
                    false => warn!(%error, "cannot watch {plural}; going on without them"),
                }
                take(Err(lack));
                sleep(refused.next_delay()).await;
                events = start();
            }
            Ok(None) | Err(_) => events = start(),
        }
    }
}
