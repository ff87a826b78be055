//! Whether an operator attends to the instance, and what it reports.

use dragonfly_api::condition;
use dragonfly_operator::k8s::lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::{Evidence, Fault, fault};

const FIND_OPERATOR: &str = "kubectl get pods -A -l control-plane=controller-manager";
/// An instance serves and is whole without these.
const CAUTIONS: [&str; 5] = [
    condition::SIZED,
    condition::PERMITTED,
    condition::PROTECTED,
    condition::SECURED,
    condition::UP_TO_DATE,
];

pub fn operator(evidence: &Evidence) -> Option<Fault> {
    match evidence.has_operator {
        Some(false) => Some(fault(
            "No operator holds the Lease. Nothing fails over, and the status may be old.",
            format!("Start the operator, or read its log. {FIND_OPERATOR} finds it."),
        ).shown_by(format!("The Lease {} is not being renewed.", lease::NAME))),
        _ if evidence.is_attended() || evidence.is_the_go_operators() => None,
        _ => Some(fault(
            "No operator has reported on the present spec.",
            format!(
                "Check that one runs, and that its WATCH_NAMESPACE is empty or has {}. {FIND_OPERATOR} finds it.",
                evidence.instance.namespace()
            ),
        ).effect()),
    }
}

fn unmet(evidence: &Evidence) -> impl Iterator<Item = &Condition> {
    let all = evidence.instance.resource.status.conditions.iter();
    all.filter(|it| it.status != "True" && evidence.is_attended())
}

pub fn cautions(evidence: &Evidence) -> Vec<String> {
    let unmet = unmet(evidence).filter(|it| CAUTIONS.contains(&&*it.type_));
    unmet.map(|it| format!("Not {}: {}", it.type_, it.message)).collect()
}

/// Each with its reason. Of the conditions that share one, the first counts.
pub fn faults(evidence: &Evidence) -> Vec<(&str, Fault)> {
    let mut faults = Vec::<(&str, Fault)>::new();
    for found in unmet(evidence).filter(|it| !CAUTIONS.contains(&&*it.type_)) {
        let reason = found.reason.as_str();
        if !["Standby", "ScaledToZero"].contains(&reason)
            && faults.iter().all(|(told, _)| *told != reason)
        {
            let condition = format!(
                "The condition {} is {}, with the reason {reason}.",
                found.type_, found.status
            );
            faults.push((reason, explain(evidence, found).shown_by(condition)));
        }
    }
    faults
}

/// Most messages give the fault and then its cure.
fn explain(evidence: &Evidence, found: &Condition) -> Fault {
    let (name, message) = (&evidence.instance.name, found.message.as_str());
    let halves = || {
        let halves = [". ", "; "].into_iter().filter_map(|mark| message.split_once(mark));
        let first = halves.min_by_key(|(what, _)| what.len());
        first.map_or(fault(message, "Correct what it names."), |(what, cure)| fault(what, cure))
    };
    match found.reason.as_str() {
        "Paused" => fault(
            "spec.paused is set, so nothing is changed and nothing fails over.",
            evidence.kubectl(format!(
                r#"patch dragonfly {name} --type=merge -p '{{"spec":{{"paused":false}}}}'"#
            )),
        ),
        _ if message.contains("port 9999 is blocked") && found.reason == "ReplicasNotReady" => {
            fault(
                message,
                "Let the operator reach port 9999: look at the NetworkPolicies of both namespaces.",
            )
        }
        "ReplicasNotReady" | "NoPodRunning" | "MasterNotReady" | "PodsBehind" | "Adopting"
        | "Applying" | "Routing" | "FailingOver" | "MasterNotAnswering" => {
            fault(message, "Wait some seconds. If it lasts, the operator's log has the cause.")
                .effect()
        }
        "WaitingForPods" | "WaitingForLoad" => halves().effect(),
        "StandbyNotSynced" => {
            fault(message, "Correct spec.replicaOf, or what keeps the pods from that master.")
        }
        "SaveFailed" if found.type_ == condition::SNAPSHOTS => fault(
            message,
            format!(
                "Make room on the volume, or correct the location. Then try: {}",
                evidence.kubectl(format!("dragonfly snapshot {name}"))
            ),
        ),
        "BackupFailed" | "CleanupFailed" | "TestFailed" => {
            let again = if found.reason == "TestFailed" { "restore --test" } else { "backup" };
            fault(
                message,
                format!(
                    "Correct what it names. Then try: {}",
                    evidence.kubectl(format!("dragonfly {again} {name}"))
                ),
            )
        }
        "WaitingForBootstrap" => fault(
            message,
            format!(
                "Correct what it names, or wait. The attempts are in: {}",
                evidence.kubectl("get dfrestore -o wide".to_owned())
            ),
        ),
        "PodRefused" | "Rejected" => match message.split_once("this names: ") {
            Some((what, refusal)) => fault(
                format!("The cluster refuses what the spec gives: {refusal}"),
                format!(
                    "Correct what this names. {}",
                    if what.contains("is held") {
                        "Meanwhile the change is held, and no pod is touched."
                    } else {
                        ""
                    }
                ),
            ),
            None => halves(),
        },
        _ => halves(),
    }
}
