//! Faults that are hard to stage on a cluster.

use serde_json::{Value, json};

use super::*;
use crate::reading::Reading;

/// Two pods of the Go operator's, where the Service leads to the first.
fn healthy(second_status: Value) -> Evidence {
    let pod = |name, role, status| {
        let metadata = json!({"name": name, "labels": {"app": "cache", "role": role}});
        serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap()
    };
    let pods = [
        pod(
            "cache-0",
            "master",
            json!({"containerStatuses": [{"name": "dragonfly", "state": {"running": {}}}]}),
        ),
        pod("cache-1", "replica", second_status),
    ];
    let resource =
        json!({"metadata": {"name": "cache", "namespace": "shop"}, "spec": {"replicas": 2}});
    let server = Reading { is_open: true, keys: 7, ..Reading::default() };
    Evidence {
        instance: Instance::new(serde_json::from_value(resource).unwrap(), &pods),
        readings: vec![
            Ok(Reading { is_master: true, ..server.clone() }),
            Ok(Reading { is_linked: true, ..server }),
        ],
        service: serde_json::from_value(json!({"spec": {"selector": {"role": "master"}}})).ok(),
        endpoints: vec!["cache-0".into()],
        has_stateful_set: true,
        warnings: Vec::new(),
        pvcs: Vec::new(),
        nodes: None,
        storage_classes: None,
        has_operator: Some(true),
    }
}

#[track_caller]
fn assert_finds(evidence: &Evidence, what: &str, cure: &str) {
    let faults = faults(evidence);
    let [only] = &faults[..] else { panic!("{faults:#?}") };
    assert!(
        format!("{} {:?}", only.what, only.evidence).contains(what) && only.cure.contains(cure),
        "{only:#?}"
    );
}

#[test]
fn a_pod_that_does_not_run_gets_the_cure_for_its_cause() {
    assert!(faults(&healthy(json!({}))).is_empty());
    let container = |reason, end| json!({"containerStatuses": [{"name": "dragonfly", "state": {"waiting": {"reason": reason}}, "lastState": {"terminated": end}}]});
    for (status, what, cure) in [
        (
            json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "3 Insufficient cpu"}]}),
            "Insufficient cpu",
            "spec.resources",
        ),
        (container("ImagePullBackOff", json!(null)), "cannot be pulled", "spec.image"),
        (
            container("CrashLoopBackOff", json!({"exitCode": 137, "reason": "OOMKilled"})),
            "out of memory",
            "limits.memory",
        ),
        (
            container("CrashLoopBackOff", json!({"exitCode": 1})),
            "Exit code 1",
            "logs cache-1 -c dragonfly --previous",
        ),
        (
            container(
                "CrashLoopBackOff",
                json!({"exitCode": 1, "message": "There are 8 threads, so 2GiB"}),
            ),
            "Exit code 1",
            "--proactor_threads",
        ),
    ] {
        assert_finds(&healthy(status), what, cure);
    }
}

#[test]
fn a_service_that_leads_astray_names_the_pod_with_the_data() {
    let mut evidence = healthy(json!({}));
    evidence.endpoints = vec!["cache-1".into()];
    assert_finds(&evidence, "refuses writes", "pod cache-0 role=master");
    evidence.endpoints.push("cache-0".into());
    assert_finds(&evidence, "several endpoints", "pod cache-0 role=master");

    let mut evidence = healthy(json!({}));
    evidence.readings[0].as_mut().unwrap().keys = 0;
    evidence.readings[1].as_mut().unwrap().is_linked = false;
    assert_finds(&evidence, "which is empty", "pod cache-1 role=master");
}

#[test]
fn a_refused_pod_gives_the_refusal() {
    let mut evidence = healthy(json!({}));
    evidence.instance.pods.pop();
    let event = json!({"involvedObject": {"name": "cache"}, "reason": "FailedCreate", "message": "exceeded quota"});
    evidence.warnings.push(serde_json::from_value(event).unwrap());
    assert_finds(&evidence, "exceeded quota", "quota");
}

#[test]
fn a_node_is_blamed_only_when_kubernetes_has_given_it_up() {
    let mut evidence = healthy(json!({}));
    evidence.instance.pods[1].spec.get_or_insert_default().node_name = Some("a".into());
    evidence.readings[1] = Err("its node does not answer".into());
    let node = |status| {
        let ready = json!({"type": "Ready", "status": status, "message": "kubelet is silent"});
        serde_json::from_value(
            json!([{"metadata": {"name": "a"}, "status": {"conditions": [ready]}}]),
        )
        .unwrap()
    };
    evidence.nodes = node("True");
    assert!(faults(&evidence).is_empty());
    evidence.nodes = node("Unknown");
    assert_finds(&evidence, "kubelet is silent", "off for good");
}
