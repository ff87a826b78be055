//! Whether an operator attends to the instance, and what it reports.

use dragonfly_api::condition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::{Evidence, Fault, fault};

const FIND_OPERATOR: &str = "kubectl get pods -A -l control-plane=controller-manager";
/// An instance serves and is whole without these.
const CAUTIONS: [&str; 3] = [condition::PROTECTED, condition::SECURED, condition::UP_TO_DATE];

pub fn operator(evidence: &Evidence) -> Option<Fault> {
    match evidence.has_operator {
        Some(false) => Some(fault(
            "No operator holds the Lease. Nothing fails over, and the status may be old.",
            format!("Start the operator, or read its log. {FIND_OPERATOR} finds it."),
        )),
        _ if evidence.is_attended() || evidence.is_the_go_operators() => None,
        _ => Some(fault(
            "No operator has reported on the present spec.",
            format!(
                "Check that one runs, and that its WATCH_NAMESPACE is empty or has {}. {FIND_OPERATOR} finds it.",
                evidence.instance.namespace()
            ),
        )),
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

pub fn faults(evidence: &Evidence) -> Vec<Fault> {
    let mut told = vec!["Standby", "ScaledToZero"];
    let mut faults = Vec::new();
    for found in unmet(evidence).filter(|it| !CAUTIONS.contains(&&*it.type_)) {
        if !told.contains(&&*found.reason) {
            told.push(&found.reason);
            let (what, cure) = explain(evidence, found);
            faults.push(fault(format!("Not {} ({}): {what}", found.type_, found.reason), cure));
        }
    }
    faults
}

/// Most messages give the fault and then its cure.
fn explain<'a>(evidence: &Evidence, found: &'a Condition) -> (&'a str, String) {
    let (name, message) = (&evidence.instance.name, found.message.as_str());
    let cure = match found.reason.as_str() {
        "Paused" => evidence.kubectl(format!(
            r#"patch dragonfly {name} --type=merge -p '{{"spec":{{"paused":false}}}}'"#
        )),
        "ReplicasNotReady" | "NoPodRunning" | "MasterNotReady" | "PodsBehind" => {
            "Cure any pod that is named above. The operator does the rest.".into()
        }
        "Adopting" | "Applying" | "Routing" | "FailingOver" | "MasterNotAnswering" => {
            "Wait some seconds. If it lasts, the operator's log has the cause.".into()
        }
        "SaveFailed" => format!(
            "Make room on the volume, or correct the location. Then try: {}",
            evidence.kubectl(format!("dragonfly snapshot {name}"))
        ),
        _ => {
            let halves = message.split_once(". ").or(message.split_once("; "));
            return halves.map_or((message, "Correct what it names.".into()), |(what, cure)| {
                (what, cure.into())
            });
        }
    };
    (message, cure)
}
