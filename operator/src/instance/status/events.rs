//! The words of each event.

use dragonfly_api::{Basis, DragonflyStatus, PodId, Record, condition, keys};
use dragonfly_planner::{Cause, Eviction, Observed, Refusal};
use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::Event;

use crate::k8s::events::{normal, warning};

/// Reasons for not serving that pass by themselves, and that another event accounts for.
const PASSING: &[&str] =
    &["Adopting", "Standby", "FailingOver", "MasterNotReady", "Routing", "ScaledToZero"];

pub fn object(reason: &str, kind: impl std::fmt::Display, name: &str, why: &str) -> Event {
    normal(reason, format!("{reason} {kind} {name}: {why}."))
}

pub fn following(replica: &PodId, master: &str) -> Event {
    normal("Replicating", format!("{} now copies the data of {}.", replica.name, master))
}

pub fn replacement(pod: &PodId) -> Event {
    normal("PodReplaced", format!("Deleted {}: it is outdated.", pod.name))
}

pub fn lost_volume(pod: &str, pvc: &str) -> Event {
    let why = "its node no longer exists, and spec.failover.lostVolumeTimeout has passed";
    warning("VolumeReplaced", format!("Deleted the PVC {pvc} of {pod}: {why}."))
}

pub fn not_resized(pod: &str, why: &str) -> Event {
    normal("NotResized", format!("{pod} cannot be resized in place, and will be replaced: {why}."))
}

pub fn resize(size: u32, wanted: u32) -> Event {
    let why =
        if size > wanted { "for now, so that no data is left behind" } else { "as the spec asks" };
    normal("Scaled", format!("Set the number of pods to {size}, {why}."))
}

pub fn emptying(pod: &PodId) -> Event {
    let cure = "To keep it next time, set spec.replicas to 2, or give spec.snapshot a PVC";
    warning(
        "RestartEmpties",
        format!(
            "{} is stopping with no replica and no PVC, so its data is lost. {cure}.",
            pod.name
        ),
    )
}

pub fn requested_snapshot(pod: &str, saved: Result<(), String>) -> Event {
    match saved {
        Ok(()) => normal("SnapshotSaved", format!("{pod} has saved a snapshot, as requested.")),
        Err(why) => {
            warning("SnapshotFailed", format!("{pod} did not save the requested snapshot: {why}."))
        }
    }
}

pub fn master_change(cause: Cause, seen: &Observed, record: &Record) -> Event {
    let name = |pod: Option<&PodId>| pod.map_or("the master".into(), |pod| pod.name.clone());
    let old = name(seen.latest_record().master.as_ref());
    let new = name(record.successor.as_ref().or(record.master.as_ref()));
    let best = |why: &str| format!("Promoting {new}, which has the best copy: {why}.");
    let failover = |what: &str| warning("Failover", best(&format!("{old} {what}")));
    let handover = |what: &str| normal("Handover", format!("Handing over to {new}: {old} {what}."));
    let elected = |why: &str| normal("MasterElected", format!("{new} is the master: {why}."));
    let source = seen.source.as_deref().unwrap_or_default();
    match cause {
        Cause::ColdStart => elected(&format!("none was running, and {}", choice(record))),
        Cause::Standby => {
            normal("Standby", format!("The instance follows {source}, and takes no writes."))
        }
        Cause::StandbyEnded => normal("Promoted", best("spec.replicaOf is gone")),
        Cause::DataLost => warning(
            "StartedEmpty",
            format!(
                "{new} is the master, and is empty: no pod that answers has a copy of what {old} held."
            ),
        ),
        Cause::MasterDied => failover("has stopped or restarted"),
        Cause::MasterUnreachable => failover("cannot be reached"),
        Cause::MasterHung => failover("does not reply"),
        Cause::MasterTerminating => handover("is terminating"),
        Cause::MasterUnready => handover("is not Ready"),
        Cause::MasterOutdated => handover("is outdated"),
        Cause::MasterSurplus => handover("is about to be removed"),
        Cause::Switchover => handover("was asked to step down"),
        Cause::SwitchoverRefused(refusal) => refused(refusal, seen),
        Cause::LateData => elected(&format!("it came late with data, and {old} is still empty")),
        Cause::Chosen => warning(
            "MasterChosen",
            format!("{new} becomes the master, as the elect annotation asks."),
        ),
        Cause::Restored => {
            normal("Restored", format!("{new} is the master, with the data of a backup."))
        }
        Cause::Promoted => elected("its promotion is complete"),
        Cause::CalledOff => warning(
            "ChangeCalledOff",
            format!("{new} stays the master: its successor was not promoted."),
        ),
        Cause::Rediscovered => normal(
            "MasterKept",
            format!("{new} is running as the master, and stays so. The record now says that."),
        ),
    }
}

