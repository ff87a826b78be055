//! The operator's connections to one instance's servers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::pods;
use super::snapshot::Snapshot;
use super::storage::{self, Place};
use crate::election::{Member, Observed, Plan, Report, Verdict};
use crate::server::{
    self, Contact, ENDS_ON_FAILED_LOAD, Endpoint, Heartbeat, Keyring, MASTER_BEAT, REPLICA_BEAT,
    Reading, Saves, Session, Version,
};

/// A reading that takes this long has the heartbeat find out why.
const SLOW: Duration = Duration::from_millis(100);
/// A pod's script dates the snapshot within this time of the process's start, or never.
const DATING: Duration = Duration::from_secs(6);

pub(super) struct Peers {
    /// By pod UID.
    all: BTreeMap<String, Box<Peer>>,
    wake: Arc<Notify>,
    keyring: watch::Receiver<Keyring>,
    /// The UID of the pod that gets the fast beat.
    master: Option<String>,
}

pub(super) struct Peer {
    pub endpoint: Endpoint,
    heartbeat: Heartbeat,
    /// The connection on which the last report was read.
    session: Option<Session>,
    following: Option<JoinHandle<()>>,
    report: Report,
    pub version: Option<Version>,
    pub saves: Saves,
    pub client_limit: Option<u32>,
    /// It has answered on a new connection, or its door has opened.
    has_returned: bool,
    /// Why a server that replies gave no report.
    pub complaint: Option<String>,
}

impl Peers {
    pub(super) fn new(wake: Arc<Notify>, keyring: watch::Receiver<Keyring>) -> Self {
        Self { all: BTreeMap::new(), wake, keyring, master: None }
    }

    /// The UIDs of the pods that may be new processes, or were out of reach, since the last call.
    pub(super) fn take_returned(&mut self) -> Vec<String> {
        let returned = self
            .all
            .iter_mut()
            .filter_map(|(uid, peer)| std::mem::take(&mut peer.has_returned).then_some(uid));
        returned.cloned().collect()
    }

    pub(super) fn wake(&self) -> &Arc<Notify> {
        &self.wake
    }

    pub(super) fn get(&self, uid: &str) -> Option<&Peer> {
        self.all.get(uid).map(Box::as_ref)
    }

    /// Asks all pods at once, so that a dead one costs one wait at most.
    pub(super) async fn ask(&mut self, snapshot: &Snapshot) {
        self.all.retain(|uid, peer| {
            snapshot.pod(uid).and_then(pods::ip) == Some(peer.endpoint.address.ip())
        });
        for (_, pod) in &snapshot.pods {
            if let Some(endpoint) = pods::endpoint(pod, self.keyring.clone()) {
                self.all
                    .entry(pods::id(pod).uid)
                    .or_insert_with(|| Box::new(Peer::new(endpoint, self.wake.clone())));
            }
        }
        join_all(self.all.values_mut().map(|peer| peer.ask())).await;
    }

    pub(super) fn members(&self, snapshot: &Snapshot) -> Vec<Member> {
        let member = |(ordinal, pod): &(u32, Arc<_>)| {
            let peer = self.get(&pods::id(pod).uid);
            let report = peer.map_or(Report::Down, |peer| peer.report(pods::dates_snapshot(pod)));
            // A mesh's proxy takes connections for a server that has ended.
            let report = if report == Report::Busy(Duration::ZERO) && pods::has_ended(pod) {
                Report::Down
            } else {
                report
            };
            let is_old = peer
                .and_then(|peer| peer.version)
                .is_some_and(|version| version < ENDS_ON_FAILED_LOAD);
            let hides_failed_load = is_old && matches!(storage::place(pod), Some(Place::Bucket(_)));
            Member { hides_failed_load, ..pods::member(pod, *ordinal, report, snapshot) }
        };
        snapshot.pods.iter().map(member).collect()
    }

    /// Beats fast on the master and arms its self-fence. With no master, the arming stays as it is.
    pub(super) fn set_paces(&mut self, seen: &Observed, plan: &Plan, slowdown: u32) {
        let (master, guard) = match &plan.verdict {
            Verdict::Master { pod, .. } => (Some(pod), Some(plan.guard)),
            Verdict::Promoting(pod) => (Some(pod), None),
            Verdict::Standby { front, .. } => (front.as_ref(), Some(0)),
            Verdict::Waiting(_) => (seen.latest_record().master.as_ref(), None),
        };
        self.master = master.map(|pod| pod.uid.clone());
        for (uid, peer) in &self.all {
            let is_master = master.is_some_and(|pod| pod.uid == *uid);
            // A replaced master that has not been reached must stay armed.
            let is_replica =
                matches!(&peer.report, Report::Answered(server) if !server.is_master());
            let guard = if is_master { guard } else { is_replica.then_some(0) };
            peer.heartbeat
                .set_pace(if is_master { MASTER_BEAT } else { REPLICA_BEAT } * slowdown, guard);
        }
    }

