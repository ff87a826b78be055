//! `doctor`. It looks for itself, and so needs no operator, and works on the Go operator's instances.

mod evidence;
mod pod_faults;
mod reported;
mod routing;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use anyhow::Result;
use dragonfly_api::validate;

use crate::instance::Instance;
use crate::kubectl::Kubectl;
use crate::say;
use evidence::Evidence;

#[derive(Debug)]
struct Fault {
    what: String,
    cure: String,
}

fn fault(what: impl Into<String>, cure: impl Into<String>) -> Fault {
    Fault { what: what.into(), cure: cure.into() }
}

/// Fails if anything is wrong.
pub async fn examine(kubectl: &Kubectl, name: Option<&str>) -> Result<ExitCode> {
    let instances = Instance::chosen(kubectl, name).await?;
    let (has_operator, mut outcome) = (evidence::has_operator(kubectl).await, ExitCode::SUCCESS);
    for instance in instances {
        let evidence = Evidence::gather(kubectl, instance, has_operator).await?;
        let (faults, instance) = (faults(&evidence), &evidence.instance);
        let verdict = match faults.len() {
            0 => "nothing is wrong".into(),
            1 => "1 problem".into(),
            count => format!("{count} problems"),
        };
        say(format!(
            "{}/{}: {verdict}. {}",
            instance.namespace(),
            instance.name,
            routing::describe(&evidence)
        ))?;
        for Fault { what, cure } in faults {
            say(format!("\n  Problem: {what}\n  Cure:    {cure}"))?;
            outcome = ExitCode::FAILURE;
        }
        notes(&evidence).iter().try_for_each(|note| say(format!("\n  Note:    {note}")))?;
    }
    Ok(outcome)
}

/// Causes come before their effects.
fn faults(evidence: &Evidence) -> Vec<Fault> {
    let mut all = Vec::from_iter(reported::operator(evidence));
    all.extend(pod_faults::all(evidence));
    all.extend(routing::faults(evidence));
    all.extend(reported::faults(evidence));
    all
}

fn notes(evidence: &Evidence) -> Vec<String> {
    let instance = &evidence.instance;
    let mut notes = reported::cautions(evidence);
    if evidence.has_operator.is_none() {
        notes.push("You may not list Leases, so it is not known whether an operator runs.".into());
    }
    let unasked = evidence
        .servers()
        .find_map(|(_, reading)| reading.err().filter(|why| evidence::is_forbidden(why)));
    notes
        .extend(unasked.map(|_| "You may not exec in pods, so the servers were not asked.".into()));
    if evidence.is_the_go_operators() {
        let problems = match &instance.resource.spec {
            Ok(spec) => validate(&instance.name, spec),
            Err(problem) => vec![problem.clone()],
        };
        notes.push(match problems.is_empty() {
            true => {
                "The Go operator manages this instance. Its spec can be migrated as it is.".into()
            }
            false => "The Go operator manages this instance.".into(),
        });
        notes.extend(
            problems.iter().map(|problem| format!("Before a migration, correct {problem}.")),
        );
    }
    notes
}
