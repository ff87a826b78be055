//! Where the Service leads, and why not to the master.

use dragonfly_operator::instance::state::pods;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{Evidence, Fault, fault};

pub fn describe(evidence: &Evidence) -> String {
    let service = evidence.instance.service_name();
    match &evidence.endpoints[..] {
        _ if evidence.service.is_none() => format!("There is no Service {service}."),
        [] => format!("The Service {service} has no endpoints."),
        pods => format!("The Service {service} leads to {}.", pods.join(" and ")),
    }
}

pub fn faults(evidence: &Evidence) -> Option<Fault> {
    let spec = evidence.instance.spec();
    let what = match &evidence.endpoints[..] {
        _ if evidence.service.is_none() => "The Service is missing.".into(),
        [] if spec.is_some_and(|spec| spec.replicas == 0) => {
            let scale = format!("scale dragonfly {} --replicas=2", evidence.instance.name);
            return Some(fault("spec.replicas is 0, so nothing serves.", evidence.kubectl(scale)));
        }
        [] => why_none(evidence),
        [only] => why_wrong(evidence, only)?,
        _ => "The Service has several endpoints, so writes are split between them.".into(),
    };
    // This operator routes by itself, once whatever else is wrong is put right.
    let is_effect = !evidence.is_the_go_operators()
        || evidence.instance.pods.iter().all(|pod| !pods::is_running(pod));
    Some(Fault { is_effect, ..fault(what, cure(evidence)) })
}

fn why_none(evidence: &Evidence) -> String {
    let selector = evidence
        .service
        .as_ref()
        .and_then(|service| service.spec.as_ref()?.selector.clone())
        .unwrap_or_default();
    let own = &evidence.instance.pods;
    let unmatched = |pod: &Pod| {
        selector
            .iter()
            .filter(|(key, value)| pod.labels().get(*key) != Some(value))
            .collect::<Vec<_>>()
    };
    let nearest = own.iter().min_by_key(|pod| unmatched(pod).len());
    match nearest.map(|pod| (pod, unmatched(pod).pop())) {
        None => "The Service has no pod to lead to.".into(),
        Some((pod, None)) if pods::has_condition(pod, "Ready") => {
            format!("{} is selected and Ready, but Kubernetes has yet to list it.", pod.name_any())
        }
        Some((pod, None)) => format!("The Service selects {}, which is not Ready.", pod.name_any()),
        Some(_) if evidence.instance.labelled_master().is_none() => {
            "No pod has the label role=master, which the Service selects.".into()
        }
        Some((pod, Some((key, value)))) => {
            format!("The Service selects {key}={value}, which {} lacks.", pod.name_any())
        }
    }
}

fn why_wrong(evidence: &Evidence, endpoint: &str) -> Option<String> {
    let Some((_, reading)) = evidence.servers().find(|(pod, _)| pod.name_any() == endpoint) else {
        return Some(format!(
            "The Service leads to {endpoint}, which is not one of the instance's pods."
        ));
    };
    let (server, is_standby) =
        (reading.ok()?, evidence.instance.spec().is_some_and(|spec| spec.replica_of.is_some()));
    // A replica that is linked has this master's data, or is about to.
    let has_other_data =
        evidence.readings.iter().flatten().any(|other| other.keys > 0 && !other.is_linked);
    let flaw = if !server.is_open {
        "takes no clients"
    } else if !server.is_master && !is_standby {
        "is a replica and refuses writes"
    } else if server.keys == 0 && has_other_data {
        "is empty, while another pod has data"
    } else {
        return None;
    };
    Some(format!("The Service leads to {endpoint}, which {flaw}."))
}

fn cure(evidence: &Evidence) -> String {
    let answered =
        evidence.servers().filter_map(|(pod, reading)| Some((pod.name_any(), reading.ok()?)));
    let fullest = answered
        .filter(|(_, server)| !server.is_loading)
        .max_by_key(|(_, server)| (server.keys, server.is_master));
    match fullest {
        Some((pod, server)) if evidence.is_the_go_operators() => format!(
            "Move the namespace to this operator, which elects by data and restarts nothing. Or, by hand: {pod} has the most keys ({}); take the label role off the others, then {} && {}",
            server.keys,
            evidence.kubectl(format!("exec {pod} -- redis-cli -p 9999 REPLICAOF NO ONE")),
            evidence.kubectl(format!("label --overwrite pod {pod} role=master")),
        ),
        _ if evidence.is_attended() => "The operator routes the Service within seconds; if not, its log has the cause. Set no label by hand.".into(),
        _ => "Bring the operator back, and it routes the Service to the best copy. Set no label by hand.".into(),
    }
}