    pub(super) fn misses_master(&self) -> bool {
        let master = self.master.as_ref().and_then(|uid| self.get(uid));
        master.is_some_and(|peer| *peer.heartbeat.contact().borrow() != Contact::Answering)
    }

    pub(super) fn session(&self, uid: &str) -> Option<Session> {
        self.get(uid)?.session.clone()
    }

    /// Hands the pod's connection to a `REPLICAOF`, which may outlast many passes.
    pub(super) fn start_following<F>(&mut self, uid: &str, follow: impl FnOnce(Session) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let Some(peer) = self.all.get_mut(uid) else { return };
        let Some(follow) = peer.session.take().map(follow) else { return };
        let wake = self.wake.clone();
        peer.following = Some(tokio::spawn(async move {
            follow.await;
            wake.notify_one();
        }));
    }
}

impl Peer {
    fn new(endpoint: Endpoint, wake: Arc<Notify>) -> Self {
        let heartbeat = Heartbeat::start(endpoint.clone(), wake);
        Self {
            endpoint,
            heartbeat,
            client_limit: None,
            has_returned: false,
            session: None,
            following: None,
            report: Report::Down,
            version: None,
            saves: Saves::default(),
            complaint: None,
        }
    }

    /// A snapshot counts as loading until it is dated, so that it is ranked by its time.
    fn report(&self, will_be_dated: bool) -> Report {
        let mut report = self.report.clone();
        if let Report::Answered(server) = &mut report {
            let is_new = server.is_master() && !server.open && server.offset == Some(0);
            let started = self.session.as_ref().and_then(|session| session.started);
            let is_undated = server.keys > 0 && server.may_save == Some(true);
            server.loading |= will_be_dated
                && is_new
                && is_undated
                && started.is_some_and(|started| started.elapsed() < DATING);
        }
        report
    }

    async fn ask(&mut self) {
        // Looked at first: one that ends during the reading may not show in it.
        let following = self.following.as_ref().is_some_and(|task| !task.is_finished());
        let mut contact = self.heartbeat.contact();
        let unanswered = async {
            match contact.wait_for(|contact| *contact != Contact::Answering).await.as_deref() {
                Ok(Contact::Refused) => Report::Down,
                Ok(Contact::Silent(lasted)) => Report::Silent(*lasted),
                Ok(Contact::Busy(lasted)) => Report::Busy(*lasted),
                _ => Report::Busy(Duration::ZERO),
            }
        };
        let hurry = async {
            sleep(SLOW).await;
            self.heartbeat.hurry();
            std::future::pending().await
        };
        self.complaint = None;
        self.report = tokio::select! {
            biased;
            report = unanswered => report,
            reading = read(&self.endpoint, self.session.take(), &mut self.version) => match reading {
                Ok((session, is_new, Reading { mut server, saves, client_limit })) => {
                    self.has_returned |= is_new || client_limit != self.client_limit;
                    (self.session, self.saves, self.client_limit) = (Some(session), saves, client_limit);
                    server.pending_follow = server.pending_follow.or(following.then_some(Duration::ZERO));
                    Report::Answered(server)
                }
                Err(server::Error::Refused) => Report::Down,
                Err(server::Error::Connect(_)) => Report::Silent(Duration::ZERO),
                Err(error) => {
                    self.complaint = error.is_answer().then(|| error.to_string());
                    Report::Busy(Duration::ZERO)
                }
            },
            never = hurry => never,
        };
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.following.iter().for_each(JoinHandle::abort);
    }
}

/// Also says whether the connection is new.
async fn read(
    endpoint: &Endpoint,
    kept: Option<Session>,
    version: &mut Option<Version>,
) -> Result<(Session, bool, Reading), server::Error> {
    if let Some(session) = kept {
        match session.read().await {
            Err(server::Error::Command(_)) => {}
            reading => return reading.map(|reading| (session, false, reading)),
        }
    }
    let session = Session::open(endpoint).await?;
    *version = session.version;
    let reading = session.read().await?;
    Ok((session, true, reading))
}
