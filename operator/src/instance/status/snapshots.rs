//! What the status says about snapshots.

use dragonfly_api::job::BACKUP_PREFIX;
use dragonfly_api::{LastSnapshot, keys};
use dragonfly_planner::{Member, Place, Report, Storage};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::Facts;
use crate::instance::state::pods::{self, LoadFailure};
use crate::instance::state::snapshot_location;
use crate::k8s::condition::{Finding, no, yes};

/// A save is overdue after this many seconds, and one more for each [`SLOWEST_SAVE`] of data.
const SAVE_PATIENCE: u64 = 30;
/// In bytes a second.
const SLOWEST_SAVE: u64 = 5 << 20;

pub fn last(facts: &Facts) -> Option<LastSnapshot> {
    let reported = facts.seen.members.iter().filter_map(|member| {
        let (time, file) = facts
            .servers
            .get(&member.id.uid)?
            .saves
            .last
            .clone()
            .filter(|(_, file)| !file.contains(&format!("/{BACKUP_PREFIX}")))?;
        Some(LastSnapshot {
            pod: member.id.name.clone(),
            time: Time(Timestamp::from_second(time).ok()?),
            file,
        })
    });
    let known = facts.state.resource.status.last_snapshot.clone();
    // Of equals the last wins, so the status stays as it is.
    reported.chain(known).max_by_key(|snapshot| snapshot.time.0)
}

/// None for an instance that keeps no snapshots.
pub fn condition(facts: &Facts) -> Option<Finding> {
    let resource = &facts.state.resource;
    let stored = facts.seen.members.iter().filter(|member| member.storage != Storage::None);
    let pods: Vec<_> =
        stored.filter_map(|member| Some((member, facts.state.pod(&member.id.uid)?))).collect();
    let namespace = resource.namespace().unwrap_or_default();
    let unloadable = pods.iter().find_map(|(member, pod)| {
        let is_running = matches!(&member.report, Report::Answered(server) if !server.loading);
        let failure = pods::load_failure(pod).filter(|_| !is_running)?;
        let name = &member.id.name;
        let older = "move its newest *-summary.dfs file away, and the one before it is loaded";
        Some(match snapshot_location::place(pod) {
            _ if failure == LoadFailure::Unreadable => no(
                "StorageUnreadable",
                format!("{name} cannot read the snapshot location, so it does not start. Check spec.snapshot.dir and the credentials; kubectl logs has the cause."),
            ),
            _ if failure == LoadFailure::TooLarge => no(
                "SnapshotTooLarge",
                format!("The snapshot of {name} is whole, but larger than its maxmemory. Raise spec.resources.limits.memory, and maxmemory if it is set."),
            ),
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
        let owner =
            pods.iter().find_map(|(_, pod)| snapshot_location::foreign_owner(pod, resource))?;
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
            let error = facts.servers.get(&member.id.uid)?.saves.error.as_ref()?;
            Some(no("SaveFailed", format!("The last save on {} failed: {error}", member.id.name)))
        })
    };
    let overdue = || {
        pods.iter().find_map(|(member, _)| {
            let server = member.server().and(facts.servers.get(&member.id.uid))?;
            let allowed = SAVE_PATIENCE + server.memory.map_or(0, |memory| memory.used / SLOWEST_SAVE);
            (server.saves.running_for? > allowed).then(|| no(
                "SaveOverdue",
                format!("A save on {} does not end, and no other can begin. Check that the bucket or volume of spec.snapshot.dir answers.", member.id.name),
            ))
        })
    };
    let keeps_snapshots =
        !pods.is_empty() || resource.spec.as_ref().is_ok_and(|spec| spec.snapshot.is_some());
    let fine =
        keeps_snapshots.then(|| yes("NoFailure", "No pod has failed to load or save a snapshot."));
    unloadable.or_else(damaged).or_else(foreign).or_else(overdue).or_else(failed).or(fine)
}
