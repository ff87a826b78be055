//! Turns Kubernetes' objects and the servers' reports into the planner's input.

use std::time::Duration;

use dragonfly_api::{Record, keys};
use dragonfly_planner::{
    Label, Marks, Member, Observed, Report, Restoring, Route, SaveBeforeStop, Schedule, Timeouts,
};
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::pods::{flags, has_condition, id, ip, is_restoring, is_terminating};
use super::reports::Applied;
use super::{KubeState, pods, revision, snapshot_location};
use crate::build::pod::SNAPSHOT_VOLUME;

/// A pass walks the wanted ordinals, so an absurd size must not hold up other instances.
const MOST_PODS: u32 = 10_000;

impl KubeState {
    pub fn member(&self, pod: &Pod, ordinal: u32, mut report: Report, now: Timestamp) -> Member {
        let (flags, made_from) = (flags(pod), revision::of(pod));
        let outdated = self.is_outdated(pod);
        let is_configured = |name| {
            let spec = self.resource.spec.as_ref();
            flags.value(name).is_some() || spec.map_or(true, |spec| spec.config.contains_key(name))
        };
        if let Report::Answered(server) = &mut report
            && is_configured("replication_timeout")
        {
            server.replication_timeout = None;
        }
        let mut gates = pod.spec.iter().flat_map(|spec| spec.readiness_gates.iter().flatten());
        let role = pod.labels().get(keys::ROLE);
        Member {
            id: id(pod),
            ordinal,
            ip: ip(pod),
            terminating: is_terminating(pod),
            ready: has_condition(pod, "Ready"),
            has_door: flags.value("maxclients") == Some("0"),
            storage: snapshot_location::kind(pod, &self.resource),
            outdated,
            needs_partner: outdated
                && self.next_revision.as_ref().is_some_and(|next| made_from.needs_partner(next)),
            hides_failed_load: false,
            cannot_load: report == Report::Down
                && pods::load_failure(pod) == Some(pods::LoadFailure::Damaged),
            restoring: is_restoring(pod),
            zone: None,
            was_reached: false,
            demoted: demoted(pod, self, now),
            marks: Marks {
                role: [Label::Master, Label::Replica]
                    .into_iter()
                    .find(|label| role.is_some_and(|role| role == label.as_str())),
                master_ip: pod.annotations().get(keys::MASTER_IP).and_then(|ip| ip.parse().ok()),
                gate: gates
                    .any(|gate| gate.condition_type == keys::REPLICATION_READY)
                    .then(|| has_condition(pod, keys::REPLICATION_READY)),
                synced: pod.labels().contains_key(keys::SYNCED_REPLICA),
            },
            report,
        }
    }

    /// `applied` is None until the owned objects have been looked at for this generation.
    pub fn observed(&self, mut members: Vec<Member>, applied: Option<&Applied>) -> Observed {
        let spec = self.resource.spec.as_ref().ok();
        let spec_holds = applied.is_none_or(|applied| !applied.pods_held_back);
        let (asked, running) = (spec.map(|spec| i64::from(spec.replicas)), self.size());
        let wanted = if spec_holds { asked.or(running) } else { running.or(asked) };
        let count = |pods: Option<i64>| Some(u32::try_from(pods?).ok()?.min(MOST_PODS));
        for (member, (_, pod)) in members.iter_mut().zip(&self.pods) {
            member.zone = applied.and_then(|applied| applied.zones.get(pods::node(pod)?).cloned());
        }
        let annotation = |key| self.resource.annotations().get(key).cloned();
        let has_pvcs = self
            .revision
            .as_ref()
            .is_some_and(|revision| revision.pvcs.iter().any(|volume| volume == SNAPSHOT_VOLUME));
        let schedule = match spec.and_then(|spec| spec.snapshot.as_ref()) {
            Some(snapshot) if snapshot.enable_on_master_only => Schedule::MasterOnly,
            Some(snapshot) if snapshot.enable_on_replicas_only => Schedule::ReplicasOnly,
            _ => Schedule::EveryPod,
        };
        let failover = spec.and_then(|spec| spec.failover.clone()).unwrap_or_default();
        Observed {
            name: self.resource.name_any(),
            wanted: count(wanted).unwrap_or(1),
            size: count(running).unwrap_or(0),
            applied: applied.is_some_and(|applied| applied.vouches_for(self))
                && spec_holds
                && self.is_template_current(),
            claims: self
                .pvcs_for(SNAPSHOT_VOLUME)
                .filter(|(ordinal, _)| has_pvcs && *ordinal < MOST_PODS)
                .map(|(ordinal, pvc)| (ordinal, record(pvc)))
                .collect(),
            source: spec.and_then(|spec| Some(spec.replica_of.as_ref()?.address())),
            members,
            record: self.resource.status.record.clone().unwrap_or_default(),
            routes: self.services.iter().map(route).collect(),
            elect: annotation(keys::ELECT),
            switchover: annotation(keys::SWITCHOVER).filter(|request| !request.is_empty()),
            rollout: spec.and_then(|spec| spec.rollout.clone()).unwrap_or_default(),
            paused: spec.is_some_and(|spec| spec.paused),
            budget_closed: self.is_pdb_closed(),
            schedule: self.cron().filter(|_| spec_holds).map(|_| schedule),
            has_read_service: spec.is_some_and(|spec| spec.read_service.is_some()),
            timeouts: Timeouts::new(&failover),
            self_fence: failover.self_fence,
            save_before_stop: SaveBeforeStop::Due,
            restore: Restoring {
                has_bootstrap: spec.is_some_and(|spec| spec.bootstrap.is_some()),
                ..Restoring::default()
            },
        }
    }
}

fn route(service: &Service) -> Route {
    let selector = service.spec.as_ref().and_then(|spec| spec.selector.as_ref());
    let pin = selector.and_then(|selector| selector.get(keys::POD_NAME)).cloned();
    Route { pin, record: record(service) }
}

fn record(object: &impl ResourceExt) -> Record {
    let copy = object.annotations().get(keys::RECORD);
    copy.and_then(|copy| serde_json::from_str(copy).ok()).unwrap_or_default()
}

/// How long ago the pod was last replaced as the master.
fn demoted(pod: &Pod, state: &KubeState, now: Timestamp) -> Option<Duration> {
    let name = pod.metadata.name.as_ref();
    let mut changes = state.resource.status.master_changes.iter();
    let change = changes.find(|change| change.from.as_ref() == name && Some(&change.to) != name)?;
    let ago = now.duration_since(change.time.0).try_into().unwrap_or_default();
    (pod.creation_timestamp()?.0 <= change.time.0).then_some(ago)
}