/// For a failover whose successor does not lead on every thread.
pub fn writes_missed(seen: &Observed, record: &Record) -> Option<Event> {
    let successor = seen.member(record.successor.as_ref().filter(|_| !record.handover)?)?;
    let ahead = dragonfly_planner::writes_missed(seen, successor);
    let leads = ahead.iter().map(|(pod, lead)| format!("{lead} that {} has", pod.id.name));
    let (name, leads) = (&successor.id.name, leads.collect::<Vec<_>>().join(", "));
    let note = format!(
        "{name} is promoted without some of the last journal records, since it is behind on a thread: {leads}. Writes that WAIT confirmed on only some replicas may be among them."
    );
    (!ahead.is_empty()).then(|| warning("WritesMissed", note))
}

fn refused(refusal: Refusal, seen: &Observed) -> Event {
    let why = match refusal {
        Refusal::NoSuchPod => {
            format!("it names no pod that stays; give {}-<ordinal>, or best", seen.name)
        }
        Refusal::NoReplica => "there is no replica; set spec.replicas to 2 or more".into(),
        Refusal::TimedOut => {
            "its successor was not Ready and caught up within a minute; wait for Ready".into()
        }
    };
    warning(
        "SwitchoverRefused",
        format!(
            "The master stays. The annotation {}: {why}. Then ask again, with a new value.",
            keys::SWITCHOVER
        ),
    )
}

pub fn eviction(pod: &PodId, why: Eviction) -> Event {
    let why = match why {
        Eviction::Deposed => "it was the master, and cannot be reached to stop its writes",
        Eviction::Stuck => "it hangs, and only a restart makes it a replica again",
    };
    warning("PodDeleted", format!("Deleted {}: {why}.", pod.name))
}

/// For the conditions that have changed.
pub fn transitions(before: &DragonflyStatus, after: &DragonflyStatus) -> Vec<Event> {
    let kill = after.last_oom_kill.as_ref().filter(|_| after.last_oom_kill != before.last_oom_kill);
    let mut told = Vec::from_iter(kill.map(|kill| {
        let cure = "Raise spec.resources.limits.memory, or lower maxmemory";
        warning(
            "OOMKilled",
            format!("The server of {} exceeded its memory limit. {cure}.", kill.pod),
        )
    }));
    for now in &after.conditions {
        let was = before.condition(&now.type_);
        let is_new = was.is_none_or(|was| was.reason != now.reason);
        let event = match (now.type_.as_str(), now.status.as_str()) {
            (condition::READY, "True") if is_new => normal,
            (condition::READY, "False") if is_new && now.reason == "DataHeldAside" => warning,
            (condition::SPEC_APPLIED, "False")
                if was.is_none_or(|was| was.message != now.message) =>
            {
                warning
            }
            (condition::CONFIGURED, "False") if now.reason == "PodsBehind" => continue,
            (
                condition::PROTECTED
                | condition::SNAPSHOTS
                | condition::BACKUPS
                | condition::CONFIGURED
                | condition::SECURED
                | condition::SIZED
                | condition::PERMITTED,
                "False",
            ) if is_new => warning,
            (condition::UP_TO_DATE, "False") if is_new => normal,
            (condition::SPEC_APPLIED, "Unknown") if is_new && now.reason == "Paused" => warning,
            (condition::AVAILABLE, "False" | "Unknown")
                if is_new && !PASSING.contains(&now.reason.as_str()) =>
            {
                match before.record {
                    Some(_) => warning,
                    None if now.reason.starts_with("Waiting") => normal,
                    None => continue,
                }
            }
            _ => continue,
        };
        if told.iter().all(|earlier| earlier.reason != now.reason) {
            told.push(event(&now.reason, now.message.clone()));
        }
    }
    told
}

/// Why a cold start chose its master.
fn choice(record: &Record) -> String {
    let Some(start) = record.cold_start.as_ref().filter(|start| start.basis != Basis::NoData)
    else {
        return "no pod that answers has data".into();
    };
    let why = match start.basis {
        Basis::NewestSnapshot => "it has the newest snapshot",
        Basis::LastMaster => "it was the last master, and no snapshot is newer than its own",
        Basis::MostKeys => "no snapshot is known to be newer, or has more keys",
        Basis::OnlyCopy | Basis::NoData => "no other pod that answers has data",
    };
    let time = start.saved_at.and_then(|time| Timestamp::from_second(time).ok());
    format!(
        "{why} ({} keys{})",
        start.keys,
        time.map(|time| format!(", saved at {time}")).unwrap_or_default()
    )
}
