//! Tells of each decision that a user would ask about, as an event and in the log.

use std::sync::Arc;

use dragonfly_api::{Basis, DragonflyStatus, PodId, Record, condition, keys};
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::{Event, EventType, Recorder};
use tracing::{Instrument, info, warn};

use super::{Context, Key};
use crate::election::{Cause, Eviction, Observed, Refusal};
use crate::request::{BRISK, within};

/// The API server's limit, in bytes.
const LONGEST_NOTE: usize = 1024;
/// Reasons for not serving that pass by themselves, and that another event accounts for.
const PASSING: &[&str] =
    &["Adopting", "Standby", "FailingOver", "MasterNotReady", "Routing", "ScaledToZero"];

pub(super) struct Notice {
    type_: EventType,
    reason: String,
    note: String,
}

impl Notice {
    fn normal(reason: &str, note: String) -> Self {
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

#[derive(Clone)]
pub(super) struct Events {
    context: Arc<Context>,
    about: ObjectReference,
}

impl Events {
    pub(super) fn new(context: &Arc<Context>, key: &Key, uid: &str) -> Self {
        let about = ObjectReference {
            api_version: Some("dragonflydb.io/v1alpha1".into()),
            kind: Some("Dragonfly".into()),
            namespace: Some(key.namespace.clone()),
            name: Some(key.name.clone()),
            uid: Some(uid.into()),
            ..Default::default()
        };
        Self::about(context, about)
    }

    pub(super) fn about(context: &Arc<Context>, about: ObjectReference) -> Self {
        Self { context: context.clone(), about }
    }

    /// Sent in the background: no step waits for an event, or fails with it.
    pub(super) fn publish(&self, Notice { type_, reason, mut note }: Notice) {
        match type_ {
            EventType::Normal => info!(reason, "{note}"),
            EventType::Warning => warn!(reason, "{note}"),
        }
        note.truncate(note.floor_char_boundary(LONGEST_NOTE));
        let event =
            Event { type_, reason, note: Some(note), action: "Reconcile".into(), secondary: None };
        // A shared recorder would merge two failovers into one event, and keep the first's text.
        let (recorder, about) = (
            Recorder::new(self.context.client.clone(), "dragonfly-operator".into()),
            self.about.clone(),
        );
        let send = async move {
            if let Err(error) = within(BRISK, recorder.publish(&event, &about)).await {
                info!(%error, "an event was not recorded");
            }
        };
        tokio::spawn(send.in_current_span());
    }

    pub(super) fn master_change(&self, cause: Cause, seen: &Observed, record: &Record) {
        let name = |pod: Option<&PodId>| pod.map_or("the master".into(), |pod| pod.name.clone());
        let (old, new) = (
            name(seen.latest_record().master.as_ref()),
            name(record.successor.as_ref().or(record.master.as_ref())),
        );
        let failover = |what: &str| {
            Notice::warning(
                "Failover",
                format!("Promoting {new}, which has the best copy: {old} {what}."),
            )
        };
        let handover = |what: &str| {
            Notice::normal("Handover", format!("Handing over to {new}: {old} {what}."))
        };
        let elected =
            |why: &str| Notice::normal("MasterElected", format!("{new} is the master: {why}."));
        let (counted, notice) = match cause {
            Cause::ColdStart => {
                (Some("cold_start"), elected(&format!("none was running, and {}", choice(record))))
            }
            Cause::Standby => (
                None,
                Notice::normal(
                    "Standby",
                    format!(
                        "The instance follows {}, and takes no writes.",
                        seen.source.as_deref().unwrap_or_default()
                    ),
                ),
            ),
            Cause::StandbyEnded => (
                Some("standby_ended"),
                Notice::normal(
                    "Promoted",
                    format!("Promoting {new}, which has the best copy: spec.replicaOf is gone."),
                ),
            ),
            Cause::DataLost => (
                Some("data_lost"),
                Notice::warning(
                    "StartedEmpty",
                    format!(
                        "{new} is the master, and is empty: no pod that answers has a copy of what {old} held."
                    ),
                ),
            ),
            Cause::MasterDied => (Some("died"), failover("has stopped or restarted")),
            Cause::MasterUnreachable => (Some("unreachable"), failover("cannot be reached")),
            Cause::MasterHung => (Some("hung"), failover("does not reply")),
            Cause::MasterTerminating => (Some("terminating"), handover("is terminating")),
            Cause::MasterUnready => (Some("unready"), handover("is not Ready")),
            Cause::MasterOutdated => (Some("rollout"), handover("is outdated")),
            Cause::MasterSurplus => (Some("scale_down"), handover("is about to be removed")),
            Cause::Switchover => (Some("switchover"), handover("was asked to step down")),
            Cause::SwitchoverRefused(refusal) => (None, Notice::refusal(refusal, seen)),
            Cause::LateData => (
                Some("late_data"),
                elected(&format!("it came late with data, and {old} is still empty")),
            ),
            Cause::Chosen => (
                Some("chosen"),
                Notice::warning(
                    "MasterChosen",
                    format!("{new} becomes the master, as the elect annotation asks."),
                ),
            ),
            Cause::Promoted => (None, elected("its promotion is complete")),
            Cause::CalledOff => (
                None,
                Notice::warning(
                    "ChangeCalledOff",
                    format!("{new} stays the master: its successor was not promoted."),
                ),
            ),
            Cause::Rediscovered => (
                None,
                Notice::normal(
                    "MasterKept",
                    format!(
                        "{new} is running as the master, and stays so. The record now says that."
                    ),
                ),
            ),
        };
        counted.inspect(|cause| self.context.metrics.count_master_change(cause));
        self.publish(notice);
    }

    pub(super) fn transitions(&self, before: &DragonflyStatus, after: &DragonflyStatus) {
        let mut told = Vec::new();
        for now in &after.conditions {
            let was = before.condition(&now.type_);
            let is_new = was.is_none_or(|was| was.reason != now.reason);
            let notice = match (now.type_.as_str(), now.status.as_str()) {
                (condition::READY, "True") if is_new => Notice::normal,
                (condition::READY, "False") if is_new && now.reason == "DataHeldAside" => {
                    Notice::warning
                }
                (condition::SPEC_APPLIED, "False")
                    if was.is_none_or(|was| was.message != now.message) =>
                {
                    Notice::warning
                }
                (condition::CONFIGURED, "False") if now.reason == "PodsBehind" => continue,
                (
                    condition::PROTECTED
                    | condition::SNAPSHOTS
                    | condition::CONFIGURED
                    | condition::SECURED,
                    "False",
                ) if is_new => Notice::warning,
                (condition::UP_TO_DATE, "False") if is_new => Notice::normal,
                (condition::SPEC_APPLIED, "Unknown") if is_new && now.reason == "Paused" => {
                    Notice::warning
                }
                (condition::AVAILABLE, "False" | "Unknown")
                    if is_new && !PASSING.contains(&now.reason.as_str()) =>
                {
                    match before.record {
                        Some(_) => Notice::warning,
                        None if now.reason.starts_with("Waiting") => Notice::normal,
                        None => continue,
                    }
                }
                _ => continue,
            };
            if !told.contains(&&now.reason) {
                told.push(&now.reason);
                self.publish(notice(&now.reason, now.message.clone()));
            }
        }
    }
}
