//! Brings one pod up to date: its settings and certificates here, its users in `accounts`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use dragonfly_api::{PodId, keys};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;

use super::accounts;
use super::wanted::{Mounted, UserLogin, Wanted};
use crate::build::arguments::Flags;
use crate::instance::error::Error;
use crate::instance::state::{Context, pods};
use crate::k8s::Key;
use crate::k8s::request::SERVER_CONFIG;
use dragonfly_server::{self as server, CLIENT_PORT, Endpoint, Session, tls};

/// A pod's script reads the client CA's file this often at least.
const DIGEST_LAG: Duration = Duration::from_millis(3500);

/// What must be undone on a pod one day, so that no operator has to remember it. It is written
/// before the change that it describes, and the write makes kubelet deliver changed files at once.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Changes {
    /// Each name that came from a `DragonflyUser`, with that resource's.
    pub users: BTreeMap<String, String>,
    pub file_users: BTreeSet<String>,
    /// Each changed setting's value before the first change.
    originals: BTreeMap<String, String>,
    /// Until when the former password works, in Unix time.
    pub overlap_ends: i64,
    /// The versions of the Secrets that are mounted.
    files: Vec<String>,
}

impl Changes {
    pub fn of(pod: &Pod) -> Self {
        let changes = pod.annotations().get(keys::APPLIED);
        changes.and_then(|changes| serde_json::from_str(changes).ok()).unwrap_or_default()
    }
}

/// What some server of the instance last took, for one that starts while the input is bad.
#[derive(Default)]
pub struct LastGood {
    /// By the name of the `DragonflyUser`.
    pub logins: BTreeMap<String, UserLogin>,
    settings: BTreeMap<String, String>,
}

/// One thing that a pod lacks.
#[derive(Clone, Debug, PartialEq)]
pub struct Pending {
    /// Such as `password`, or `user app`. Empty stands for everything.
    pub what: String,
    /// The condition's reason, if the input is at fault. Otherwise it is a matter of time.
    pub fault: Option<&'static str>,
    pub why: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SyncReport {
    pub serial: u64,
    pub pending: Vec<Pending>,
    /// Why the door must stay shut.
    pub stays_shut: Option<String>,
    /// When there is more to do, in Unix time.
    pub due: Option<i64>,
    /// Why its client port takes commands with no password, although the spec has one.
    pub asks_no_password: Option<&'static str>,
}

impl SyncReport {
    pub fn lacks(
        &mut self,
        what: impl Into<String>,
        fault: Option<&'static str>,
        why: impl Into<String>,
    ) {
        self.pending.push(Pending { what: what.into(), fault, why: why.into() });
    }
}

pub fn time_until(time: i64) -> Duration {
    Duration::from_secs(time.saturating_sub(Timestamp::now().as_second()).max(1).unsigned_abs())
}

/// What is known of one process, for as long as the connection to it lasts.
#[derive(Default)]
pub struct KnownState {
    /// Each setting as it was asked for, and as the server then showed it.
    settings: BTreeMap<String, (String, String)>,
    /// The versions of the certificate and the CA that it is known to use.
    tls: Vec<String>,
    pub accounts: accounts::KnownAccounts,
}

pub struct PodSync {
    context: Arc<Context>,
    key: Key,
    pub pod: PodId,
    pub flags: Flags,
    /// The Secrets that the pod mounts.
    secrets: Vec<String>,
    pub endpoint: Endpoint,
    session: Option<Session>,
    pub known: KnownState,
    pub changes: Changes,
    /// The client CA's version, and when that last changed.
    authority: Option<(String, Option<Instant>)>,
    last_good: Arc<Mutex<LastGood>>,
}

impl PodSync {
    pub fn new(
        context: Arc<Context>,
        key: Key,
        pod: &Pod,
        endpoint: Endpoint,
        last_good: Arc<Mutex<LastGood>>,
    ) -> Self {
        let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        Self {
            context,
            key,
            pod: pods::id(pod),
            flags: pods::flags(pod),
            secrets: volumes
                .filter_map(|volume| volume.secret.as_ref()?.secret_name.clone())
                .collect(),
            endpoint,
            session: None,
            known: KnownState::default(),
            changes: Changes::of(pod),
            authority: None,
            last_good,
        }
    }

