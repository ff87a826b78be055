//! Removes the EndpointSlices that a restore has brought back. They name the pods of the instance
//! that was backed up, and kube-proxy routes to those until Kubernetes notices, a second later.
//!
//! The Services' label keeps slices out of Velero's backups, but older backups have them.

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};
use tokio::sync::Notify;
use tracing::warn;

use crate::instance::state::Context;
use crate::instance::status::events;
use crate::k8s::Key;
use crate::k8s::request::{self, FAILOVER};

pub async fn remove_restored(context: &Context, key: &Key, uid: &str, wake: &Notify) {
    loop {
        let is_paused = || {
            let instance = context.instances.get(key, &key.name);
            instance.is_some_and(|instance| instance.spec.as_ref().is_ok_and(|spec| spec.paused))
        };
        for slice in context.restored_slices.iter().flat_map(|cache| cache.of(key)) {
            if is_paused() || !context.leadership.is_held() {
                break;
            }
            let name = slice.name_any();
            match Box::pin(remove(context, key, &slice)).await {
                Ok(()) => context.publish(
                    key,
                    uid,
                    events::object(
                        "Removed",
                        "EndpointSlice",
                        &name,
                        "it was restored, and leads to pods that are not this instance's",
                    ),
                ),
                Err(error) if error.is_stale_view() => {}
                Err(error) => warn!(%error, name, "cannot remove a restored EndpointSlice"),
            }
        }
        wake.notified().await;
    }
}

async fn remove(context: &Context, key: &Key, slice: &EndpointSlice) -> Result<(), request::Error> {
    let api = context.api::<EndpointSlice>(key);
    let preconditions = Some(Preconditions { uid: slice.uid(), resource_version: None });
    let params = DeleteParams { preconditions, ..Default::default() };
    FAILOVER.write(api.delete(&slice.name_any(), &params)).await.map(drop)
}
