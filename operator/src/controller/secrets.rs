//! Tells an instance when a Secret that it has read changes. Only metadata is watched, and none of
//! it is kept.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, ListParams, PartialObjectMeta, WatchEvent, WatchParams};
use kube::{Client, ResourceExt};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::Key;
use super::conditions::list;
use crate::retry::Retry;

const WATCH_SECONDS: u32 = 60;
const WHILE_FORBIDDEN: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Interest {
    names: BTreeSet<String>,
    changes: u64,
    /// Those that the operator may not read.
    forbidden: BTreeSet<String>,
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

    /// To be called after it was read.
    pub(super) fn set_forbidden(&self, key: &Key, name: &str, is_forbidden: bool) {
        let mut all = self.lock();
        let Some(interest) = all.get_mut(&key.namespace).and_then(|all| all.get_mut(&key.name))
        else {
            return;
        };
        interest.forbidden.remove(name);
        interest.forbidden.extend(is_forbidden.then(|| name.into()));
    }

    pub(super) fn lacks(&self, key: &Key) -> Option<String> {
        let all = self.lock();
        let names = list(&all.get(&key.namespace)?.get(&key.name)?.forbidden, ", ");
        (!names.is_empty()).then(|| {
            format!("It may not get the secrets {names}, so a change to them reaches a pod only when that restarts.")
        })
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

    /// Wakes the instances that follow a Secret for which `has_changed` holds.
    fn tell(&self, has_changed: impl Fn(&str, &BTreeSet<String>) -> bool) {
        for (namespace, instances) in self.lock().iter_mut() {
            for (name, interest) in
                instances.iter_mut().filter(|(_, interest)| has_changed(namespace, &interest.names))
            {
                interest.changes += 1;
                self.changed.send(Key { namespace: namespace.clone(), name: name.clone() }).ok();
            }
        }
    }

    async fn run(self, api: Api<PartialObjectMeta<Secret>>) {
        let mut retry = Retry::new(Duration::from_millis(200), Duration::from_secs(2));
        let (mut version, mut was_forbidden) = (None, false);
        loop {
            match timeout(
                Duration::from_secs((WATCH_SECONDS + 10).into()),
                self.watch_once(&api, &mut version),
            )
            .await
            {
                Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
                    if !std::mem::replace(&mut was_forbidden, true) {
                        warn!(error = status.message, "cannot watch secrets; going on without");
                    }
                    // Once it is allowed again, every Secret is to be read anew.
                    version = None;
                    sleep(WHILE_FORBIDDEN).await;
                }
                Ok(Err(error)) => warn!(%error, "cannot watch secrets; trying on"),
                _ => retry.reset(),
            }
            sleep(retry.next_delay()).await;
        }
    }

    async fn watch_once(
        &self,
        api: &Api<PartialObjectMeta<Secret>>,
        version: &mut Option<String>,
    ) -> kube::Result<()> {
        if version.is_none() {
            // Only the list's version is of use. Whatever came before it may have been missed.
            *version = api.list(&ListParams::default().limit(1)).await?.metadata.resource_version;
            self.tell(|_, _| true);
        }
        let params = WatchParams::default().timeout(WATCH_SECONDS);
        let mut events = api.watch(&params, version.as_deref().unwrap_or_default()).await?.boxed();
        while let Some(event) = events.try_next().await? {
            match event {
                WatchEvent::Added(secret)
                | WatchEvent::Modified(secret)
                | WatchEvent::Deleted(secret) => {
                    let (place, name) = (secret.namespace().unwrap_or_default(), secret.name_any());
                    self.tell(|namespace, names| namespace == place && names.contains(&name));
                    *version = secret.resource_version();
                }
                WatchEvent::Bookmark(bookmark) => {
                    *version = Some(bookmark.metadata.resource_version)
                }
                WatchEvent::Error(status) => {
                    *version = None;
                    return Err(kube::Error::Api(status));
                }
            }
        }
        Ok(())
    }
}