    pub fn last_good(&self) -> MutexGuard<'_, LastGood> {
        crate::k8s::lock(&self.last_good)
    }

    pub async fn push(&mut self, wanted: &Wanted) -> SyncReport {
        let fresh = || SyncReport { serial: wanted.serial, ..SyncReport::default() };
        let has_work = !wanted.settings.is_empty()
            || wanted.certificate.is_some()
            || accounts::are_wanted(wanted)
            || self.changes != Changes::default();
        if wanted.paused || !has_work {
            return fresh();
        }
        loop {
            let (mut report, was_connected) = (fresh(), self.session.is_some());
            let Err(error) = self.attempt(wanted, &mut report).await else { return report };
            // A kept connection may lead to a process that has ended.
            if !was_connected {
                report.pending.clear();
                report.lacks("", None, error.to_string());
                return SyncReport { stays_shut: Some(error.to_string()), ..report };
            }
        }
    }

    async fn attempt(&mut self, wanted: &Wanted, report: &mut SyncReport) -> Result<(), Error> {
        let session = match self.session.take() {
            Some(session) => session,
            None => {
                self.known = KnownState::default();
                self.connect().await.map_err(|error| self.failed(error))?
            }
        };
        self.context.leadership.is_held().then_some(()).ok_or(Error::NotLeading)?;
        let versions = [
            wanted.acl_file.as_ref().map(|file| &file.version),
            wanted.certificate.as_ref().map(|file| &file.version),
            wanted.authority.as_ref().map(|file| &file.version),
        ];
        self.annotate(|changes| changes.files = versions.into_iter().flatten().cloned().collect())
            .await?;
        self.push_settings(&session, wanted, report).await?;
        self.push_accounts(&session, wanted, report).await?;
        self.push_certificates(&session, wanted, report)
            .await
            .map_err(|error| self.failed(error))?;
        self.session = Some(session);
        Ok(())
    }

    async fn connect(&self) -> Result<Session, server::Error> {
        let session = Session::open(&self.endpoint).await?;
        // Logging in has checked it already.
        if self.endpoint.protection.password_key.is_none() {
            self.endpoint.check_address().await?;
        }
        Ok(session)
    }

    pub fn failed(&self, error: server::Error) -> Error {
        Error::Server(self.pod.name.clone(), error)
    }

    pub async fn annotate(&mut self, change: impl FnOnce(&mut Changes)) -> Result<(), Error> {
        let mut changes = self.changes.clone();
        change(&mut changes);
        if changes != self.changes {
            let text = (changes != Changes::default()).then(|| json!(changes).to_string());
            let patch = Patch::Merge(
                json!({"metadata": {"uid": self.pod.uid, "annotations": {keys::APPLIED: text}}}),
            );
            SERVER_CONFIG
                .write(self.context.api::<Pod>(&self.key).patch(
                    &self.pod.name,
                    &PatchParams::default(),
                    &patch,
                ))
                .await?;
            self.changes = changes;
        }
        Ok(())
    }

