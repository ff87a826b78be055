//! Watched objects, filed by the instance that they belong to.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use k8s_openapi::NamespaceResourceScope;
use kube::api::{Api, ApiResource, DynamicObject};
use kube::runtime::watcher::Event;
use kube::{Client, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, watch};

use super::Key;
use super::watch::run;
pub use super::watch::{Lack, Watched};

/// A thousand instances' objects, all decoded, would take several times the memory of the rest.
#[derive(Clone)]
pub enum Kept<K> {
    Decoded(Arc<K>),
    Json(Arc<[u8]>),
}

impl<K: Watched> Kept<K> {
    /// A copy has none of the spare room that decoding leaves in each list.
    pub fn decoded(object: K) -> Self {
        Self::Decoded(Arc::new(object.clone()))
    }

    /// The text is a third of the size.
    pub fn json(object: K) -> Self
    where
        K: Serialize,
    {
        serde_json::to_vec(&object)
            .map_or_else(|_| Self::decoded(object), |json| Self::Json(json.into()))
    }

    fn recall(self) -> Option<Arc<K>> {
        match self {
            Self::Decoded(object) => Some(object),
            Self::Json(json) => serde_json::from_slice(&json).ok().map(Arc::new),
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
    fn new(mut object: K, keep: fn(K) -> Kept<K>) -> Self {
        object.meta_mut().managed_fields = None;
        let (name, uid, version) = (object.name_any(), object.uid(), object.resource_version());
        Self { name, uid, version, kept: keep(object) }
    }

    fn is_later(&self, than: &Self) -> bool {
        let number = |entry: &Self| entry.version.as_ref()?.parse::<u128>().ok();
        self.uid == than.uid && number(self).zip(number(than)).is_some_and(|(new, old)| new > old)
    }
}

struct Index<K> {
    /// Sorted by name.
    by_instance: HashMap<Key, Vec<Entry<K>>>,
    /// From namespace and name, because an edit can move an object to another instance.
    instance_of: HashMap<(String, String), Key>,
    /// By the namespace of each watch that is refused.
    lacks: HashMap<Option<String>, Lack>,
}

#[derive(Clone)]
pub struct Cache<K> {
    index: Arc<Mutex<Index<K>>>,
    instance_name: fn(&K) -> Option<String>,
    keep: fn(K) -> Kept<K>,
}

impl<K: Watched> Cache<K> {
    fn lock(&self) -> MutexGuard<'_, Index<K>> {
        super::lock(&self.index)
    }

    fn read<T>(&self, key: &Key, read: impl Fn(&Entry<K>) -> Option<T>) -> Vec<T> {
        self.lock().by_instance.get(key).into_iter().flatten().filter_map(read).collect()
    }

    /// If there is one, an empty cache says nothing about the instance's objects.
    pub fn lack(&self, key: &Key) -> Option<Lack> {
        let covers =
            |scope: &Option<String>| scope.as_ref().is_none_or(|own| *own == key.namespace);
        self.lock().lacks.iter().find(|(scope, _)| covers(scope)).map(|(_, lack)| *lack)
    }

    pub fn keys(&self) -> Vec<Key> {
        self.lock().by_instance.keys().cloned().collect()
    }

    /// How many instances have an object here.
    pub fn count(&self) -> usize {
        self.lock().by_instance.len()
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.keys().iter().flat_map(|key| self.of(key)).collect()
    }

    pub fn of(&self, key: &Key) -> Vec<Arc<K>> {
        let entries = self.read(key, |entry| Some(entry.kept.clone()));
        entries.into_iter().filter_map(Kept::recall).collect()
    }

    pub fn get(&self, key: &Key, name: &str) -> Option<Arc<K>> {
        self.read(key, |entry| (entry.name == name).then(|| entry.kept.clone())).pop()?.recall()
    }

    pub fn versions(&self, key: &Key) -> Vec<Option<String>> {
        self.read(key, |entry| Some(entry.version.clone()))
    }

    /// Takes in the reply to our own write, so that the next pass need not wait for the watch.
    /// It only ever replaces: a deletion may have overtaken the reply.
    pub fn written(&self, key: &Key, object: K) {
        let entry = Entry::new(object, self.keep);
        let mut index = self.lock();
        let mut entries = index.by_instance.get_mut(key).into_iter().flatten();
        if let Some(held) = entries.find(|held| entry.is_later(held)) {
            *held = entry;
        }
    }

    fn file(&self, object: K) -> Option<(Key, Entry<K>)> {
        let key = Key { namespace: object.namespace()?, name: (self.instance_name)(&object)? };
        Some((key, Entry::new(object, self.keep)))
    }
}

impl Cache<DynamicObject> {
    pub fn typed<T: DeserializeOwned>(&self, key: &Key) -> Vec<T> {
        let decode = |kept| match kept {
            Kept::Json(json) => serde_json::from_slice(&json).ok(),
            Kept::Decoded(_) => None,
        };
        self.read(key, |entry| Some(entry.kept.clone())).into_iter().filter_map(decode).collect()
    }
}

impl<K> Index<K> {
    fn new() -> Self {
        Self { by_instance: HashMap::new(), instance_of: HashMap::new(), lacks: HashMap::new() }
    }

    fn remove(&mut self, id: &(String, String)) -> Option<(Key, Entry<K>)> {
        let key = self.instance_of.remove(id)?;
        let entries = self.by_instance.get_mut(&key)?;
        let entry = entries.remove(entries.iter().position(|entry| entry.name == id.1)?);
        if entries.is_empty() {
            self.by_instance.remove(&key);
        }
        Some((key, entry))
    }

