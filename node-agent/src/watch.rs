//! Keeps up with the instances' Services and their EndpointSlices.

use std::fmt::Debug;
use std::sync::mpsc::SyncSender;
use std::sync::{Mutex, MutexGuard, PoisonError};

use dragonfly_api::keys;
use futures::StreamExt;
use futures::future::{join, join_all};
use k8s_openapi::NamespaceResourceScope;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tracing::warn;

use crate::routes::{Cache, Routes};

/// A watch that died silently is noticed this many seconds later, plus five.
const WATCH_SECONDS: u32 = 60;

pub struct Watches(Vec<Scope>);

struct Scope {
    /// `None` is the whole cluster.
    namespace: Option<String>,
    cache: Mutex<Cache>,
}

impl Watches {
    pub fn new(namespaces: &[&str]) -> Self {
        let scope = |name: Option<&str>| Scope {
            namespace: name.map(String::from),
            cache: Mutex::default(),
        };
        Self(match namespaces {
            [] => vec![scope(None)],
            names => names.iter().map(|name| scope(Some(name))).collect(),
        })
    }

    pub fn routes(&self) -> Routes {
        let mut routes = Routes::default();
        self.0.iter().for_each(|scope| scope.cache().add_to(&mut routes));
        routes
    }

    /// Sends on `wake` whenever a pod may have left a Service.
    pub async fn run(&self, client: Client, wake: SyncSender<()>) {
        let watches = self.0.iter().map(|scope| {
            join(
                scope.watch(&client, &wake, Cache::take_service),
                scope.watch(&client, &wake, Cache::take_slice),
            )
        });
        join_all(watches).await;
    }
}

impl Scope {
    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn watch<K>(
        &self,
        client: &Client,
        wake: &SyncSender<()>,
        take: fn(&mut Cache, Event<K>) -> bool,
    ) where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        K: Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let api = match &self.namespace {
            Some(name) => Api::namespaced(client.clone(), name),
            None => Api::all(client.clone()),
        };
        // A slice has its Service's labels.
        let labels = format!("{},{}!=headless", keys::INSTANCE, keys::SERVICE);
        let config = Config::default().labels(&labels).timeout(WATCH_SECONDS).page_size(100);
        let mut events = watcher(api, config).default_backoff().boxed();
        while let Some(event) = events.next().await {
            match event.map(|event| take(&mut self.cache(), event)) {
                // If the channel is full, a sweep is due already.
                Ok(true) => _ = wake.try_send(()),
                Ok(false) => {}
                Err(error) => warn!(%error, "cannot watch {}; trying on", K::plural(&())),
            }
        }
    }
}