    /// An outdated pod may mount another Secret, or none.
    pub fn mounted<'a, T>(&self, file: &'a Option<Mounted<T>>) -> Option<&'a Mounted<T>> {
        file.as_ref().filter(|file| self.secrets.contains(&file.secret))
    }

    async fn push_settings(
        &mut self,
        session: &Session,
        wanted: &Wanted,
        report: &mut SyncReport,
    ) -> Result<(), Error> {
        for (name, value) in &wanted.settings {
            let what = format!("spec.config[{name:?}]");
            let Some(before) = session.setting(name).await.map_err(|error| self.failed(error))?
            else {
                report.lacks(what, Some("InvalidSetting"), "the server has no such setting that can change while it runs; correct the name, or give it in spec.args");
                continue;
            };
            if self.known.settings.get(name) == Some(&(value.clone(), before.clone())) {
                continue;
            }
            self.annotate(|changes| {
                _ = changes.originals.entry(name.clone()).or_insert(before.clone())
            })
            .await?;
            let fallback = self.last_good().settings.get(name).cloned().unwrap_or(before);
            match set(session, name, value, &fallback).await.map_err(|error| self.failed(error))? {
                Ok(shown) => {
                    self.known.settings.insert(name.clone(), (value.clone(), shown));
                    self.last_good().settings.insert(name.clone(), value.clone());
                }
                Err(refusal) => report.lacks(
                    what,
                    Some("InvalidSetting"),
                    format!(
                        "correct the value, or give it in spec.args; the server says: {refusal}"
                    ),
                ),
            }
        }
        for (name, original) in self
            .changes
            .originals
            .clone()
            .into_iter()
            .filter(|(name, _)| !wanted.settings.contains_key(name))
        {
            // A refusal means that it never changed.
            set(session, &name, &original, &original)
                .await
                .map_err(|error| self.failed(error))?
                .ok();
            self.known.settings.remove(&name);
            self.last_good().settings.remove(&name);
            self.annotate(|changes| drop(changes.originals.remove(&name))).await?;
        }
        Ok(())
    }

    /// Whether the pod's script may not have looked at the client CA since that changed.
    fn is_digest_stale(&mut self, version: &str) -> bool {
        let (known, changed) = self.authority.get_or_insert_with(|| (version.into(), None));
        if known != version {
            (*known, *changed) = (version.into(), Some(Instant::now()));
        }
        changed.is_some_and(|changed| changed.elapsed() < DIGEST_LAG)
    }

    /// A reload drops no connection, so it is repeated until the new files are seen in use.
    async fn push_certificates(
        &mut self,
        session: &Session,
        wanted: &Wanted,
        report: &mut SyncReport,
    ) -> Result<(), server::Error> {
        let is_stale =
            wanted.authority.as_ref().is_some_and(|ca| self.is_digest_stale(&ca.version));
        let Some(certificate) = self.mounted(&wanted.certificate).filter(|_| wanted.may_reload)
        else {
            return Ok(());
        };
        let authority = self.mounted(&wanted.authority);
        let versions: Vec<_> = [&certificate.version]
            .into_iter()
            .chain(authority.map(|ca| &ca.version))
            .cloned()
            .collect();
        if self.known.tls == versions {
            return Ok(());
        }
        // A handshake does not show which CA a server trusts, so the pod's script tells what it has.
        // Where none tells, each recheck reloads.
        let is_delivered = match authority {
            Some(authority) => session
                .delivered_authority()
                .await?
                .map(|digest| !is_stale && digest == authority.content),
            None => Some(true),
        };
        // The file may hold a CA that was refused, and that would lock out the operator and the replicas.
        if is_delivered == Some(false) {
            report.lacks("client CA", None, "kubelet has not delivered it yet");
            return Ok(());
        }
        if let Err(error) = session.set("tls", "true").await {
            report.lacks(
                "certificate",
                Some("InvalidCertificate"),
                format!("the server keeps its former one: {}", error.into_refusal()?),
            );
            return Ok(());
        }
        if session.setting("maxclients").await?.as_deref() == Some("0") {
            report.lacks("certificate", None, "it is checked once the pod serves");
            return Ok(());
        }
        let port =
            self.flags.value("port").and_then(|port| port.parse().ok()).unwrap_or(CLIENT_PORT);
        match tls::presents(SocketAddr::new(self.endpoint.address.ip(), port), &certificate.content)
            .await
        {
            Ok(true) if is_delivered == Some(true) => self.known.tls = versions,
            Ok(true) => {}
            Ok(false) => report.lacks("certificate", None, "kubelet has not delivered it yet"),
            Err(error) => report.lacks(
                "certificate",
                None,
                format!("it is reloaded, but cannot be checked on port {port}: {error}"),
            ),
        }
        Ok(())
    }
}

/// Gives the value as the server shows it, or its refusal. A refused value can stick, so then
/// `fallback` is set.
async fn set(
    session: &Session,
    name: &str,
    value: &str,
    fallback: &str,
) -> Result<Result<String, String>, server::Error> {
    match session.set(name, value).await {
        Ok(()) => Ok(Ok(session.setting(name).await?.unwrap_or_default())),
        Err(error) => {
            let refusal = error.into_refusal()?;
            session.set(name, fallback).await.or_else(server::Error::unless_refusal)?;
            Ok(Err(refusal))
        }
    }
}
