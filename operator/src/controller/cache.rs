//! Watched objects, filed by the instance that they belong to.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event};
use kube::{Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, watch};
use tokio::time::{Duration, sleep, timeout};
use tracing::warn;

use super::{Key, Stored};
use crate::retry::Retry;

/// A watch that died silently is noticed this many seconds later, plus five.
const WATCH_SECONDS: u32 = 60;
/// A list has no deadline of its own, and a quiet watch gives no events, so it must be long.
const LIST_DEADLINE: Duration = Duration::from_secs(90);

pub(super) trait Watched:
    Resource<DynamicType: Clone + Send + Sync>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    fn api(client: Client, namespace: Option<&str>, kind: &Self::DynamicType) -> Api<Self>;
}

fn typed_api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(
    client: Client,
    namespace: Option<&str>,
) -> Api<K> {
    match namespace {
        Some(namespace) => Api::namespaced(client, namespace),
        None => Api::all(client),
    }
}

impl Watched for Stored {
    fn api(client: Client, namespace: Option<&str>, (): &()) -> Api<Self> {
        typed_api(client, namespace)
    }
}

impl Watched for dragonfly_api::DragonflyUser {
    fn api(client: Client, namespace: Option<&str>, (): &()) -> Api<Self> {
        typed_api(client, namespace)
    }
}

impl Watched for k8s_openapi::api::core::v1::Pod {
    fn api(client: Client, namespace: Option<&str>, (): &()) -> Api<Self> {
        typed_api(client, namespace)
    }
}

impl Watched for DynamicObject {
    fn api(client: Client, namespace: Option<&str>, kind: &ApiResource) -> Api<Self> {
        match namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, kind),
            None => Api::all_with(client, kind),
        }
    }
}

struct Shelves<K> {
    by_instance: HashMap<Key, BTreeMap<String, Arc<K>>>,
    /// From namespace and name, because an edit can move an object to another instance.
    instance_of: HashMap<(String, String), Key>,
}

pub(super) struct Cache<K> {
    shelves: Arc<Mutex<Shelves<K>>>,
    instance_name: fn(&K) -> Option<String>,
}

impl<K: Watched> Cache<K> {
    fn lock(&self) -> MutexGuard<'_, Shelves<K>> {
        self.shelves.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        self.lock().by_instance.keys().cloned().collect()
    }

    pub(super) fn of(&self, key: &Key) -> Vec<Arc<K>> {
        self.lock()
            .by_instance
            .get(key)
            .map(|shelf| shelf.values().cloned().collect())
            .unwrap_or_default()
    }

    pub(super) fn get(&self, key: &Key, name: &str) -> Option<Arc<K>> {
        self.lock().by_instance.get(key)?.get(name).cloned()
    }

    /// Takes in the reply to our own write, so that the next pass need not wait for the watch.
    /// It only ever replaces: a deletion may have overtaken the reply.
    pub(super) fn written(&self, key: &Key, mut object: K) {
        object.meta_mut().managed_fields = None;
        let mut shelves = self.lock();
        let held =
            shelves.by_instance.get_mut(key).and_then(|shelf| shelf.get_mut(&object.name_any()));
        if let Some(held) = held.filter(|held| is_later(&object, held.as_ref())) {
            *held = Arc::new(object);
        }
    }

    fn key(&self, object: &K) -> Option<Key> {
        Some(Key { namespace: object.namespace()?, name: (self.instance_name)(object)? })
    }
}

fn is_later<K: Resource>(object: &K, than: &K) -> bool {
    let version = |object: &K| object.meta().resource_version.as_ref()?.parse::<u128>().ok();
    object.meta().uid == than.meta().uid
        && version(object).zip(version(than)).is_some_and(|(new, old)| new > old)
}

impl<K: Watched> Shelves<K> {
    fn remove(&mut self, id: &(String, String)) -> Option<(Key, Arc<K>)> {
        let key = self.instance_of.remove(id)?;
        let shelf = self.by_instance.get_mut(&key)?;
        let object = shelf.remove(&id.1)?;
        if shelf.is_empty() {
            self.by_instance.remove(&key);
        }
        Some((key, object))
    }

    fn insert(&mut self, key: Key, object: Arc<K>) {
        self.instance_of.insert(id(object.as_ref()), key.clone());
        self.by_instance.entry(key).or_default().insert(object.name_any(), object);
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
            let config = watcher::Config::default().labels(labels).timeout(WATCH_SECONDS);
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
    listed: Option<Vec<K>>,
}

impl<K: Watched> Feed<K> {
    async fn run(mut self, api: Api<K>, config: watcher::Config, plural: String) {
        let mut retry = Retry::new(Duration::from_millis(200), Duration::from_secs(2));
        let start = || watcher::watcher(api.clone(), config.clone()).boxed();
        let mut events = start();
        loop {
            let deadline = if self.listed.is_some() { LIST_DEADLINE } else { Duration::MAX };
            match timeout(deadline, events.next()).await {
                Ok(Some(Ok(Event::Init))) => self.listed = Some(Vec::new()),
                Ok(Some(Ok(event))) => {
                    retry.reset();
                    self.take(event.modify(|object| object.meta_mut().managed_fields = None));
                }
                Ok(Some(Err(error))) => {
                    warn!(%error, "cannot watch {plural}; trying on");
                    // A CRD that is not installed must not keep the other kinds from being served.
                    if matches!(&error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404)
                    {
                        self.take(Event::InitDone);
                    }
                    sleep(retry.next_delay()).await;
                }
                Ok(None) | Err(_) => events = start(),
            }
        }
    }

    fn take(&mut self, event: Event<K>) {
        let mut shelves = self.cache.lock();
        let mut touched = Vec::new();
        match event {
            Event::Init => {}
            Event::InitApply(object) => self.listed.get_or_insert_default().push(object),
            Event::InitDone => {
                let in_scope = |id: &&(String, String)| {
                    self.namespace.as_ref().is_none_or(|namespace| *namespace == id.0)
                };
                let known: Vec<_> = shelves.instance_of.keys().filter(in_scope).cloned().collect();
                touched.extend(known.iter().filter_map(|id| Some(shelves.remove(id)?.0)));
                for object in self.listed.take().unwrap_or_default() {
                    let Some(key) = self.cache.key(&object) else { continue };
                    shelves.insert(key.clone(), Arc::new(object));
                    touched.push(key);
                }
                if let Some(unfilled) = self.unfilled.take() {
                    unfilled.send_modify(|count| *count -= 1);
                }
            }
            Event::Apply(object) => {
                let (former, held) = shelves.remove(&id(&object)).unzip();
                let latest = held
                    .filter(|held| is_later(held.as_ref(), &object))
                    .unwrap_or_else(|| Arc::new(object));
                let key = self.cache.key(&latest);
                touched.extend(former.filter(|former| Some(former) != key.as_ref()));
                if let Some(key) = key {
                    shelves.insert(key.clone(), latest);
                    touched.push(key);
                }
            }
            Event::Delete(object) => {
                touched.extend(shelves.remove(&id(&object)).map(|(key, _)| key))
            }
        }
        for key in touched {
            // The receiver goes only when the process does.
            self.changed.send(key).ok();
        }
    }
}
