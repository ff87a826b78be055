//! Keeps on every pod what each process holds for itself: users, the password, certificates and
//! settings. Each pod has a task of its own, so one that fails holds back no other.

mod accounts;
mod findings;
mod keyring;
mod push;
mod wanted;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kube::ResourceExt;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{Instrument, warn};

use super::snapshot::Snapshot;
use super::{Context, Key, pods};
use crate::request::DELIVERY;
use crate::retry::Retry;
use crate::server::{Endpoint, Keyring};
pub(super) use findings::Findings;
use push::{Proven, Pusher, Report};
use wanted::Wanted;
pub(super) use wanted::selects;

/// What was changed on a server by hand is put right this much later at most.
const RECHECK: Duration = Duration::from_secs(30);
/// The Secrets are read again this often, in case they cannot be watched.
const REREAD: Duration = Duration::from_secs(300);
/// How long the opening of a door waits for the pod's users.
const PREPARATION: Duration = Duration::from_secs(5);

pub(super) struct Access {
    context: Arc<Context>,
    key: Key,
    wanted: watch::Sender<Option<Arc<Wanted>>>,
    keyring: watch::Sender<Keyring>,
    proven: Arc<Mutex<Proven>>,
    /// By pod UID.
    couriers: Mutex<BTreeMap<String, Courier>>,
    /// Wakes the passes, which write the status.
    reported: Arc<Notify>,
}

struct Courier {
    endpoint: Endpoint,
    round: Arc<Round>,
    task: JoinHandle<()>,
}

struct Round {
    pusher: tokio::sync::Mutex<Pusher>,
    report: watch::Sender<Option<Report>>,
    hurry: Notify,
    reported: Arc<Notify>,
}

impl Drop for Courier {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Access {
    pub(super) fn new(context: &Arc<Context>, key: &Key, reported: Arc<Notify>) -> Self {
        Self {
            context: context.clone(),
            key: key.clone(),
            wanted: watch::Sender::default(),
            keyring: watch::Sender::default(),
            proven: Arc::default(),
            couriers: Mutex::default(),
            reported,
        }
    }

    pub(super) fn keyring(&self) -> watch::Receiver<Keyring> {
        self.keyring.subscribe()
    }

    fn couriers(&self) -> MutexGuard<'_, BTreeMap<String, Courier>> {
        self.couriers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads what is wanted, again whenever it may have changed.
    pub(super) async fn run(&self, wake: &Notify) {
        let mut retry = Retry::new(Duration::from_millis(100), Duration::from_secs(5));
        loop {
            let inputs = wanted::inputs(&self.context, &self.key);
            let last = self.wanted.borrow().clone();
            let gathering = async {
                // First, since a failover needs it and nothing else that is read here.
                let known = self.keyring.borrow().clone();
                self.keyring
                    .send_replace(keyring::complete(&self.context, &self.key, known).await?);
                wanted::gather(&self.context, &self.key, last.as_deref()).await
            };
            match Box::pin(gathering).await {
                Ok(wanted) => {
                    self.keyring.send_modify(|keyring| keyring::renew(keyring, &wanted));
                    self.wanted.send_replace(Some(Arc::new(wanted)));
                    self.reported.notify_one();
                    retry.reset();
                }
                Err(error) => {
                    warn!(%error, "cannot read the Secrets; trying on");
                    sleep(retry.next_delay()).await;
                    continue;
                }
            }
            let due = Instant::now() + REREAD;
            while wanted::inputs(&self.context, &self.key) == inputs
                && timeout_at(due, wake.notified()).await.is_ok()
            {}
        }
    }

