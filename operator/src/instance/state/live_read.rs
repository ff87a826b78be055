//! Reads an instance past the caches, which may lack the master's pod, or give an address that has
//! been reused.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use dragonfly_api::keys;
use dragonfly_server::{Endpoint, Keyring};
use futures::FutureExt;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, ListParams};
use kube::core::{Selector, SelectorExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::pods::{id, ip, protection};
use super::{Context, KubeState, Labelled, Stored};
use crate::k8s::request::{self, Lane};
use crate::k8s::{Key, is_name};

/// With more pods than this, one list is cheaper than asking for each.
const MOST_NAMED: usize = 8;

/// A list costs the API server a look at the whole namespace, so the objects are asked for by name.
/// One that the caches know nothing of matters only if the spec or the record has changed as well.
pub async fn read(
    context: &Context,
    key: &Key,
    cached: &KubeState,
    lane: &Lane,
) -> Result<KubeState, request::Error> {
    let instances = context.api::<Stored>(key);
    let (pods, services) = (context.api(key), context.api(key));
    let label = |key: &str, value: &str| (key.to_owned(), value.to_owned());
    let of_pods =
        Selector::from_iter([label(keys::NAME, "dragonfly"), label(keys::APP, &key.name)]);
    let of_services = Selector::from_iter([label(keys::INSTANCE, &key.name)]);
    let read = async |names: Option<&(BTreeSet<String>, BTreeSet<String>)>| {
        let pods = objects(&pods, &of_pods, names.map(|(pods, _)| pods));
        let services = objects(&services, &of_services, names.map(|(_, services)| services));
        let all = async { tokio::try_join!(instances.get(&key.name), pods, services) };
        let (resource, pods, services) = lane.read(all).await?;
        let pods = pods.into_iter().map(Arc::new).collect();
        let all = Labelled { pods, services, ..context.labelled(key) };
        Ok::<_, request::Error>(KubeState::new(Arc::new(resource), all))
    };
    if let Some(names) = names(cached) {
        let named = read(Some(&names)).await?;
        let (now, before) = (&named.resource, &cached.resource);
        if now.metadata.generation == before.metadata.generation
            && now.status.record == before.status.record
        {
            return Ok(named);
        }
    }
    read(None).await
}

/// Those of the pods and of the Services, if the caches show an instance that is complete.
fn names(cached: &KubeState) -> Option<(BTreeSet<String>, BTreeSet<String>)> {
    let (name, spec) = (cached.resource.name_any(), cached.resource.spec.as_ref().ok()?);
    let record = cached.resource.status.record.iter();
    let recorded = record.flat_map(|record| record.master.iter().chain(&record.successor));
    let size = cached.size()?.max(spec.replicas.into());
    let ordinals = (0..size).take(MOST_NAMED + 1).map(|ordinal| format!("{name}-{ordinal}"));
    let known = cached
        .pods
        .iter()
        .map(|(_, pod)| pod)
        .chain(&cached.foreign_pods)
        .map(|pod| pod.name_any());
    let pods: BTreeSet<_> =
        ordinals.chain(known).chain(recorded.map(|pod| pod.name.clone())).collect();
    let services: BTreeSet<_> = cached.services.iter().map(|service| service.name_any()).collect();
    let is_complete = !cached.incomplete && services.contains(spec.service_name(&name));
    // The record's names become part of a URL.
    (is_complete && pods.len() <= MOST_NAMED && pods.iter().all(|pod| is_name(pod)))
        .then_some((pods, services))
}

async fn objects<K: ResourceExt + Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    labels: &Selector,
    names: Option<&BTreeSet<String>>,
) -> kube::Result<Vec<K>> {
    let found = match names {
        Some(names) => try_join_all(names.iter().map(|name| api.get_opt(name)))
            .await?
            .into_iter()
            .flatten()
            .collect(),
        None => api.list(&ListParams::default().labels_from(labels)).await?.items,
    };
    Ok(found.into_iter().filter(|object| labels.matches(object.labels())).collect())
}

/// A cache may lag, and passwords must not go to whoever has the pod's address by now.
pub fn endpoint(
    api: Api<Pod>,
    pod: &Pod,
    keyring: watch::Receiver<Keyring>,
    lane: &'static Lane,
) -> Option<Endpoint> {
    let (own, address) = (id(pod), ip(pod)?);
    let check = move || {
        let (api, own) = (api.clone(), own.clone());
        async move {
            let live = lane.read(api.get(&own.name)).await;
            live.is_ok_and(|live| id(&live) == own && ip(&live) == Some(address))
        }
        .boxed()
    };
    Some(Endpoint::new(address, protection(pod), keyring).checked_by(check))
}