    fn insert(&mut self, (key, entry): (Key, Entry<K>)) -> Key {
        self.instance_of.insert((key.namespace.clone(), entry.name.clone()), key.clone());
        let entries = self.by_instance.entry(key.clone()).or_default();
        entries.reserve_exact(1);
        entries.insert(entries.partition_point(|held| held.name < entry.name), entry);
        key
    }
}

fn id(object: &impl ResourceExt) -> (String, String) {
    (object.namespace().unwrap_or_default(), object.name_any())
}

/// Starts watches, each in its own task and with its own back-off.
pub struct Watches {
    client: Client,
    namespaces: Vec<Option<String>>,
    changed: mpsc::UnboundedSender<Key>,
    unfilled: watch::Sender<usize>,
}

impl Watches {
    pub fn new(client: Client, namespaces: &[String], changed: mpsc::UnboundedSender<Key>) -> Self {
        let namespaces = if namespaces.is_empty() {
            vec![None]
        } else {
            namespaces.iter().cloned().map(Some).collect()
        };
        Self { client, namespaces, changed, unfilled: watch::Sender::new(0) }
    }

    pub fn unfilled(&self) -> watch::Receiver<usize> {
        self.unfilled.subscribe()
    }

    /// `instance_name` says where an object is filed, if at all, and `keep` in which form.
    pub fn add<K: Watched<DynamicType = (), Scope = NamespaceResourceScope>>(
        &self,
        labels: &str,
        instance_name: fn(&K) -> Option<String>,
        keep: fn(K) -> Kept<K>,
    ) -> Cache<K> {
        let cache = Cache { index: Arc::new(Index::new().into()), instance_name, keep };
        self.start(cache, &(), labels, |namespace| Api::namespaced(self.client.clone(), namespace))
    }

    /// For objects that are written back whole, which must keep the fields of newer clusters.
    pub fn add_untyped(
        &self,
        kind: &ApiResource,
        labels: &str,
        instance_name: fn(&DynamicObject) -> Option<String>,
    ) -> Cache<DynamicObject> {
        let cache = Cache { index: Arc::new(Index::new().into()), instance_name, keep: Kept::json };
        let api = |namespace: &str| Api::namespaced_with(self.client.clone(), namespace, kind);
        self.start(cache, kind, labels, api)
    }

    fn start<K: Watched>(
        &self,
        cache: Cache<K>,
        kind: &K::DynamicType,
        labels: &str,
        api: impl Fn(&str) -> Api<K>,
    ) -> Cache<K> {
        for namespace in &self.namespaces {
            self.unfilled.send_modify(|count| *count += 1);
            let mut feed = Feed {
                cache: cache.clone(),
                namespace: namespace.clone(),
                changed: self.changed.clone(),
                unfilled: Some(self.unfilled.clone()),
                listed: Vec::new(),
            };
            let all = || Api::all_with(self.client.clone(), kind);
            let (api, plural) = (namespace.as_deref().map_or_else(all, &api), K::plural(kind));
            tokio::spawn(run(api, labels.into(), plural.into(), move |news| match news {
                Ok(event) => feed.take(event),
                Err(lack) => feed.go_without(lack),
            }));
        }
        cache
    }
}

struct Feed<K> {
    cache: Cache<K>,
    namespace: Option<String>,
    changed: mpsc::UnboundedSender<Key>,
    unfilled: Option<watch::Sender<usize>>,
    /// The objects of a list that is under way.
    listed: Vec<(Key, Entry<K>)>,
}

impl<K: Watched> Feed<K> {
    /// One kind or one namespace must not keep the others from being served.
    fn go_without(&mut self, lack: Lack) {
        if self.cache.lock().lacks.get(&self.namespace) == Some(&lack) {
            return;
        }
        if lack == Lack::Definition {
            self.take(Event::InitDone);
        }
        self.cache.lock().lacks.insert(self.namespace.clone(), lack);
        self.count_as_filled();
    }

    fn count_as_filled(&mut self) {
        if let Some(unfilled) = self.unfilled.take() {
            unfilled.send_modify(|count| *count -= 1);
        }
    }

    fn take(&mut self, event: Event<K>) {
        let is_listed = matches!(event, Event::InitDone);
        let mut index = self.cache.lock();
        let mut touched = Vec::new();
        match event {
            Event::Init => self.listed.clear(),
            Event::InitApply(object) => self.listed.extend(self.cache.file(object)),
            Event::InitDone => {
                let in_scope = |id: &&(String, String)| {
                    self.namespace.as_ref().is_none_or(|namespace| *namespace == id.0)
                };
                let known: Vec<_> = index.instance_of.keys().filter(in_scope).cloned().collect();
                touched.extend(known.iter().filter_map(|id| Some(index.remove(id)?.0)));
                let listed = std::mem::take(&mut self.listed);
                index.lacks.remove(&self.namespace);
                touched.extend(listed.into_iter().map(|filed| index.insert(filed)));
            }
            Event::Apply(object) => {
                let latest = match (index.remove(&id(&object)), self.cache.file(object)) {
                    (Some(held), Some(sent)) if held.1.is_later(&sent.1) => Some(held),
                    (held, sent) => {
                        touched.extend(held.map(|(former, _)| former));
                        sent
                    }
                };
                touched.extend(latest.map(|filed| index.insert(filed)));
            }
            Event::Delete(object) => touched.extend(index.remove(&id(&object)).map(|(key, _)| key)),
        }
        touched.dedup();
        for key in touched {
            // The receiver goes only when the process does.
            self.changed.send(key).ok();
        }
        drop(index);
        if is_listed {
            self.count_as_filled();
        }
    }
}