    /// Gives each pod a courier. `returned` are the pods that have just begun to answer.
    pub(super) fn attend(&self, snapshot: &Snapshot, returned: &[String]) {
        let mut couriers = self.couriers();
        couriers.retain(|uid, courier| {
            snapshot.pod(uid).and_then(pods::ip) == Some(courier.endpoint.address.ip())
        });
        for (_, pod) in &snapshot.pods {
            let endpoint = pods::endpoint(pod, self.keyring(), &self.context.client, &DELIVERY);
            let Some(endpoint) = endpoint else { continue };
            let uid = pod.uid().unwrap_or_default();
            let courier = couriers.entry(uid.clone()).or_insert_with(|| {
                let pusher = Pusher::new(
                    self.context.clone(),
                    self.key.clone(),
                    pod,
                    endpoint.clone(),
                    self.proven.clone(),
                );
                let round = Arc::new(Round {
                    pusher: pusher.into(),
                    report: watch::Sender::default(),
                    hurry: Notify::new(),
                    reported: self.reported.clone(),
                });
                let task =
                    tokio::spawn(round.clone().repeat(self.wanted.subscribe()).in_current_span());
                Courier { endpoint, round, task }
            });
            if returned.contains(&uid) {
                courier.round.hurry.notify_one();
            }
        }
    }

    /// Brings a pod up to date before its door is opened, or says why it must stay shut.
    pub(super) async fn prepare(&self, uid: &str, generation: Option<i64>) -> Result<(), String> {
        let round = self
            .couriers()
            .get(uid)
            .map(|courier| courier.round.clone())
            .ok_or("it has no address")?;
        let prepared = async {
            self.wanted
                .subscribe()
                .wait_for(|wanted| {
                    wanted.as_ref().is_some_and(|wanted| wanted.generation >= generation)
                })
                .await
                .ok();
            round.once(&self.wanted.subscribe()).await?.bar
        };
        timeout(PREPARATION, prepared)
            .await
            .unwrap_or_else(|_| Some("its users and settings are not yet known".into()))
            .map_or(Ok(()), Err)
    }

    pub(super) fn is_known(&self) -> bool {
        self.wanted.borrow().is_some()
    }

    /// The client limit that `spec.config` gives.
    pub(super) fn client_limit(&self) -> Option<u32> {
        self.wanted.borrow().as_ref()?.client_limit
    }

    /// None until what is wanted has been read.
    pub(super) fn findings(&self, snapshot: &Snapshot) -> Option<Findings> {
        let (wanted, couriers) = (self.wanted.borrow().clone()?, self.couriers());
        let reports = snapshot.pods.iter().filter_map(|(_, pod)| {
            let report = couriers.get(&pod.uid()?)?.round.report.borrow().clone();
            Some((pod.name_any(), report)).filter(|_| !pods::is_terminating(pod))
        });
        let reports = reports.collect();
        Some(Findings { wanted, reports })
    }
}

impl Round {
    async fn once(&self, wanted: &watch::Receiver<Option<Arc<Wanted>>>) -> Option<Report> {
        let mut pusher = self.pusher.lock().await;
        // Read with the lock held, or an older one could be pushed after a newer.
        let wanted = wanted.borrow().clone()?;
        let report = Box::pin(pusher.push(&wanted)).await;
        if self.report.send_replace(Some(report.clone())).as_ref() != Some(&report) {
            self.reported.notify_one();
        }
        Some(report)
    }

    async fn repeat(self: Arc<Self>, mut wanted: watch::Receiver<Option<Arc<Wanted>>>) {
        let mut retry = Retry::new(Duration::from_millis(250), Duration::from_secs(10));
        loop {
            wanted.mark_unchanged();
            let report = self.once(&wanted).await;
            let pause = match &report {
                Some(report) if !report.lags.is_empty() => retry.next_delay(),
                _ => RECHECK,
            };
            let due = report.and_then(|report| report.due).map(push::time_until);
            tokio::select! {
                () = sleep(due.map_or(pause, |due| due.min(pause))) => {}
                () = self.hurry.notified() => retry.reset(),
                _ = wanted.changed() => retry.reset(),
            }
        }
    }
}
