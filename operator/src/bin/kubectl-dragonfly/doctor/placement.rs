//! Why a pod has no node, or a node that does not run it.

use dragonfly_operator::instance::state::pods;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{Evidence, Fault, fault};

/// Words of the scheduler's, each with the cause and the fix. The first that it uses counts.
const VERDICTS: [(&str, &str, &str); 5] = [
    (
        "Insufficient",
        "no node has the memory or CPU that it requests.",
        "Lower spec.resources, or add a node.",
    ),
    (
        "anti-affinity",
        "every node already has a pod that it must avoid.",
        "Add a node, lower spec.replicas, or relax spec.affinity.",
    ),
    (
        "Pod's node affinity/selector",
        "no node has the labels that it needs.",
        "Correct spec.nodeSelector or spec.affinity, or label a node.",
    ),
    ("were unschedulable", "the nodes that would do are cordoned.", "Uncordon a node, or add one."),
    (
        "untolerated taint",
        "the nodes have taints that it does not tolerate.",
        "Add spec.tolerations, or a node without the taint.",
    ),
];

pub fn fault_of(evidence: &Evidence, pod: &Pod) -> Option<Fault> {
    if let Some(said) = evidence.lost_node(pod) {
        let node = pods::node(pod)?;
        let fix = format!(
            "Bring the node back. Only if its machine is off for good: kubectl delete node {node}"
        );
        return Some(fault(format!("its node {node} is down."), fix).shown_by(said));
    }
    if pods::is_terminating(pod) && !pod.finalizers().is_empty() && !pods::is_running(pod) {
        let fix =
            "Bring back the controller that set the finalizer, or take it off if that is gone.";
        let finalizers = format!("It has ended, and has {}.", pod.finalizers().join(", "));
        return Some(fault("a finalizer keeps it from being replaced.", fix).shown_by(finalizers));
    }
    let Some(verdict) = pods::unscheduled(pod) else {
        let scheduler = pod
            .spec
            .as_ref()?
            .scheduler_name
            .as_ref()
            .filter(|name| *name != "default-scheduler")?;
        let found = fault(
            format!("the scheduler {scheduler} does not place it."),
            "Start that scheduler, or correct spec.schedulerName.",
        );
        return pods::node(pod)
            .is_none()
            .then(|| found.shown_by("It has neither a node nor a verdict."));
    };
    let said = verdict.message.clone().unwrap_or_default();
    let known = || {
        let (_, what, fix) = VERDICTS.iter().find(|(words, ..)| said.contains(words))?;
        Some(fault(*what, *fix))
    };
    let other = || fault("no node takes it.", "Add a node, or relax what the scheduler names.");
    Some(storage(evidence, pod, &said).or_else(known).unwrap_or_else(other).shown_by(said))
}

fn storage(evidence: &Evidence, pod: &Pod, said: &str) -> Option<Fault> {
    let find = |name: &str| evidence.pvcs.iter().find(|pvc| pvc.name_any() == name);
    let own: Vec<_> = pods::own_pvcs(pod).map(|pvc| format!("pvc/{pvc}")).collect();
    let delete = evidence.kubectl(format!("delete {} pod/{}", own.join(" "), pod.name_any()));
    for (_, name) in pods::pvcs(pod) {
        let Some(pvc) = find(name) else {
            let fix = "Create it, or correct its name in the spec.";
            return said
                .contains("not found")
                .then(|| fault(format!("the PVC {name} does not exist."), fix));
        };
        let spec = pvc.spec.as_ref()?;
        let is_known = |class: &&String| {
            evidence.storage_classes.as_ref().is_none_or(|all| all.contains(class))
        };
        let redo = format!(
            "correct the PVC spec, and then delete each PVC that was never bound, with its pod: {delete}"
        );
        match spec.storage_class_name.as_ref().filter(|class| !class.is_empty()) {
            _ if spec.volume_name.is_some() => {}
            Some(class) if !is_known(&class) => {
                return Some(fault(
                    format!("its PVC asks for the StorageClass {class}, which does not exist."),
                    format!("Create that class. Or {redo}"),
                ));
            }
            None => {
                return Some(fault(
                    "its PVC names no StorageClass, and there is no default.",
                    format!("Mark a class as the default. Or {redo}"),
                ));
            }
            Some(class) if said.to_lowercase().contains("volume") => {
                return Some(fault(
                    format!("the StorageClass {class} has no volume for its PVC."),
                    format!("Provide one of that size and access mode. Or {redo}"),
                ));
            }
            Some(_) => {}
        }
    }
    // The scheduler says the same of a volume whose node is only cordoned, full or restarting.
    let is_elsewhere =
        ["were unschedulable", "Insufficient"].iter().any(|words| said.contains(words));
    let has_master =
        evidence.readings.iter().flatten().any(|server| server.is_master && server.is_open);
    (pods::is_kept_by_volume(pod) && !is_elsewhere).then(|| {
        let fix = match has_master {
            true => format!("Bring that node back. If it is gone for good, give up this copy, since the master has the data: {delete}"),
            false => "Bring that node back. Do not delete the PVC: it may have the only copy.".into(),
        };
        fault("its volume is on a node that is down or gone.", fix)
    })
}
