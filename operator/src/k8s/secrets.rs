//! Tells an instance when a Secret that it has read changes. Only metadata is watched, and none of
//! it is kept.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, PartialObjectMeta};
use kube::runtime::watcher::Event;
use kube::{Client, ResourceExt};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::condition::list;
use super::{Key, watch};

/// The Secrets are read again this often, in case they cannot be watched.
pub const REREAD: Duration = Duration::from_secs(300);
/// One that has missed its turn is no longer referred to.
const UNUSED: Duration = REREAD.saturating_add(Duration::from_secs(60));

#[derive(Default)]
struct Interest {
    names: BTreeSet<String>,
    changes: u64,
    /// Those that the operator may not read, and when it last tried.
    forbidden: BTreeMap<String, Instant>,
}

/// By namespace, then by instance.
type Interests = HashMap<String, HashMap<String, Interest>>;

#[derive(Clone)]
pub struct Secrets {
    interests: Arc<Mutex<Interests>>,
    changed: mpsc::UnboundedSender<Key>,
}

impl Secrets {
    pub fn watch(
        client: &Client,
        namespaces: &[String],
        changed: mpsc::UnboundedSender<Key>,
    ) -> Self {
        let secrets = Self { interests: Arc::default(), changed };
        let apis = namespaces.iter().map(|namespace| Api::namespaced(client.clone(), namespace));
        for api in apis.chain(namespaces.is_empty().then(|| Api::all(client.clone()))) {
            let secrets = secrets.clone();
            tokio::spawn(watch::run(api, String::new(), "secrets".into(), move |news| {
                news.into_iter().for_each(|event| secrets.take(event))
            }));
        }
        secrets
    }

    fn lock(&self) -> MutexGuard<'_, Interests> {
        super::lock(&self.interests)
    }

    /// To be called before the Secret is read.
    pub fn follow(&self, key: &Key, name: &str) {
        self.lock()
            .entry(key.namespace.clone())
            .or_default()
            .entry(key.name.clone())
            .or_default()
            .names
            .insert(name.into());
    }

    /// To be called after it was read.
    pub fn set_forbidden(&self, key: &Key, name: &str, is_forbidden: bool) {
        let mut all = self.lock();
        let Some(interest) = all.get_mut(&key.namespace).and_then(|all| all.get_mut(&key.name))
        else {
            return;
        };
        interest.forbidden.remove(name);
        interest.forbidden.extend(is_forbidden.then(|| (name.into(), Instant::now())));
    }

    pub fn lacks(&self, key: &Key) -> Option<String> {
        let all = self.lock();
        let tried = all.get(&key.namespace)?.get(&key.name)?.forbidden.iter();
        let names = list(tried.filter(|(_, when)| when.elapsed() < UNUSED).map(|it| it.0), ", ");
        (!names.is_empty()).then(|| {
            format!("It may not get the secrets {names}, so a change to them reaches a pod only when that restarts.")
        })
    }

    pub fn forget(&self, key: &Key) {
        let mut all = self.lock();
        if all
            .get_mut(&key.namespace)
            .is_some_and(|instances| instances.remove(&key.name).is_some() && instances.is_empty())
        {
            all.remove(&key.namespace);
        }
    }

    /// Rises whenever one of the instance's Secrets changes.
    pub fn changes(&self, key: &Key) -> u64 {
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

    fn take(&self, event: Event<PartialObjectMeta<Secret>>) {
        match event {
            Event::Apply(secret) | Event::Delete(secret) => {
                let (place, name) = (secret.namespace().unwrap_or_default(), secret.name_any());
                self.tell(|namespace, names| namespace == place && names.contains(&name));
            }
            // Any change before the list may have been missed.
            Event::InitDone => self.tell(|_, _| true),
            Event::Init | Event::InitApply(_) => {}
        }
    }
}
