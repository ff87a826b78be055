//! Puts a pass's findings into a status. Unchanged findings give an equal status, and so no write.

use dragonfly_api::{DragonflyStatus, PodState, condition, phase};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;

use super::access;
use super::conditions::{self, Finding};
use super::peers::Peers;
use super::saves;
use super::snapshot::Snapshot;
use super::upkeep::Outcome;
use crate::election::{Label, Member, Observed, Plan, SyncState, Verdict};
use crate::objects;

pub(super) struct Facts<'a> {
    pub snapshot: &'a Snapshot,
    pub seen: &'a Observed,
    pub plan: &'a Plan,
    pub peers: &'a Peers,
    pub outcome: Option<&'a Outcome>,
    /// None while some pod has yet to report on the latest.
    pub access: Option<&'a access::Findings>,
    pub admits_scrapers: bool,
    /// The master whose failed save holds a change back, and why it failed.
    pub failed_save: Option<(&'a str, &'a str)>,
    pub rights: Option<Finding>,
}

impl Facts<'_> {
    pub(super) fn members(&self) -> impl Iterator<Item = (&Member, SyncState)> {
        self.seen.members.iter().zip(self.plan.states.iter().copied())
    }
}

pub(super) fn describe(facts: &Facts) -> DragonflyStatus {
    let resource = &facts.snapshot.resource;
    let (before, generation) = (&resource.status, resource.metadata.generation);
    let master = match &facts.plan.verdict {
        Verdict::Master { pod, .. } => Some(pod),
        _ => None,
    };
    let available = conditions::available(facts);
    let ready = conditions::ready(facts, &available);
    let up_to_date = conditions::up_to_date(facts);
    let rolls = up_to_date.reason == conditions::ROLLING_OUT;
    let count = |test: fn(&Member, SyncState) -> bool| {
        facts.members().filter(|(member, state)| test(member, *state)).count().try_into().ok()
    };
    let selector = objects::selector(&facts.seen.name)
        .into_iter()
        .map(|(key, value)| format!("{key}={value}"));
    let phase = match before.phase.as_deref() {
        _ if ready.holds == Some(true) && !rolls => phase::READY,
        None | Some("" | phase::RESOURCES_CREATED) if ready.holds != Some(true) => {
            phase::RESOURCES_CREATED
        }
        _ if rolls => phase::ROLLING_UPDATE,
        // The last pod has yet to come back.
        Some(phase::ROLLING_UPDATE) if up_to_date.holds == Some(true) => phase::ROLLING_UPDATE,
        _ => phase::CONFIGURING,
    };
    let findings = [
        (condition::READY, ready),
        (condition::AVAILABLE, available),
        (condition::SPEC_APPLIED, conditions::spec_applied(facts)),
        (condition::UP_TO_DATE, up_to_date),
        (condition::PROTECTED, conditions::protected(facts)),
    ];
    let pod_state = |(member, state): (&Member, SyncState)| {
        let role = match member.server() {
            _ if Some(&member.id) == master => Some(Label::Master),
            Some(server) if !server.is_master() => Some(Label::Replica),
            _ => None,
        };
        PodState {
            name: member.id.name.clone(),
            role: role.map(|role| role.as_str().into()),
            sync: format!("{state:?}"),
            behind: match facts.access {
                Some(access) => access.behind(&member.id.name),
                None => before
                    .pods
                    .iter()
                    .filter(|pod| pod.name == member.id.name)
                    .flat_map(|pod| pod.behind.clone())
                    .collect(),
            },
        }
    };
    DragonflyStatus {
        phase: Some(phase.into()),
        is_rolling_update: None,
        observed_generation: generation,
        master: master.map(|pod| pod.name.clone()),
        replicas: count(|_, _| true),
        updated_replicas: count(|member, _| !member.outdated),
        ready_replicas: count(|member, state| member.ready && state == SyncState::Synced),
        selector: Some(selector.collect::<Vec<_>>().join(",")),
        pods: facts.members().map(pod_state).collect(),
        conditions: findings
            .into_iter()
            .chain(saves::condition(facts).map(|finding| (condition::SNAPSHOTS, finding)))
            .chain(facts.rights.clone().map(|finding| (condition::PERMITTED, finding)))
            .map(|(type_, finding)| stamp(type_, finding, before.condition(type_), generation))
            .chain(access_conditions(facts))
            .collect(),
        master_changes: before.master_changes.clone(),
        last_snapshot: saves::last(facts),
        snapshot_request: before.snapshot_request.clone(),
        record: before.record.clone(),
    }
}

/// Until every pod has reported they stay as they were, with the generation that they were for.
fn access_conditions(facts: &Facts) -> Vec<Condition> {
    let resource = &facts.snapshot.resource;
    let types = [condition::CONFIGURED, condition::SECURED];
    let Some(access) = facts.access else {
        return types
            .iter()
            .filter_map(|type_| resource.status.condition(type_).cloned())
            .collect();
    };
    let configured = match facts.seen.paused {
        true => conditions::finding(None, "Paused", "spec.paused is set."),
        false => access.configured(),
    };
    let secured =
        resource.spec.as_ref().ok().and_then(|spec| access.secured(spec, facts.admits_scrapers));
    let findings = types.into_iter().zip([Some(configured), secured]);
    findings
        .filter_map(|(type_, finding)| {
            Some(stamp(
                type_,
                finding?,
                resource.status.condition(type_),
                resource.metadata.generation,
            ))
        })
        .collect()
}

pub(super) fn stamp(
    type_: &str,
    finding: Finding,
    before: Option<&Condition>,
    generation: Option<i64>,
) -> Condition {
    let status = match finding.holds {
        Some(true) => "True",
        Some(false) => "False",
        None => "Unknown",
    };
    let since = before
        .filter(|before| before.status == status)
        .map(|before| before.last_transition_time.clone());
    Condition {
        type_: type_.into(),
        status: status.into(),
        reason: finding.reason,
        message: finding.message,
        observed_generation: generation,
        last_transition_time: since.unwrap_or_else(|| Time(Timestamp::now())),
    }
}
