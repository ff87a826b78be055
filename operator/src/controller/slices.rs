//! Removes the EndpointSlices that a restore has brought back. They name the pods of the instance
//! that was backed up, and kube-proxy routes to those until Kubernetes notices, a second later.
//!
//! The Services' label keeps slices out of Velero's backups, but older backups have them.

use dragonfly_api::keys;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, Preconditions};
use serde_json::Value;
use tokio::sync::Notify;
use tracing::warn;

use super::cache::{Cache, Watches};
use super::events::Events;
use super::notice::Notice;
use super::{Context, Key};
use crate::request::{self, URGENT};

const KUBERNETES_OWN: &str =
    "endpointslice.kubernetes.io/managed-by=endpointslice-controller.k8s.io";

fn resource() -> ApiResource {
    ApiResource::erase::<EndpointSlice>(&())
}

/// Slices have their Service's labels: ours, or the Go operator's. Only the strays are kept.
pub(super) fn watch(watches: &Watches) -> [Cache<DynamicObject>; 2] {
    let earlier = format!("!{},app.kubernetes.io/managed-by=dragonfly-operator", keys::INSTANCE);
    [keys::INSTANCE, &earlier].map(|labels| {
        watches.add(resource(), &format!("{KUBERNETES_OWN},{labels}"), |slice: &DynamicObject| {
            let instance = slice.labels().get(keys::INSTANCE).or(slice.labels().get(keys::APP));
            instance.filter(|_| is_stray(slice)).cloned()
        })
    })
}

/// Kubernetes gives each slice that it makes an owner, and only pods of its own namespace.
fn is_stray(slice: &DynamicObject) -> bool {
    let endpoints = slice.data.get("endpoints").and_then(Value::as_array).into_iter().flatten();
    let mut places = endpoints.filter_map(|endpoint| endpoint.pointer("/targetRef/namespace"));
    slice.owner_references().is_empty()
        || places.any(|place| place.as_str() != slice.metadata.namespace.as_deref())
}

pub(super) async fn remove_strays(context: &Context, key: &Key, events: &Events, wake: &Notify) {
    loop {
        let is_paused = || {
            let instance = context.instances.get(key, &key.name);
            instance.is_some_and(|instance| instance.spec.as_ref().is_ok_and(|spec| spec.paused))
        };
        for slice in context.stray_slices.iter().flat_map(|cache| cache.of(key)) {
            if is_paused() || !context.leadership.is_held() {
                break;
            }
            let name = slice.name_any();
            match Box::pin(remove(context, key, &slice)).await {
                Ok(()) => events.publish(Notice::object(
                    "Removed",
                    format_args!("EndpointSlice"),
                    &name,
                    "it was restored, and leads to pods that are not this instance's",
                )),
                Err(error) if error.is_outdated() => {}
                Err(error) => warn!(%error, name, "cannot remove a restored EndpointSlice"),
            }
        }
        wake.notified().await;
    }
}

async fn remove(context: &Context, key: &Key, slice: &DynamicObject) -> Result<(), request::Error> {
    let api =
        Api::<DynamicObject>::namespaced_with(context.client.clone(), &key.namespace, &resource());
    let preconditions = Some(Preconditions { uid: slice.uid(), resource_version: None });
    let params = DeleteParams { preconditions, ..Default::default() };
    request::write(&URGENT, api.delete(&slice.name_any(), &params)).await.map(drop)
}
