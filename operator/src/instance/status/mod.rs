//! Puts a pass's findings into a status. Unchanged findings give an equal status, and so no write.

pub mod admin_port;
pub(crate) mod backups;
mod conditions;
pub mod events;
pub mod master_changes;
pub mod permissions;
mod sizing;
mod snapshots;

use std::collections::BTreeMap;

use dragonfly_api::{Binding, DragonflyStatus, PodState, condition, phase};
use dragonfly_planner::{Label, Member, Observed, Plan, SyncState, Verdict};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;

use super::state::KubeState;
use super::state::reports::{Applied, Configured, ServerDetails};
use super::state::runs::Runs;
use crate::build;
use crate::k8s::condition::{Finding, finding, stamp};

pub const WAITING_FOR_BOOTSTRAP: &str = "WaitingForBootstrap";

pub struct Facts<'a> {
    pub state: &'a KubeState,
    pub seen: &'a Observed,
    pub plan: &'a Plan,
    /// By pod UID.
    pub servers: BTreeMap<String, ServerDetails>,
    pub applied: Option<&'a Applied>,
    /// None while some pod has yet to report on the latest.
    pub configured: Option<Configured>,
    /// The master whose failed save holds a change back, and why it failed.
    pub failed_save: Option<(&'a str, &'a str)>,
    /// The `maxmemory` of a new pod, while the rollout is held because the data is more.
    pub too_small: Option<u64>,
    pub runs: Runs,
    pub permitted: Option<Finding>,
    pub now: Timestamp,
}

impl Facts<'_> {
    fn is_resizing(&self, member: &Member) -> bool {
        self.state.pod(&member.id.uid).is_some_and(|pod| self.state.can_resize(pod))
    }

    pub fn members(&self) -> impl Iterator<Item = (&Member, SyncState)> {
        self.seen.members.iter().zip(self.plan.states.iter().copied())
    }
}

pub fn describe(facts: &Facts) -> DragonflyStatus {
    let resource = &facts.state.resource;
    let (before, generation) = (&resource.status, resource.metadata.generation);
    let master = match &facts.plan.verdict {
        Verdict::Master { pod, .. } => Some(pod),
        _ => None,
    };
    let available = conditions::available(facts);
    let ready = conditions::ready(facts, &available);
    let up_to_date = conditions::up_to_date(facts);
    let count = |test: fn(&Member, SyncState) -> bool| {
        facts.members().filter(|(member, state)| test(member, *state)).count().try_into().ok()
    };
    let selector =
        build::selector(&facts.seen.name).into_iter().map(|(key, value)| format!("{key}={value}"));
    let phase = phase(facts, &available, &ready, &up_to_date);
    let latest = facts.runs.latest(resource);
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
        let details = member.server().and(facts.servers.get(&member.id.uid));
        PodState {
            maxmemory: details.and_then(|server| server.memory?.max.try_into().ok()),
            threads: details.and_then(|server| server.threads),
            name: member.id.name.clone(),
            role: role.map(|role| role.as_str().into()),
            sync: format!("{state:?}"),
            behind: match &facts.configured {
                Some(known) => known.behind.get(&member.id.name).cloned().unwrap_or_default(),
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
        term: before.term,
        observed_generation: generation,
        master: master.map(|pod| pod.name.clone()),
        replicas: count(|_, _| true),
        updated_replicas: facts
            .seen
            .members
            .iter()
            .filter(|pod| !pod.outdated && !facts.is_resizing(pod))
            .count()
            .try_into()
            .ok(),
        ready_replicas: count(|member, state| member.ready && state == SyncState::Synced),
        selector: Some(selector.collect::<Vec<_>>().join(",")),
        pods: facts.members().map(pod_state).collect(),
        conditions: findings
            .into_iter()
            .chain(sizing::condition(facts).map(|finding| (condition::SIZED, finding)))
            .chain(snapshots::condition(facts).map(|finding| (condition::SNAPSHOTS, finding)))
            .chain(
                backups::condition(resource, &facts.runs, &latest, facts.now)
                    .map(|finding| (condition::BACKUPS, finding)),
            )
            .chain(facts.permitted.clone().map(|finding| (condition::PERMITTED, finding)))
            .map(|(type_, finding)| {
                stamp(type_, finding, before.condition(type_), generation, facts.now)
            })
            .chain(configuration_conditions(facts))
            .collect(),
        master_changes: before.master_changes.clone(),
        last_snapshot: snapshots::last(facts),
        backups: (latest != Default::default()).then_some(latest),
        last_oom_kill: sizing::last_oom_kill(facts),
        binding: match facts.applied {
            Some(applied) => applied.binding.clone().map(|name| Binding { name }),
            None => before.binding.clone(),
        },
        admin_port_warning: admin_port::warning(
            resource,
            facts.state.pods.iter().map(|(_, pod)| &**pod),
        ),
        snapshot_request: before.snapshot_request.clone(),
        record: before.record.clone(),
    }
}

/// Health checks that were written for the Go operator fail on any phase but `Ready`, which it keeps
/// while a replica is away.
fn phase(
    facts: &Facts,
    available: &Finding,
    ready: &Finding,
    up_to_date: &Finding,
) -> &'static str {
    let (is_whole, rolls) =
        (ready.holds == Some(true), up_to_date.reason == conditions::ROLLING_OUT);
    // The Service serves on while the operator is kept from the master, or hands its role over.
    let has_endpoint =
        facts.seen.members.iter().any(|pod| pod.ready && pod.marks.role == Some(Label::Master));
    match facts.state.resource.status.phase.as_deref() {
        _ if is_whole && !rolls => phase::READY,
        None | Some("" | phase::RESOURCES_CREATED) if !is_whole => phase::RESOURCES_CREATED,
        _ if rolls => phase::ROLLING_UPDATE,
        // The last pod has yet to come back.
        Some(phase::ROLLING_UPDATE) if up_to_date.holds == Some(true) => phase::ROLLING_UPDATE,
        _ if available.holds == Some(true) || has_endpoint => phase::READY,
        _ => phase::CONFIGURING,
    }
}

/// Until every pod has reported they stay as they were, with the generation that they were for.
fn configuration_conditions(facts: &Facts) -> Vec<Condition> {
    let resource = &facts.state.resource;
    let types = [condition::CONFIGURED, condition::SECURED];
    let Some(known) = &facts.configured else {
        return types
            .iter()
            .filter_map(|type_| resource.status.condition(type_).cloned())
            .collect();
    };
    let configured = match facts.seen.paused {
        true => finding(None, "Paused", "spec.paused is set."),
        false => known.configured.clone(),
    };
    let findings = types.into_iter().zip([Some(configured), known.secured.clone()]);
    findings
        .filter_map(|(type_, finding)| {
            Some(stamp(
                type_,
                finding?,
                resource.status.condition(type_),
                resource.metadata.generation,
                facts.now,
            ))
        })
        .collect()
}
