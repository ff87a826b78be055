//! Checks that run all the time, and return only when they fail.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use dragonfly_suite::instance::Instance;
use dragonfly_suite::server::Connection;
use futures::StreamExt;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::time::{sleep, timeout};

/// By a watch, so that no moment is missed.
pub async fn one_endpoint(cache: &Instance) -> Result<()> {
    let api =
        Api::<EndpointSlice>::namespaced(cache.namespace.client.clone(), &cache.namespace.name);
    let config = watcher::Config::default().labels("kubernetes.io/service-name=cache");
    let mut slices = watcher(api, config).default_backoff().applied_objects().boxed();
    while let Some(slice) = slices.next().await {
        let endpoints = slice.into_iter().flat_map(|slice| slice.endpoints);
        let addresses: Vec<_> = endpoints.map(|endpoint| endpoint.addresses).collect();
        ensure!(addresses.len() <= 1, "the Service has the endpoints {addresses:?}");
    }
    bail!("the watch ended")
}

/// Whoever answers at the Service must have `proof`, the last key that every pod was seen to have.
pub async fn never_emptier(cache: &Instance, proof: &AtomicU64) -> Result<()> {
    let service = cache.cluster_ip().await?;
    loop {
        let key = [proof.load(Ordering::Relaxed)];
        let look = async { Connection::open(&service, 6379).await?.absent(&key).await };
        if let Ok(Ok(absent)) = timeout(Duration::from_millis(200), look).await {
            ensure!(absent.is_empty(), "the Service led to a pod without key:{}", key[0]);
        }
        sleep(Duration::from_millis(50)).await;
    }
}
