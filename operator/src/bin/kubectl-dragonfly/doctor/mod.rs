//! `doctor`. It looks for itself, and so needs no operator, and works on the Go operator's instances.

mod evidence;
mod placement;
mod pod_faults;
mod reported;
mod routing;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use dragonfly_api::validate;

use crate::instance::Instance;
use crate::kubectl::Kubectl;
use crate::reading::NO_REPLY;
use crate::{cluster, say};
use dragonfly_operator::instance::state::pods;
use dragonfly_operator::instance::status::admin_port;
pub use evidence::{Evidence, has_operator};
use kube::ResourceExt;

/// What may pass by itself is looked at this often, this far apart, before it is told.
const LOOKS: usize = 3;
const PAUSE: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
struct Fault {
    what: String,
    evidence: Option<String>,
    cure: String,
    /// Any other fault could cause it, so it is told only when there is none.
    is_effect: bool,
    /// The reasons of conditions that tell the same better, and of those that tell it worse.
    yields_to: &'static [&'static str],
    explains: &'static [&'static str],
}

fn fault(what: impl Into<String>, cure: impl Into<String>) -> Fault {
    Fault { what: what.into(), cure: cure.into(), ..Fault::default() }
}

impl Fault {
    fn shown_by(self, evidence: impl Into<String>) -> Self {
        Self { evidence: Some(evidence.into()).filter(|text| !text.is_empty()), ..self }
    }

    fn effect(self) -> Self {
        Self { is_effect: true, ..self }
    }

    fn unless(self, yields_to: &'static [&'static str]) -> Self {
        Self { yields_to, ..self }
    }

    fn explains(self, explains: &'static [&'static str]) -> Self {
        Self { explains, ..self }
    }
}

/// Fails if anything is wrong.
pub async fn examine(kubectl: &Kubectl, name: Option<&str>) -> Result<ExitCode> {
    let (clusters, instances) = Instance::with_clusters(kubectl, name).await?;
    let (has_operator, mut outcome) = (has_operator(kubectl).await, ExitCode::SUCCESS);
    for (is_well, text) in clusters.iter().map(cluster::diagnosis) {
        if !is_well {
            outcome = ExitCode::FAILURE;
        }
        say(text)?;
    }
    let mut told = BTreeSet::new();
    for instance in instances {
        let mut evidence = Evidence::gather(kubectl, instance, has_operator).await?;
        for _ in 1..LOOKS {
            if faults(&evidence).first().is_some_and(|first| first.is_effect) {
                tokio::time::sleep(PAUSE).await;
                let instance = Instance::named(kubectl, &evidence.instance.name).await?;
                evidence = Evidence::gather(kubectl, instance, has_operator).await?;
            }
        }
        if !faults(&evidence).is_empty() {
            outcome = ExitCode::FAILURE;
        }
        // A cluster's shards have one template, and so one cure.
        let cluster = evidence.instance.spec().and_then(|spec| spec.shard_of.as_ref());
        let is_news = |note: &String| {
            cluster.is_none_or(|shard| told.insert((shard.cluster.clone(), note.clone())))
        };
        say(describe(&evidence, open_admin_port(&evidence).filter(is_news)))?;
    }
    Ok(outcome)
}

pub fn diagnosis(evidence: &Evidence) -> String {
    describe(evidence, open_admin_port(evidence))
}

fn open_admin_port(Evidence { instance, .. }: &Evidence) -> Option<String> {
    admin_port::warning(&instance.resource, instance.pods.iter())
}

fn describe(evidence: &Evidence, admin_port: Option<String>) -> String {
    let (faults, instance) = (faults(evidence), &evidence.instance);
    let verdict = match faults.len() {
        0 => "nothing is wrong".into(),
        1 => "1 problem".into(),
        count => format!("{count} problems"),
    };
    let mut text = format!(
        "{}/{}: {verdict}. {}",
        instance.namespace(),
        instance.name,
        routing::describe(evidence)
    );
    for Fault { what, evidence, cure, .. } in faults {
        let evidence = evidence.map(|it| format!("\n  Evidence: {it}")).unwrap_or_default();
        text += &format!("\n\n  Problem: {what}{evidence}\n  Cure:    {cure}");
    }
    let notes = notes(evidence).into_iter().chain(admin_port);
    text.extend(notes.map(|note| format!("\n\n  Note:    {note}")));
    text
}

/// Each cause once. With none, the first effect.
fn faults(evidence: &Evidence) -> Vec<Fault> {
    let mut of_pods = pod_faults::all(evidence);
    let mut reported = reported::faults(evidence);
    of_pods.retain(|found| !reported.iter().any(|(reason, _)| found.yields_to.contains(reason)));
    reported.retain(|(reason, _)| !of_pods.iter().any(|found| found.explains.contains(reason)));
    let (effects, causes): (Vec<_>, Vec<_>) = (reported::operator(evidence).into_iter())
        .chain(of_pods)
        .chain(routing::faults(evidence))
        .chain(reported.into_iter().map(|(_, found)| found))
        .partition(|found| found.is_effect);
    if causes.is_empty() { effects.into_iter().take(1).collect() } else { causes }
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
    for (pod, reading) in evidence
        .servers()
        .filter(|(pod, _)| pods::is_running(pod) && evidence.lost_node(pod).is_none())
    {
        let why = reading.err().filter(|why| *why != NO_REPLY && !evidence::is_forbidden(why));
        notes.extend(why.map(|why| format!("{} could not be asked: {why}", pod.name_any())));
    }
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
