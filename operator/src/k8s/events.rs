//! Publishes events, and writes each to the log.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex};

use k8s_openapi::api::core::v1::{self, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use kube::api::{Api, ObjectMeta, PostParams};
use kube::runtime::events::{Event, EventType, Recorder};
use tokio::sync::Semaphore;
use tracing::{Instrument, info, warn};

use super::request::EVENTS;

/// Room for the events that wait to be sent. Any more are only logged.
static QUEUE: Semaphore = Semaphore::const_new(2048);
/// A recorder keeps each event for minutes, to count repeats. It is replaced after this many.
const REMEMBERED: usize = 256;
const REPORTER: &str = "dragonfly-operator";
/// The API server's limit, in bytes.
const LONGEST_NOTE: usize = 1024;

pub fn normal(reason: &str, note: String) -> Event {
    let (reason, action) = (reason.into(), "Reconcile".into());
    Event { type_: EventType::Normal, reason, note: Some(note), action, secondary: None }
}

pub fn warning(reason: &str, note: String) -> Event {
    Event { type_: EventType::Warning, ..normal(reason, note) }
}

#[derive(Clone)]
pub struct Events {
    client: Client,
    /// With how many events it has taken.
    recorder: Arc<Mutex<(Recorder, usize)>>,
}

impl Events {
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            recorder: Arc::new(Mutex::new((Recorder::new(client.clone(), REPORTER.into()), 0))),
        }
    }

    /// Sent in the background: no step waits for an event, or fails with it.
    pub fn publish(&self, about: &ObjectReference, mut event: Event) {
        let (reason, note) = (&event.reason, event.note.get_or_insert_default());
        match event.type_ {
            EventType::Normal => info!(reason, "{note}"),
            EventType::Warning => warn!(reason, "{note}"),
        }
        let Ok(place) = QUEUE.try_acquire() else { return };
        note.truncate(note.floor_char_boundary(LONGEST_NOTE));
        // The recorder would count two failovers as one series, and keep the first's note.
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(note);
        event.secondary =
            Some(ObjectReference { name: Some(format!("{digest:x}")), ..Default::default() });
        let (events, about) = (self.clone(), about.clone());
        let send = async move {
            // The request is made only when its turn has come, so that a long queue stays small.
            let record = async { Box::pin(events.record(event, about)).await };
            if let Err(error) = EVENTS.write(record).await {
                info!(%error, "an event was not recorded");
            }
            drop(place);
        };
        tokio::spawn(send.in_current_span());
    }

    fn recorder(&self) -> Recorder {
        let (recorder, count) = &mut *super::lock(&self.recorder);
        *count += 1;
        if *count % REMEMBERED == 0 {
            *recorder = Recorder::new(self.client.clone(), REPORTER.into());
        }
        recorder.clone()
    }

    async fn record(self, event: Event, about: ObjectReference) -> kube::Result<()> {
        match self.recorder().publish(&event, &about).await {
            Err(kube::Error::Api(status))
                if status.code == 403 && status.message.contains("cannot create") => {}
            outcome => return outcome,
        }
        // The Go operator's role allows events only in the core group.
        let api = Api::namespaced(self.client, about.namespace.as_deref().unwrap_or_default());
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
}
