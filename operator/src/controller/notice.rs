//! The words of each event.

use dragonfly_api::{Basis, PodId, Record, keys};
use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::EventType;

use crate::election::{Cause, Eviction, Observed, Refusal};

pub(super) struct Notice {
    pub type_: EventType,
    pub reason: String,
    pub note: String,
}

impl Notice {
    pub(super) fn normal(reason: &str, note: String) -> Self {
        Self { type_: EventType::Normal, reason: reason.into(), note }
    }

    pub(super) fn warning(reason: &str, note: String) -> Self {
        Self { type_: EventType::Warning, ..Self::normal(reason, note) }
    }

    pub(super) fn object(reason: &str, kind: impl std::fmt::Debug, name: &str, why: &str) -> Self {
        Self::normal(reason, format!("{reason} {kind:?} {name}: {why}."))
    }

    pub(super) fn following(replica: &PodId, master: &str) -> Self {
        Self::normal("Replicating", format!("{} now copies the data of {}.", replica.name, master))
    }

    pub(super) fn replacement(pod: &PodId) -> Self {
        Self::normal("PodReplaced", format!("Deleted {}: it is outdated.", pod.name))
    }

    pub(super) fn resize(size: u32, wanted: u32) -> Self {
        let why = if size > wanted {
            "for now, so that no data is left behind"
        } else {
            "as the spec asks"
        };
        Self::normal("Scaled", format!("Set the number of pods to {size}, {why}."))
    }

    pub(super) fn emptying(pod: &PodId) -> Self {
        let cure = "To keep it next time, set spec.replicas to 2, or give spec.snapshot a claim";
        Self::warning(
            "RestartEmpties",
            format!(
                "{} is stopping with no replica and no claim, so its data is lost. {cure}.",
                pod.name
            ),
        )
    }

    pub(super) fn requested_snapshot(pod: &str, saved: Result<(), String>) -> Self {
        match saved {
            Ok(()) => {
                Self::normal("SnapshotSaved", format!("{pod} has saved a snapshot, as requested."))
            }
            Err(why) => Self::warning(
                "SnapshotFailed",
                format!("{pod} did not save the requested snapshot: {why}."),
            ),
        }
    }

    pub(super) fn master_change(cause: Cause, seen: &Observed, record: &Record) -> Self {
        let name = |pod: Option<&PodId>| pod.map_or("the master".into(), |pod| pod.name.clone());
        let old = name(seen.latest_record().master.as_ref());
        let new = name(record.successor.as_ref().or(record.master.as_ref()));
        let best = |why: &str| format!("Promoting {new}, which has the best copy: {why}.");
        let failover = |what: &str| Self::warning("Failover", best(&format!("{old} {what}")));
        let handover =
            |what: &str| Self::normal("Handover", format!("Handing over to {new}: {old} {what}."));
        let elected =
            |why: &str| Self::normal("MasterElected", format!("{new} is the master: {why}."));
        let source = seen.source.as_deref().unwrap_or_default();
        match cause {
            Cause::ColdStart => elected(&format!("none was running, and {}", choice(record))),
            Cause::Standby => Self::normal(
                "Standby",
                format!("The instance follows {source}, and takes no writes."),
            ),
            Cause::StandbyEnded => Self::normal("Promoted", best("spec.replicaOf is gone")),
            Cause::DataLost => Self::warning(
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
            Cause::SwitchoverRefused(refusal) => Self::refusal(refusal, seen),
            Cause::LateData => {
                elected(&format!("it came late with data, and {old} is still empty"))
            }
            Cause::Chosen => Self::warning(
                "MasterChosen",
                format!("{new} becomes the master, as the elect annotation asks."),
            ),
            Cause::Promoted => elected("its promotion is complete"),
            Cause::CalledOff => Self::warning(
                "ChangeCalledOff",
                format!("{new} stays the master: its successor was not promoted."),
            ),
            Cause::Rediscovered => Self::normal(
                "MasterKept",
                format!("{new} is running as the master, and stays so. The record now says that."),
            ),
        }
    }

    fn refusal(refusal: Refusal, seen: &Observed) -> Self {
        let why = match refusal {
            Refusal::NoSuchPod => {
                format!("it names no pod that stays; give {}-<ordinal>, or best", seen.name)
            }
            Refusal::NoReplica => "there is no replica; set spec.replicas to 2 or more".into(),
            Refusal::TimedOut => {
                "its successor was not Ready and caught up within a minute; wait for Ready".into()
            }
        };
        Self::warning(
            "SwitchoverRefused",
            format!(
                "The master stays. The annotation {}: {why}. Then ask again, with a new value.",
                keys::SWITCHOVER
            ),
        )
    }

    pub(super) fn eviction(pod: &PodId, why: Eviction) -> Self {
        let why = match why {
            Eviction::Deposed => "it was the master, and cannot be reached to stop its writes",
            Eviction::Stuck => "it hangs, and only a restart makes it a replica again",
        };
        Self::warning("PodDeleted", format!("Deleted {}: {why}.", pod.name))
    }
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
