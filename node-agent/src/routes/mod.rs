//! Which connections lead through an instance's Service to a pod that is no longer in it.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::mem::take;
use std::net::{IpAddr, SocketAddr};

use dragonfly_api::keys;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::runtime::watcher::Event;
use kube::{Resource, ResourceExt};

const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// What a client dials to reach a Service.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Front {
    Address(SocketAddr),
    NodePort(u16),
}

/// For each front, its Service's `namespace/name` and pods.
#[derive(Default)]
pub struct Routes(HashMap<Front, (String, BTreeSet<IpAddr>)>);

impl Routes {
    /// The instance's Service that was dialled, if `pod` is not in it.
    pub fn left_by(&self, dialled: SocketAddr, pod: IpAddr) -> Option<&str> {
        let by_node_port = || self.0.get(&Front::NodePort(dialled.port()));
        let (service, pods) = self.0.get(&Front::Address(dialled)).or_else(by_node_port)?;
        (dialled.ip() != pod && !pods.contains(&pod)).then_some(service)
    }
}

/// What the watches of one namespace, or of the whole cluster, have said.
#[derive(Default)]
pub struct Cache {
    services: Listing<Vec<Front>>,
    slices: Listing<Slice>,
}

#[derive(Default)]
struct Slice {
    service: String,
    pods: BTreeSet<IpAddr>,
}

impl Cache {
    /// Says whether a sweep is due.
    pub fn take_service(&mut self, event: Event<Service>) -> bool {
        self.services.take(event, fronts, |_, _| false)
    }

    /// Says whether a sweep is due.
    pub fn take_slice(&mut self, event: Event<EndpointSlice>) -> bool {
        self.slices.take(event, slice, |old, new| !old.pods.is_subset(&new.pods))
    }

    /// Leaves out a Service with no slice: even an empty one has one, so its pods are unknown.
    pub fn add_to(&self, routes: &mut Routes) {
        let mut members = HashMap::<_, BTreeSet<_>>::new();
        for slice in self.slices.current.values() {
            members.entry(&slice.service).or_default().extend(&slice.pods);
        }
        for (service, pods) in members {
            for front in self.services.current.get(service).into_iter().flatten() {
                routes.0.insert(*front, (service.clone(), pods.clone()));
            }
        }
    }
}

/// None for a Service that the operator did not make. A copy has the labels, but another name.
fn fronts(service: &Service) -> Vec<Front> {
    let is_own = service.annotations().get(keys::MADE_AS) == service.metadata.name.as_ref();
    let Some(spec) = service.spec.as_ref().filter(|_| is_own) else {
        return Vec::new();
    };
    let balancer = service.status.as_ref().and_then(|status| status.load_balancer.as_ref());
    let ingress = balancer.into_iter().flat_map(|balancer| balancer.ingress.iter().flatten());
    let addresses = (spec.cluster_ips.iter().chain(&spec.external_ips).flatten())
        .chain(ingress.filter_map(|ingress| ingress.ip.as_ref()))
        .filter_map(|address| address.parse().ok());
    let ports = spec.ports.iter().flatten();
    let numbers = ports.clone().filter_map(|port| u16::try_from(port.port).ok());
    let node_ports = ports.filter_map(|port| u16::try_from(port.node_port?).ok());
    addresses
        .flat_map(|ip| numbers.clone().map(move |port| Front::Address(SocketAddr::new(ip, port))))
        .chain(node_ports.map(Front::NodePort))
        .collect()
}

/// Conditions do not count: a pod that is not ready, or is terminating, has not left.
fn slice(slice: &EndpointSlice) -> Slice {
    let addresses = slice.endpoints.iter().flat_map(|endpoint| &endpoint.addresses);
    Slice {
        service: key(slice, slice.labels().get(SERVICE_NAME).map_or("", String::as_str)),
        pods: addresses.filter_map(|address| address.parse().ok()).collect(),
    }
}

fn key(beside: &impl Resource, name: &str) -> String {
    format!("{}/{name}", beside.namespace().unwrap_or_default())
}

/// Summaries of the objects of one kind, by `namespace/name`.
#[derive(Default)]
struct Listing<T> {
    current: HashMap<String, T>,
    /// A list counts only once it is whole.
    incoming: HashMap<String, T>,
}

impl<T: Default> Listing<T> {
    /// True for a change that `matters`, and after a list, which may hide any change.
    fn take<K: Resource>(
        &mut self,
        event: Event<K>,
        summary: fn(&K) -> T,
        matters: fn(&T, &T) -> bool,
    ) -> bool {
        let name = |object: &K| key(object, &object.name_any());
        match event {
            Event::Init => self.incoming.clear(),
            Event::InitApply(object) => _ = self.incoming.insert(name(&object), summary(&object)),
            Event::InitDone => {
                self.current = take(&mut self.incoming);
                return true;
            }
            Event::Apply(object) => {
                let kept = self.current.entry(name(&object)).or_default();
                let old = std::mem::replace(kept, summary(&object));
                return matters(&old, kept);
            }
            Event::Delete(object) => {
                let old = self.current.remove(&name(&object));
                return old.is_some_and(|old| matters(&old, &T::default()));
            }
        }
        false
    }
}
