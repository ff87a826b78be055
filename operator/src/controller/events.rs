//! Tells of each decision that a user would ask about, as an event and in the log.

use std::sync::Arc;

use dragonfly_api::{DragonflyStatus, Record, condition};
use k8s_openapi::api::core::v1::{self, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Api, ObjectMeta, PostParams};
use kube::runtime::events::{Event, EventType, Recorder};
use tokio::sync::Semaphore;
use tracing::{Instrument, info, warn};

use super::notice::Notice;
use super::{Context, Key};
use crate::election::{Cause, Observed};
use crate::request::{self, EVENTS};

/// Room for the events that wait to be sent. Any more are only logged.
static QUEUE: Semaphore = Semaphore::const_new(2048);
const REPORTER: &str = "dragonfly-operator";
/// The API server's limit, in bytes.
const LONGEST_NOTE: usize = 1024;
/// Reasons for not serving that pass by themselves, and that another event accounts for.
const PASSING: &[&str] =
    &["Adopting", "Standby", "FailingOver", "MasterNotReady", "Routing", "ScaledToZero"];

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
        let Ok(place) = QUEUE.try_acquire() else { return };
        note.truncate(note.floor_char_boundary(LONGEST_NOTE));
        let event =
            Event { type_, reason, note: Some(note), action: "Reconcile".into(), secondary: None };
        let (client, about) = (self.context.client.clone(), self.about.clone());
        let send = async move {
            // The request is made only when its turn has come, so that a long queue stays small.
            let record = async { Box::pin(record(client, event, about)).await };
            if let Err(error) = request::write(&EVENTS, record).await {
                info!(%error, "an event was not recorded");
            }
            drop(place);
        };
        tokio::spawn(send.in_current_span());
    }

    pub(super) fn master_change(&self, cause: Cause, seen: &Observed, record: &Record) {
        cause.change().inspect(|cause| self.context.metrics.count_master_change(cause));
        self.publish(Notice::master_change(cause, seen, record));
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
                    | condition::SECURED
                    | condition::PERMITTED,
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

async fn record(client: kube::Client, event: Event, about: ObjectReference) -> kube::Result<()> {
    // A shared recorder would merge two failovers into one event, and keep the first's text.
    match Recorder::new(client.clone(), REPORTER.into()).publish(&event, &about).await {
        Err(kube::Error::Api(status))
            if status.code == 403 && status.message.contains("cannot create") => {}
        outcome => return outcome,
    }
    // The Go operator's role allows events only in the core group.
    let api = Api::namespaced(client, about.namespace.as_deref().unwrap_or_default());
    let generate_name = about.name.as_ref().map(|name| format!("{name}-"));
    let now = Some(Time(Timestamp::now()));
    let event = v1::Event {
        metadata: ObjectMeta { generate_name, ..Default::default() },
        involved_object: about,
        type_: Some(format!("{:?}", event.type_)),
        reason: Some(event.reason),
        message: event.note,
        source: Some(EventSource { component: Some(REPORTER.into()), host: None }),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Default::default()
    };
    api.create(&PostParams::default(), &event).await.map(drop)
}
