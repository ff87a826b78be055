//! Snapshots on request, and what the status says about snapshots.

use std::sync::Arc;

use dragonfly_api::{LastSnapshot, Request, keys};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;

use super::conditions::{Finding, no, yes};
use super::events::Events;
use super::notice::Notice;
use super::pods;
use super::status::Facts;
use super::storage::{self, Place};
use crate::election::{Member, Report, Storage, Verdict};

/// Runs the `snapshot` annotation's request beside the passes, since a save can take minutes.
#[derive(Default)]
pub(super) struct Requests {
    running: Option<(String, oneshot::Receiver<bool>)>,
    /// Kept until the status has it.
    finished: Option<Request>,
    tasks: JoinSet<()>,
}

impl Requests {
    /// To be called before the servers are asked, so that their reports show what has finished.
    pub(super) fn collect(&mut self) {
        if let Some((request, outcome)) = &mut self.running
            && let Ok(done) = outcome.try_recv()
        {
            self.finished = Some(Request { request: request.clone(), done });
            self.running = None;
        }
    }

    /// Gives the last request that was dealt with.
    pub(super) fn advance(
        &mut self,
        facts: &Facts,
        events: &Events,
        wake: &Arc<Notify>,
    ) -> Option<Request> {
        let resource = &facts.snapshot.resource;
        let Some(request) = resource.annotations().get(keys::SNAPSHOT) else {
            self.finished = None;
            return None;
        };
        let last = self.finished.clone().or(resource.status.snapshot_request.clone());
        let is_new = last.as_ref().is_none_or(|last| last.request != *request);
        let writer = match &facts.plan.verdict {
            Verdict::Master { pod, routed: true, .. }
            | Verdict::Standby { front: Some(pod), .. } => facts.seen.member(pod),
            _ => None,
        };
        // The outcome is told together with the file, which only the writer's own report has.
        if writer.is_none() {
            return resource.status.snapshot_request.clone();
        }
        let is_due = is_new && self.running.is_none() && facts.plan.is_idle() && !facts.seen.paused;
        let Some((writer, session)) = writer
            .filter(|_| is_due)
            .and_then(|pod| Some((pod, facts.peers.session(&pod.id.uid)?)))
        else {
            return last;
        };
        let refusal = match writer.storage {
            Storage::None => Some("there is no place to save to; set spec.snapshot"),
            Storage::Foreign => {
                Some("the snapshot path is another instance's; see the Snapshots condition")
            }
            Storage::Own | Storage::Shared => None,
        };
        let (tell, outcome) = oneshot::channel();
        let (events, wake, pod) = (events.clone(), wake.clone(), writer.id.name.clone());
        self.running = Some((request.clone(), outcome));
        self.tasks.try_join_next();
        self.tasks.spawn(async move {
            let saved = match refusal {
                Some(refusal) => Err(refusal.into()),
                None => session.save().await.map_err(|error| error.to_string()),
            };
            tell.send(saved.is_ok()).ok();
            events.publish(Notice::requested_snapshot(&pod, saved));
            wake.notify_one();
        });
        last
    }
}

pub(super) fn last(facts: &Facts) -> Option<LastSnapshot> {
    let reported = facts.seen.members.iter().filter_map(|member| {
        let (time, file) = facts.peers.get(&member.id.uid)?.saves.last.clone()?;
        Some(LastSnapshot {
            pod: member.id.name.clone(),
            time: Time(Timestamp::from_second(time).ok()?),
            file,
        })
    });
    let known = facts.snapshot.resource.status.last_snapshot.clone();
    // Of equals the last wins, so the status stays as it is.
    reported.chain(known).max_by_key(|snapshot| snapshot.time.0)
}

/// None for an instance that keeps no snapshots.
pub(super) fn condition(facts: &Facts) -> Option<Finding> {
    let resource = &facts.snapshot.resource;
    let stored = facts.seen.members.iter().filter(|member| member.storage != Storage::None);
    let pods: Vec<_> =
        stored.filter_map(|member| Some((member, facts.snapshot.pod(&member.id.uid)?))).collect();
    let namespace = resource.namespace().unwrap_or_default();
    let unloadable = pods.iter().find_map(|(member, pod)| {
        let is_running = matches!(&member.report, Report::Answered(server) if !server.loading);
        let log = pods::last_words(pod).filter(|_| !is_running)?;
        // A damaged summary ends the process with no word after the one that it is loading.
        let is_damaged = log.contains("Rdb load failed")
            || log.contains("Failed to load snapshot")
            || log.lines().last().is_some_and(|line| line.contains("] Loading "));
        let name = &member.id.name;
        let older = "move its newest *-summary.dfs file away, and the one before it is loaded";
        Some(match storage::place(pod) {
            _ if log.contains("Failed to load snapshot with error") => no(
                "StorageUnreadable",
                format!("{name} cannot read the snapshot location, so it does not start. Check spec.snapshot.dir and the credentials; kubectl logs has the cause."),
            ),
            _ if !is_damaged => return None,
            Some(Place::OwnClaim) => no(
                "SnapshotDamaged",
                format!("{name} cannot load its snapshot. If another pod has the data, give it an empty volume: kubectl -n {namespace} delete pvc/df-{name} pod/{name}. If not, {older}."),
            ),
            _ => no("SnapshotDamaged", format!("{name} cannot load its snapshot: {older}.")),
        })
    });
    let damaged = || {
        let (member, _) =
            pods.iter().find(|(member, _)| member.server().is_some_and(|server| server.damaged))?;
        Some(no(
            "SnapshotDamaged",
            format!(
                "The snapshot of {} lacks a shard's file, so it has loaded only some of the keys. Any complete copy is preferred.",
                member.id.name
            ),
        ))
    };
    let foreign = || {
        let owner = pods.iter().find_map(|(_, pod)| storage::foreign_owner(pod, resource))?;
        Some(no(
            "ForeignLocation",
            format!(
                "spec.snapshot.dir: the path belongs to {owner}, so nothing is saved. Give this instance its own, or remove the annotation {} to take that one over.",
                keys::SNAPSHOT_OWNERS
            ),
        ))
    };
    let failed = || {
        // One that no longer saves would keep its last error for good.
        let saves = |member: &Member| {
            member.server().is_some_and(|server| server.is_master() || server.saves_on_schedule)
        };
        pods.iter().filter(|(member, _)| saves(member)).find_map(|(member, _)| {
            let error = facts.peers.get(&member.id.uid)?.saves.error.as_ref()?;
            Some(no("SaveFailed", format!("The last save on {} failed: {error}", member.id.name)))
        })
    };
    let keeps_snapshots =
        !pods.is_empty() || resource.spec.as_ref().is_ok_and(|spec| spec.snapshot.is_some());
    let fine =
        keeps_snapshots.then(|| yes("NoFailure", "No pod has failed to load or save a snapshot."));
    unloadable.or_else(damaged).or_else(foreign).or_else(failed).or(fine)
}
