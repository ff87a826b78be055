//! Watched objects, filed by the instance that they belong to.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::StreamExt;
use kube::api::Api;
use kube::runtime::watcher::{self, Event};
use kube::{Client, ResourceExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{Duration, sleep, timeout};
use tracing::{debug, warn};

use super::Key;
use super::watched::{Kept, Watched};
use crate::retry::Retry;

/// A watch that died silently is noticed this many seconds later, plus five.
const WATCH_SECONDS: u32 = 60;
/// A list has no deadline of its own, and a quiet watch gives no events, so it must be long.
const LIST_DEADLINE: Duration = Duration::from_secs(90);
/// Each page is in memory whole.
const PAGE: u32 = 100;

/// Why a kind cannot be watched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Lack {
    Right,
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
            403 => Some(Self::Right),
            404 => Some(Self::Definition),
            _ => None,
        }
    }
}

struct Entry<K> {
    name: String,
    uid: Option<String>,
    version: Option<String>,
    kept: Kept<K>,
}

impl<K: Watched> Entry<K> {
    fn new(mut object: K) -> Self {
        object.meta_mut().managed_fields = None;
        let (name, uid, version) = (object.name_any(), object.uid(), object.resource_version());
        Self { name, uid, version, kept: object.keep() }
    }

    fn is_later(&self, than: &Self) -> bool {
        let number = |entry: &Self| entry.version.as_ref()?.parse::<u128>().ok();
        self.uid == than.uid && number(self).zip(number(than)).is_some_and(|(new, old)| new > old)
    }
}

struct Shelves<K> {
    /// Each shelf is sorted by name.
    by_instance: HashMap<Key, Vec<Entry<K>>>,
    /// From namespace and name, because an edit can move an object to another instance.
    instance_of: HashMap<(String, String), Key>,
    /// By the namespace of each watch that is refused.
    lacks: HashMap<Option<String>, Lack>,
}

pub(super) struct Cache<K> {
    shelves: Arc<Mutex<Shelves<K>>>,
    instance_name: fn(&K) -> Option<String>,
}

impl<K: Watched> Cache<K> {
    fn lock(&self) -> MutexGuard<'_, Shelves<K>> {
        self.shelves.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read<T>(&self, key: &Key, read: impl Fn(&Entry<K>) -> Option<T>) -> Vec<T> {
        self.lock().by_instance.get(key).into_iter().flatten().filter_map(read).collect()
    }

    /// If there is one, an empty cache says nothing about the instance's objects.
    pub(super) fn lack(&self, key: &Key) -> Option<Lack> {
        let covers =
            |scope: &Option<String>| scope.as_ref().is_none_or(|own| *own == key.namespace);
        self.lock().lacks.iter().find(|(scope, _)| covers(scope)).map(|(_, lack)| *lack)
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        self.lock().by_instance.keys().cloned().collect()
    }

    /// How many instances have an object here.
    pub(super) fn count(&self) -> usize {
        self.lock().by_instance.len()
    }

    pub(super) fn all(&self) -> Vec<Arc<K>> {
        self.keys().iter().flat_map(|key| self.of(key)).collect()
    }

    pub(super) fn of(&self, key: &Key) -> Vec<Arc<K>> {
        let shelf = self.read(key, |entry| Some(entry.kept.clone()));
        shelf.into_iter().filter_map(Kept::recall).collect()
    }

    pub(super) fn get(&self, key: &Key, name: &str) -> Option<Arc<K>> {
        self.read(key, |entry| (entry.name == name).then(|| entry.kept.clone())).pop()?.recall()
    }

    pub(super) fn versions(&self, key: &Key) -> Vec<Option<String>> {
        self.read(key, |entry| Some(entry.version.clone()))
    }

    /// Takes in the reply to our own write, so that the next pass need not wait for the watch.
    /// It only ever replaces: a deletion may have overtaken the reply.
    pub(super) fn written(&self, key: &Key, object: K) {
        let entry = Entry::new(object);
        let mut shelves = self.lock();
        let mut shelf = shelves.by_instance.get_mut(key).into_iter().flatten();
        if let Some(held) = shelf.find(|held| entry.is_later(held)) {
            *held = entry;
        }
    }

    fn file(&self, object: K) -> Option<(Key, Entry<K>)> {
        let key = Key { namespace: object.namespace()?, name: (self.instance_name)(&object)? };
        Some((key, Entry::new(object)))
    }
}

impl<K> Shelves<K> {
    fn remove(&mut self, id: &(String, String)) -> Option<(Key, Entry<K>)> {
        let key = self.instance_of.remove(id)?;
        let shelf = self.by_instance.get_mut(&key)?;
        let entry = shelf.remove(shelf.iter().position(|entry| entry.name == id.1)?);
        if shelf.is_empty() {
            self.by_instance.remove(&key);
        }
        Some((key, entry))
    }

    fn insert(&mut self, (key, entry): (Key, Entry<K>)) -> Key {
        self.instance_of.insert((key.namespace.clone(), entry.name.clone()), key.clone());
        let shelf = self.by_instance.entry(key.clone()).or_default();
        shelf.reserve_exact(1);
        shelf.insert(shelf.partition_point(|held| held.name < entry.name), entry);
        key
    }
}

fn id(object: &impl ResourceExt) -> (String, String) {
    (object.namespace().unwrap_or_default(), object.name_any())
}

/// Starts watches, each in its own task and with its own back-off.
pub(super) struct Watches {
    client: Client,
    namespaces: Vec<Option<String>>,
    changed: mpsc::UnboundedSender<Key>,
    unfilled: watch::Sender<usize>,
}

