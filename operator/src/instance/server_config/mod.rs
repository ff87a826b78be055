//! Keeps on every pod what each process holds for itself: users, the password, certificates and
//! settings. Each pod has a task of its own, so one that fails holds back no other.

mod accounts;
mod conditions;
mod keyring;
mod pod_sync;
mod wanted;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use kube::ResourceExt;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{Instrument, warn};

use super::state::reports::Configured;
use super::state::{Context, KubeState, live_read, pods};
use crate::k8s::Key;
use crate::k8s::request::SERVER_CONFIG;
use crate::k8s::retry::Retry;
use crate::k8s::secrets::REREAD;
use conditions::PodReports;
use dragonfly_server::{Endpoint, Keyring};
use pod_sync::{LastGood, PodSync, SyncReport};
use wanted::Wanted;
pub use wanted::selects;

/// What was changed on a server by hand is put right this much later at most.
const RECHECK: Duration = Duration::from_secs(30);
/// How long the opening of a door waits for the pod's users.
const PREPARATION: Duration = Duration::from_secs(5);

pub struct ServerConfig {
    context: Arc<Context>,
    key: Key,
    wanted: watch::Sender<Option<Arc<Wanted>>>,
    keyring: watch::Sender<Keyring>,
    last_good: Arc<Mutex<LastGood>>,
    /// By pod UID.
    tasks: Mutex<BTreeMap<String, SyncTask>>,
    /// Wakes the passes, which write the status.
    reported: Arc<Notify>,
}

struct SyncTask {
    endpoint: Endpoint,
    round: Arc<Round>,
    task: JoinHandle<()>,
}

struct Round {
    sync: tokio::sync::Mutex<PodSync>,
    report: watch::Sender<Option<SyncReport>>,
    hurry: Notify,
    reported: Arc<Notify>,
}

impl Drop for SyncTask {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl ServerConfig {
    pub fn new(context: &Arc<Context>, key: &Key, reported: Arc<Notify>) -> Self {
        Self {
            context: context.clone(),
            key: key.clone(),
            wanted: watch::Sender::default(),
            keyring: watch::Sender::default(),
            last_good: Arc::default(),
            tasks: Mutex::default(),
            reported,
        }
    }

    pub fn keyring(&self) -> watch::Receiver<Keyring> {
        self.keyring.subscribe()
    }

    fn tasks(&self) -> MutexGuard<'_, BTreeMap<String, SyncTask>> {
        crate::k8s::lock(&self.tasks)
    }

    /// Reads what is wanted, again whenever it may have changed.
    pub async fn run(&self, wake: &Notify) {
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

    /// Gives each pod a task. `returned` are the pods that have just begun to answer.
    pub fn attend(&self, state: &KubeState, returned: &[String]) {
        let mut tasks = self.tasks();
        tasks.retain(|uid, task| {
            state.pod(uid).and_then(pods::ip) == Some(task.endpoint.address.ip())
        });
        for (_, pod) in &state.pods {
            let endpoint = live_read::endpoint(
                self.context.api(&self.key),
                pod,
                self.keyring(),
                &SERVER_CONFIG,
            );
            let Some(endpoint) = endpoint else { continue };
            let uid = pod.uid().unwrap_or_default();
            let task = tasks.entry(uid.clone()).or_insert_with(|| {
                let sync = PodSync::new(
                    self.context.clone(),
                    self.key.clone(),
                    pod,
                    endpoint.clone(),
                    self.last_good.clone(),
                );
                let round = Arc::new(Round {
                    sync: sync.into(),
                    report: watch::Sender::default(),
                    hurry: Notify::new(),
                    reported: self.reported.clone(),
                });
                let task =
                    tokio::spawn(round.clone().repeat(self.wanted.subscribe()).in_current_span());
                SyncTask { endpoint, round, task }
            });
            if returned.contains(&uid) {
                task.round.hurry.notify_one();
            }
        }
    }

    /// Brings a pod up to date before its door is opened, or says why it must not be.
    pub async fn prepare(&self, uid: &str, generation: Option<i64>) -> Result<(), String> {
        let round =
            self.tasks().get(uid).map(|task| task.round.clone()).ok_or("it has no address")?;
        let prepared = async {
            self.wanted
                .subscribe()
                .wait_for(|wanted| {
                    wanted.as_ref().is_some_and(|wanted| wanted.generation >= generation)
                })
                .await
                .ok();
            round.once(&self.wanted.subscribe()).await?.stays_shut
        };
        timeout(PREPARATION, prepared)
            .await
            .unwrap_or_else(|_| Some("its users and settings are not yet known".into()))
            .map_or(Ok(()), Err)
    }

    /// The client limit that `spec.config` gives, once that has been read.
    pub fn client_limit(&self) -> Option<Option<u32>> {
        Some(self.wanted.borrow().as_ref()?.client_limit)
    }

    /// None until every pod has reported on this generation. It tells the users' statuses too.
    pub fn report(&self, state: &KubeState) -> Option<Configured> {
        let (wanted, tasks) = (self.wanted.borrow().clone()?, self.tasks());
        let reports = state.pods.iter().filter_map(|(_, pod)| {
            let report = tasks.get(&pod.uid()?)?.round.report.borrow().clone();
            Some((pod.name_any(), report)).filter(|_| !pods::is_terminating(pod))
        });
        let all = Some(PodReports { wanted, reports: reports.collect() })
            .filter(|all| all.are_complete(state.resource.metadata.generation))?;
        self.context.user_reports.set(&self.key, all.by_user());
        Some(Configured {
            configured: all.configured(),
            secured: all.secured(state, &self.context.settings.cluster),
            behind: all.reports.keys().map(|pod| (pod.clone(), all.behind(pod))).collect(),
        })
    }
}

impl Round {
    async fn once(&self, wanted: &watch::Receiver<Option<Arc<Wanted>>>) -> Option<SyncReport> {
        let mut sync = self.sync.lock().await;
        // Read with the lock held, or an older one could be pushed after a newer.
        let wanted = wanted.borrow().clone()?;
        let report = Box::pin(sync.push(&wanted)).await;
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
                Some(report) if !report.pending.is_empty() => retry.next_delay(),
                _ => RECHECK,
            };
            let due = report.and_then(|report| report.due).map(pod_sync::time_until);
            tokio::select! {
                () = sleep(due.map_or(pause, |due| due.min(pause))) => {}
                () = self.hurry.notified() => retry.reset(),
                _ = wanted.changed() => retry.reset(),
            }
        }
    }
}
