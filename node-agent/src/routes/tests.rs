use serde_json::{Value, from_value, json};

use super::*;

const MAIN: &str = "10.96.0.1:6379";
const READ: &str = "10.96.0.2:6379";
const OLD: &str = "10.1.0.1";
const NEW: &str = "10.1.0.2";

fn service_with(name: &str, made_as: &str, spec: Value, status: Value) -> Service {
    let metadata = json!({"namespace": "a", "name": name, "annotations": {keys::MADE_AS: made_as}});
    from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
}

fn service(name: &str, made_as: &str, ip: &str) -> Service {
    service_with(name, made_as, json!({"clusterIPs": [ip], "ports": [{"port": 6379}]}), json!({}))
}

/// Its Service is named by what comes before the dash. No pod in it is ready.
fn slice(name: &str, pods: &[&str]) -> EndpointSlice {
    let labels = json!({SERVICE_NAME: name.split('-').next()});
    let conditions = json!({"ready": false, "serving": false, "terminating": true});
    let endpoint = |pod| json!({"addresses": [pod], "conditions": conditions});
    // As the API server sends an empty one.
    let endpoints = (!pods.is_empty()).then(|| pods.iter().map(endpoint).collect::<Vec<_>>());
    let metadata = json!({"namespace": "a", "name": name, "labels": labels});
    from_value(json!({"metadata": metadata, "addressType": "IPv4", "endpoints": endpoints}))
        .unwrap()
}

/// Both Services lead to `OLD`.
fn cache() -> Cache {
    let mut cache = Cache::default();
    for (name, ip) in [("main", "10.96.0.1"), ("read", "10.96.0.2")] {
        cache.take_service(Event::Apply(service(name, name, ip)));
        assert!(!cache.take_slice(Event::Apply(slice(&format!("{name}-1"), &[OLD]))));
    }
    cache
}

fn has_left(cache: &Cache, dialled: &str, pod: &str) -> bool {
    let mut routes = Routes::default();
    cache.add_to(&mut routes);
    routes.left_by(dialled.parse().unwrap(), pod.parse().unwrap()).is_some()
}

#[test]
fn only_the_way_through_the_service_that_the_pod_left_counts() {
    let mut cache = cache();
    assert!(cache.take_slice(Event::Apply(slice("main-1", &[NEW]))));
    assert!(has_left(&cache, MAIN, OLD));
    assert!(!has_left(&cache, MAIN, NEW));
    for other in [READ, "10.96.0.9:6379", "10.96.0.1:80", "10.1.0.1:6379"] {
        assert!(!has_left(&cache, other, OLD), "{other}");
    }
}

#[test]
fn a_pod_has_left_once_it_is_in_no_slice_and_until_it_is_back() {
    let mut cache = cache();
    cache.take_slice(Event::Apply(slice("main-2", &[OLD])));
    cache.take_slice(Event::Apply(slice("main-1", &[])));
    assert!(!has_left(&cache, MAIN, OLD));
    assert!(cache.take_slice(Event::Delete(slice("main-2", &[OLD]))));
    assert!(has_left(&cache, MAIN, OLD));
    assert!(!cache.take_slice(Event::Apply(slice("main-1", &[OLD]))));
    assert!(!has_left(&cache, MAIN, OLD));
}

#[test]
fn nobody_leaves_a_deleted_service_whichever_watch_tells_first() {
    let mut cache = cache();
    cache.take_slice(Event::Delete(slice("main-1", &[OLD])));
    cache.take_service(Event::Delete(service("read", "read", "10.96.0.2")));
    cache.take_slice(Event::Apply(slice("read-1", &[])));
    assert!(!has_left(&cache, MAIN, OLD) && !has_left(&cache, READ, OLD));
}

#[test]
fn a_list_counts_only_once_it_is_whole() {
    let mut cache = cache();
    // The first list breaks off.
    for first in [slice("read-2", &[OLD]), slice("main-2", &[NEW])] {
        assert!(!cache.take_slice(Event::Init));
        assert!(!cache.take_slice(Event::InitApply(first)));
        assert!(!has_left(&cache, MAIN, OLD));
    }
    cache.take_slice(Event::InitApply(slice("main-1", &[OLD])));
    cache.take_slice(Event::InitApply(slice("read-1", &[NEW])));
    assert!(cache.take_slice(Event::InitDone));
    assert!(!has_left(&cache, MAIN, OLD) && has_left(&cache, READ, OLD));
}

#[test]
fn a_copy_of_a_service_is_not_the_instances() {
    let mut cache = cache();
    cache.take_service(Event::Apply(service("copy", "main", "10.96.0.3")));
    cache.take_slice(Event::Apply(slice("copy-1", &[NEW])));
    assert!(!has_left(&cache, "10.96.0.3:6379", OLD));
}

#[test]
fn a_slice_belongs_to_the_service_of_its_own_namespace() {
    let (mut cache, mut foreign) = (cache(), slice("main-1", &[NEW]));
    foreign.metadata.namespace = Some("b".into());
    assert!(!cache.take_slice(Event::Apply(foreign)));
    assert!(!has_left(&cache, MAIN, OLD));
}

#[test]
fn every_address_and_port_of_a_service_counts() {
    let mut cache = cache();
    let ports = json!([{"port": 6379, "nodePort": 30000}, {"port": 11211}]);
    let spec = json!({"clusterIPs": ["10.96.0.1", "fd00::1"], "externalIPs": ["192.0.2.1"], "ports": ports});
    let status = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.2"}, {"hostname": "lb"}]}});
    cache.take_service(Event::Apply(service_with("main", "main", spec, status)));
    cache.take_slice(Event::Apply(slice("main-1", &[NEW])));
    cache.take_slice(Event::Apply(slice("main-6", &["fd01::2"])));
    for dialled in ["10.96.0.1:11211", "192.0.2.1:6379", "192.0.2.2:6379", "192.0.2.3:30000"] {
        assert!(has_left(&cache, dialled, OLD) && !has_left(&cache, dialled, NEW), "{dialled}");
    }
    assert!(has_left(&cache, "[fd00::1]:6379", "fd01::1"));
    assert!(!has_left(&cache, "[fd00::1]:6379", "fd01::2"));
    assert!(!has_left(&cache, "10.1.0.1:30000", OLD));
}