impl Watches {
    pub(super) fn new(
        client: Client,
        namespaces: &[String],
        changed: mpsc::UnboundedSender<Key>,
    ) -> Self {
        let namespaces = if namespaces.is_empty() {
            vec![None]
        } else {
            namespaces.iter().cloned().map(Some).collect()
        };
        Self { client, namespaces, changed, unfilled: watch::Sender::new(0) }
    }

    pub(super) fn unfilled(&self) -> watch::Receiver<usize> {
        self.unfilled.subscribe()
    }

    pub(super) fn add<K: Watched>(
        &self,
        kind: K::DynamicType,
        labels: &str,
        instance_name: fn(&K) -> Option<String>,
    ) -> Cache<K> {
        let shelves = Arc::new(Mutex::new(Shelves {
            by_instance: HashMap::new(),
            instance_of: HashMap::new(),
            lacks: HashMap::new(),
        }));
        for namespace in &self.namespaces {
            self.unfilled.send_modify(|count| *count += 1);
            let feed = Feed {
                cache: Cache { shelves: shelves.clone(), instance_name },
                namespace: namespace.clone(),
                changed: self.changed.clone(),
                unfilled: Some(self.unfilled.clone()),
                listed: None,
            };
            let api = K::api(self.client.clone(), namespace.as_deref(), &kind);
            let config =
                watcher::Config::default().labels(labels).timeout(WATCH_SECONDS).page_size(PAGE);
            tokio::spawn(feed.run(api, config, K::plural(&kind).into_owned()));
        }
        Cache { shelves, instance_name }
    }
}

struct Feed<K> {
    cache: Cache<K>,
    namespace: Option<String>,
    changed: mpsc::UnboundedSender<Key>,
    unfilled: Option<watch::Sender<usize>>,
    /// The objects of a list that is under way.
    listed: Option<Vec<(Key, Entry<K>)>>,
}

impl<K: Watched> Feed<K> {
    async fn run(mut self, api: Api<K>, config: watcher::Config, plural: String) {
        let mut retry = Retry::new(Duration::from_millis(200), Duration::from_secs(2));
        let mut refused = Retry::new(Duration::from_millis(500), Duration::from_secs(10));
        let start = || watcher::watcher(api.clone(), config.clone()).boxed();
        let mut events = start();
        loop {
            let deadline = if self.listed.is_some() { LIST_DEADLINE } else { Duration::MAX };
            match timeout(deadline, events.next()).await {
                Ok(Some(Ok(Event::Init))) => self.listed = Some(Vec::new()),
                Ok(Some(Ok(event))) => {
                    retry.reset();
                    let is_listed = matches!(event, Event::InitDone);
                    self.take(event);
                    if is_listed {
                        self.set_lack(None);
                    }
                }
                Ok(Some(Err(error))) => {
                    let Some(lack) = Lack::of(&error) else {
                        warn!(%error, "cannot watch {plural}; trying on");
                        sleep(retry.next_delay()).await;
                        continue;
                    };
                    match self.set_lack(Some(lack)) {
                        true => warn!(%error, "cannot watch {plural}; going on without them"),
                        false => debug!(%error, "still cannot watch {plural}"),
                    }
                    // One kind or one namespace must not keep the others from being served.
                    match lack {
                        Lack::Definition => self.take(Event::InitDone),
                        Lack::Right => self.count_as_filled(),
                    }
                    sleep(refused.next_delay()).await;
                    events = start();
                }
                Ok(None) | Err(_) => events = start(),
            }
        }
    }

    /// Says whether that is news.
    fn set_lack(&self, lack: Option<Lack>) -> bool {
        let mut shelves = self.cache.lock();
        let before = match lack {
            Some(lack) => shelves.lacks.insert(self.namespace.clone(), lack),
            None => shelves.lacks.remove(&self.namespace),
        };
        before != lack
    }

    fn count_as_filled(&mut self) {
        if let Some(unfilled) = self.unfilled.take() {
            unfilled.send_modify(|count| *count -= 1);
        }
    }

    fn take(&mut self, event: Event<K>) {
        let is_listed = matches!(event, Event::InitDone);
        let mut shelves = self.cache.lock();
        let mut touched = Vec::new();
        match event {
            Event::Init => {}
            Event::InitApply(object) => {
                self.listed.get_or_insert_default().extend(self.cache.file(object))
            }
            Event::InitDone => {
                let in_scope = |id: &&(String, String)| {
                    self.namespace.as_ref().is_none_or(|namespace| *namespace == id.0)
                };
                let known: Vec<_> = shelves.instance_of.keys().filter(in_scope).cloned().collect();
                touched.extend(known.iter().filter_map(|id| Some(shelves.remove(id)?.0)));
                let listed = self.listed.take().unwrap_or_default();
                touched.extend(listed.into_iter().map(|filed| shelves.insert(filed)));
            }
            Event::Apply(object) => {
                let latest = match (shelves.remove(&id(&object)), self.cache.file(object)) {
                    (Some(held), Some(sent)) if held.1.is_later(&sent.1) => Some(held),
                    (held, sent) => {
                        touched.extend(held.map(|(former, _)| former));
                        sent
                    }
                };
                touched.extend(latest.map(|filed| shelves.insert(filed)));
            }
            Event::Delete(object) => {
                touched.extend(shelves.remove(&id(&object)).map(|(key, _)| key))
            }
        }
        touched.dedup();
        for key in touched {
            // The receiver goes only when the process does.
            self.changed.send(key).ok();
        }
        drop(shelves);
        if is_listed {
            self.count_as_filled();
        }
    }
}
