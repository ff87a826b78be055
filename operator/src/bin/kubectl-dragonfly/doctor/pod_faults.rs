//! Why a pod is missing, does not run, or has no copy of the data.

use dragonfly_operator::instance::state::pods;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;

use super::evidence::is_forbidden;
use super::{Evidence, Fault, fault};
use crate::reading::Reading;

pub fn all(evidence: &Evidence) -> Vec<Fault> {
    let of_pod =
        |(pod, reading)| not_running(evidence, pod).or_else(|| not_synced(evidence, pod, reading));
    missing(evidence).into_iter().chain(evidence.servers().filter_map(of_pod)).collect()
}

fn missing(evidence: &Evidence) -> Option<Fault> {
    let (name, found) = (&evidence.instance.name, evidence.instance.pods.len());
    let wanted = usize::try_from(evidence.instance.spec()?.replicas)
        .ok()
        .filter(|wanted| found < *wanted)?;
    let what = format!("Only {found} of {wanted} pods exist");
    Some(match &evidence.refusal {
        _ if !evidence.has_stateful_set => fault(
            format!("{what}: there is no StatefulSet."),
            "The operator makes it once the other problems here are cured.",
        ),
        Some(refusal) => fault(
            format!("{what}: {refusal}"),
            "Correct the quota, policy or field that this names.",
        ),
        None => fault(
            format!("{what}."),
            format!("If that lasts: {}", evidence.kubectl(format!("describe statefulset {name}"))),
        ),
    })
}

fn not_running(evidence: &Evidence, pod: &Pod) -> Option<Fault> {
    let (name, status) = (pod.name_any(), pod.status.as_ref()?);
    let mut conditions = status.conditions.iter().flatten();
    if let Some(unplaced) = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False")
    {
        return Some(fault(
            format!(
                "{name} has no node: {}",
                unplaced.message.as_deref().unwrap_or("no reason is given")
            ),
            "Add or uncordon a node, provide its volume, or relax spec.resources, spec.nodeSelector, spec.affinity or spec.tolerations.",
        ));
    }
    let mut containers =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    containers.find_map(|container| waiting(evidence, pod, container))
}

fn waiting(evidence: &Evidence, pod: &Pod, container: &ContainerStatus) -> Option<Fault> {
    let (name, state) = (pod.name_any(), container.state.as_ref()?);
    let end = [&container.state, &container.last_state]
        .into_iter()
        .find_map(|it| it.as_ref()?.terminated.as_ref());
    let failed = end
        .filter(|end| state.running.is_none() && (end.exit_code != 0 || state.waiting.is_some()));
    let waiting = state.waiting.clone().unwrap_or_default();
    let (reason, message) =
        (waiting.reason.unwrap_or_default(), waiting.message.unwrap_or_default());
    Some(match (reason.as_str(), failed) {
        ("ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull", _) => {
            fault(
                format!("{name} cannot pull the image {}.", container.image),
                "Correct spec.image, or name the registry's credentials in spec.imagePullSecrets.",
            )
        }
        ("CreateContainerConfigError", _) => fault(
            format!("{name} cannot start: {message}"),
            "Create what this names, or correct the spec.",
        ),
        (_, Some(end)) if end.reason.as_deref() == Some("OOMKilled") => fault(
            format!("{name} ran out of memory."),
            "Raise spec.resources.limits.memory, or lower --maxmemory in spec.args.",
        ),
        (_, Some(end)) => {
            let known = pods::trouble(pod).filter(|trouble| *trouble != reason);
            let log = evidence.kubectl(format!("logs {name} -c {} --previous", container.name));
            fault(
                format!("{name} keeps ending, with exit code {}.", end.exit_code),
                known.unwrap_or(format!("Its log has the cause: {log}")),
            )
        }
        ("", None) => return None,
        (_, None) => fault(
            format!("{name} is starting ({reason})."),
            format!("If that lasts: {}", evidence.kubectl(format!("describe pod {name}"))),
        ),
    })
}

fn not_synced(evidence: &Evidence, pod: &Pod, reading: Result<&Reading, &String>) -> Option<Fault> {
    let (name, node) = (pod.name_any(), pods::node(pod).unwrap_or_default());
    Some(match reading {
        Err(why) if is_forbidden(why) => return None,
        Err(why) => fault(
            format!("{name} cannot be asked: {why}"),
            format!(
                "Look at kubectl get node {node}. If it is gone for good, delete the node, and the pod is replaced. If it is well: {}",
                evidence.kubectl(format!("logs {name}"))
            ),
        ),
        Ok(server) if server.is_loading => {
            fault(format!("{name} is loading its data."), "Wait until it has.")
        }
        Ok(server) if !server.is_master && !server.is_linked => fault(
            format!("{name} is a replica with no link to a master."),
            "A running operator points it at the master. If it has, let the pods reach one another on port 9999.",
        ),
        Ok(server) if !server.is_open && !evidence.is_attended() => fault(
            format!(
                "{name} takes no clients: it has restarted or was fenced, and only the operator opens it."
            ),
            "Bring the operator back.",
        ),
        Ok(_) => return None,
    })
}
