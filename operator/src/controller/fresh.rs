//! Reads an instance past the caches, which may lack the master's pod, or give an address that has
//! been reused.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;

use dragonfly_api::keys;
use futures::future::try_join_all;
use kube::ResourceExt;
use kube::api::{Api, ListParams};
use kube::core::{Selector, SelectorExt};
use serde::de::DeserializeOwned;

use super::snapshot::Snapshot;
use super::{Context, Key, Stored};
use crate::objects::Kind;
use crate::request::{self, Lane, within};

/// With more pods than this, one list is cheaper than asking for each.
const MOST_NAMED: usize = 8;

/// A list costs the API server a look at the whole namespace, so the objects are asked for by name.
/// One that the caches know nothing of matters only if the spec or the record has changed as well.
pub(super) async fn read(
    context: &Context,
    key: &Key,
    cached: &Snapshot,
    lane: &Lane,
) -> Result<Snapshot, request::Error> {
    let instances = Api::<Stored>::namespaced(context.client.clone(), &key.namespace);
    let (pods, services) = (context.pod_api(key), context.api(Kind::Service, key));
    let label = |key: &str, value: &str| (key.to_owned(), value.to_owned());
    let of_pods =
        Selector::from_iter([label(keys::NAME, "dragonfly"), label(keys::APP, &key.name)]);
    let of_services = Selector::from_iter([label(keys::INSTANCE, &key.name)]);
    let read = async |names: Option<&(BTreeSet<String>, BTreeSet<String>)>| {
        let pods = objects(&pods, &of_pods, names.map(|(pods, _)| pods));
        let services = objects(&services, &of_services, names.map(|(_, services)| services));
        let all = async { tokio::try_join!(instances.get(&key.name), pods, services) };
        let (resource, pods, services) = within(lane, all).await?;
        Ok::<_, request::Error>(Snapshot::new(context, key, Arc::new(resource), pods, services))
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
fn names(cached: &Snapshot) -> Option<(BTreeSet<String>, BTreeSet<String>)> {
    let (name, spec) = (cached.resource.name_any(), cached.resource.spec.as_ref().ok()?);
    let record = cached.resource.status.record.iter();
    let recorded = record.flat_map(|record| record.master.iter().chain(&record.successor));
    let size = cached.size()?.max(spec.replicas.into());
    let ordinals = (0..size).take(MOST_NAMED + 1).map(|ordinal| format!("{name}-{ordinal}"));
    let known =
        cached.pods.iter().map(|(_, pod)| pod).chain(&cached.strangers).map(|pod| pod.name_any());
    let pods: BTreeSet<_> =
        ordinals.chain(known).chain(recorded.map(|pod| pod.name.clone())).collect();
    let services: BTreeSet<_> = cached.services.iter().map(|service| service.name_any()).collect();
    let is_complete = !cached.incomplete && services.contains(spec.service_name(&name));
    // The record's names become part of a URL.
    let is_plain = |pod: &String| {
        pod.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') && !pod.is_empty()
    };
    (is_complete && pods.len() <= MOST_NAMED && pods.iter().all(is_plain))
        .then_some((pods, services))
}

async fn objects<K: ResourceExt + Clone + Debug + DeserializeOwned>(
    api: &Api<K>,
    labels: &Selector,
    names: Option<&BTreeSet<String>>,
) -> kube::Result<Vec<Arc<K>>> {
    let found = match names {
        Some(names) => try_join_all(names.iter().map(|name| api.get_opt(name)))
            .await?
            .into_iter()
            .flatten()
            .collect(),
        None => api.list(&ListParams::default().labels_from(labels)).await?.items,
    };
    Ok(found.into_iter().filter(|object| labels.matches(object.labels())).map(Arc::new).collect())
}
