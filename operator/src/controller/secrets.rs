//! Tells an instance when a Secret that it has read changes. Only metadata is watched, and none of
//! it is kept.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, PartialObjectMeta, WatchEvent, WatchParams};
use kube::{Client, ResourceExt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::Key;
use crate::retry::Retry;

const WATCH_SECONDS: u32 = 60;

#[derive(Default)]
struct Interest {
    names: BTreeSet<String>,
    changes: u64,
}

/// By namespace, then by instance.
type Interests = HashMap<String, HashMap<String, Interest>>;

#[derive(Clone)]
pub(super) struct Secrets {
    interests: Arc<Mutex<Interests>>,
    changed: mpsc::UnboundedSender<Key>,
}

impl Secrets {
    pub(super) fn watch(
        client: &Client,
        namespaces: &[String],
        changed: mpsc::UnboundedSender<Key>,
    ) -> Self {
        let secrets = Self { interests: Arc::default(), changed };
        let apis = namespaces.iter().map(|namespace| Api::namespaced(client.clone(), namespace));
        for api in apis.chain(namespaces.is_empty().then(|| Api::all(client.clone()))) {
            tokio::spawn(secrets.clone().run(api));
        }
        secrets
    }

    fn lock(&self) -> MutexGuard<'_, Interests> {
        self.interests.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// To be called before the Secret is read.
    pub(super) fn follow(&self, key: &Key, name: &str) {
        self.lock()
            .entry(key.namespace.clone())
            .or_default()
            .entry(key.name.clone())
            .or_default()
            .names
            .insert(name.into());
    }

    pub(super) fn forget(&self, key: &Key) {
        let mut all = self.lock();
        if all
            .get_mut(&key.namespace)
            .is_some_and(|instances| instances.remove(&key.name).is_some() && instances.is_empty())
        {
            all.remove(&key.namespace);
        }
    }

    /// Rises whenever one of the instance's Secrets changes.
    pub(super) fn changes(&self, key: &Key) -> u64 {
        self.lock()
            .get(&key.namespace)
            .and_then(|instances| instances.get(&key.name))
            .map_or(0, |interest| interest.changes)
    }

    fn tell(&self, namespace: String, name: &str) {
        let mut all = self.lock();
        for (instance, interest) in all
            .get_mut(&namespace)
            .into_iter()
            .flatten()
            .filter(|(_, interest)| interest.names.contains(name))
        {
            interest.changes += 1;
            self.changed.send(Key { namespace: namespace.clone(), name: instance.clone() }).ok();
        }
    }

    /// A watch from version 0 begins with every Secret, so it needs no right to list them.
    async fn run(self, api: Api<PartialObjectMeta<Secret>>) {
        let mut retry = Retry::new(Duration::from_millis(200), Duration::from_secs(5));
        let mut version = "0".to_owned();
        loop {
            let watch = async {
                let mut events = api
                    .watch(&WatchParams::default().timeout(WATCH_SECONDS), &version)
                    .await?
                    .boxed();
                while let Some(event) = events.try_next().await? {
                    match event {
                        WatchEvent::Added(secret)
                        | WatchEvent::Modified(secret)
                        | WatchEvent::Deleted(secret) => {
                            self.tell(secret.namespace().unwrap_or_default(), &secret.name_any())
                        }
                        // The first events come in no order, so only a bookmark is a safe place to resume.
                        WatchEvent::Bookmark(bookmark) => {
                            version = bookmark.metadata.resource_version
                        }
                        WatchEvent::Error(_) => version = "0".into(),
                    }
                }
                Ok::<_, kube::Error>(())
            };
            match timeout(Duration::from_secs((WATCH_SECONDS + 10).into()), watch).await {
                Ok(Err(error)) => warn!(%error, "cannot watch secrets; trying on"),
                _ => retry.reset(),
            }
            sleep(retry.next_delay()).await;
        }
    }
}
