//! The kinds that are watched, and the form in which each is kept. A thousand instances' objects,
//! whole and decoded, would take several times the memory of all the rest.

use std::fmt::Debug;
use std::sync::Arc;

use dragonfly_api::DragonflyUser;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{Api, ApiResource, DynamicObject};
use kube::{Client, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Stored, pods};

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

    fn keep(self) -> Kept<Self> {
        Kept::decoded(&self)
    }
}

#[derive(Clone)]
pub(super) enum Kept<K> {
    Decoded(Arc<K>),
    Json(Arc<[u8]>),
}

impl<K: Watched> Kept<K> {
    /// A copy has none of the spare room that decoding leaves in each list.
    fn decoded(object: &K) -> Self {
        Self::Decoded(Arc::new(object.clone()))
    }

    /// The text is a third of the size.
    fn json(object: &K) -> Self
    where
        K: Serialize,
    {
        serde_json::to_vec(object)
            .map_or_else(|_| Self::decoded(object), |json| Self::Json(json.into()))
    }

    pub(super) fn recall(self) -> Option<Arc<K>> {
        match self {
            Self::Decoded(object) => Some(object),
            Self::Json(json) => serde_json::from_slice(&json).ok().map(Arc::new),
        }
    }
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

impl Watched for DragonflyUser {
    fn api(client: Client, namespace: Option<&str>, (): &()) -> Api<Self> {
        typed_api(client, namespace)
    }
}

impl Watched for NetworkPolicy {
    fn api(client: Client, namespace: Option<&str>, (): &()) -> Api<Self> {
        typed_api(client, namespace)
    }

    /// Only which pods it selects is of interest.
    fn keep(mut self) -> Kept<Self> {
        self.metadata.annotations = None;
        self.spec.iter_mut().for_each(|spec| (spec.ingress, spec.egress) = (None, None));
        Kept::decoded(&self)
    }
}

impl Watched for Pod {
    fn api(client: Client, namespace: Option<&str>, (): &()) -> Api<Self> {
        typed_api(client, namespace)
    }

    /// Pods are only ever patched, so they need not be whole.
    fn keep(mut self) -> Kept<Self> {
        pods::drop_unread(&mut self);
        Kept::json(&self)
    }
}

impl Watched for DynamicObject {
    fn api(client: Client, namespace: Option<&str>, kind: &ApiResource) -> Api<Self> {
        match namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, kind),
            None => Api::all_with(client, kind),
        }
    }

    fn keep(self) -> Kept<Self> {
        Kept::json(&self)
    }
}
