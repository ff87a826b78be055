//! Asks each of an instance's servers what it is, over connections that last from pass to pass.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dragonfly_api::keys;
use dragonfly_planner::{Member, Observed, Place, Plan, Report, Server, Timeouts, Verdict};
use dragonfly_server::{
    self as server, Contact, ENDS_ON_FAILED_LOAD, Endpoint, Heartbeat, MASTER_BEAT, REPLICA_BEAT,
    Reading, Saves, Session, Version,
};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::background::Background;
use super::environment::Servers;
use crate::instance::state::reports::ServerDetails;
use crate::instance::state::{KubeState, pods, snapshot_location};

/// A reading that takes this long has the heartbeat find out why.
const SLOW: Duration = Duration::from_millis(100);
/// A pod's script dates and checks the snapshot within this time of the process's start, or never.
const DATING: Duration = Duration::from_secs(30);
/// The same for a server with no keys, which most likely had no snapshot.
const DATING_WHEN_EMPTY: Duration = Duration::from_secs(3);
/// A server listens this long after its start at the latest.
const STARTING: Duration = Duration::from_secs(5);

pub struct Connections {
    /// By pod UID.
    all: BTreeMap<String, Box<Connection>>,
    wake: Arc<Notify>,
    /// The UID of the pod that gets the fast beat.
    master: Option<String>,
    /// Before its next report, each pod is to lose the sessions of the leader before.
    pub closes_other_sessions: bool,
}

pub struct Connection {
    pub endpoint: Endpoint,
    heartbeat: Heartbeat,
    /// The connection on which the last report was read.
    session: Option<Session>,
    following: Option<Background<bool>>,
    /// Before the report was taken.
    was_reached: bool,
    /// The time for which readings have waited in vain, since the last that worked.
    unread_for: Duration,
    report: Report,
    pub details: ServerDetails,
    pub client_limit: Option<u32>,
    /// It has answered on a new connection, or its door has opened.
    has_returned: bool,
    has_closed_others: bool,
    /// The last report came on a session that was opened for it.
    is_session_new: bool,
}

impl Connections {
    pub fn new(wake: Arc<Notify>) -> Self {
        Self { all: BTreeMap::new(), wake, master: None, closes_other_sessions: false }
    }

    pub fn details(&self) -> BTreeMap<String, ServerDetails> {
        self.all.iter().map(|(uid, connection)| (uid.clone(), connection.details.clone())).collect()
    }

    /// The UIDs of the pods that may be new processes, or were out of reach, since the last call.
    pub fn take_returned(&mut self) -> Vec<String> {
        let returned = self.all.iter_mut().filter_map(|(uid, connection)| {
            std::mem::take(&mut connection.has_returned).then_some(uid)
        });
        returned.cloned().collect()
    }

    pub fn wake(&self) -> &Arc<Notify> {
        &self.wake
    }

    pub fn get(&self, uid: &str) -> Option<&Connection> {
        self.all.get(uid).map(Box::as_ref)
    }

    fn to(&self, pod: &Pod) -> Option<&Connection> {
        let connection = self.get(pod.metadata.uid.as_ref()?)?;
        (pods::ip(pod) == Some(connection.endpoint.address.ip())).then_some(connection)
    }

    /// Closes those that no view has. While a watch is late, the cache and the live read have other
    /// pods, and a heartbeat that began anew with each would never time a failure.
    pub fn keep(&mut self, views: &[&KubeState]) {
        self.all.retain(|uid, connection| views.iter().any(|state| connection.is_in(state, uid)));
    }

    /// Asks all pods at once, so that a dead one costs one wait at most.
    pub async fn observe(&mut self, servers: &impl Servers, state: &KubeState) {
        for (_, pod) in &state.pods {
            let uid = pods::id(pod).uid;
            if self.to(pod).is_none()
                && let Some(endpoint) = servers.endpoint(pod)
            {
                let connection =
                    Connection::new(endpoint, self.wake.clone(), servers.was_reached(&uid));
                self.all.insert(uid, Box::new(connection));
            }
        }
        let asked = self.all.iter_mut().filter(|(uid, connection)| connection.is_in(state, uid));
        join_all(asked.map(|(_, connection)| connection.ask(self.closes_other_sessions))).await;
        let answered = self.all.iter().filter(|(uid, connection)| {
            connection.is_in(state, uid) && matches!(connection.report, Report::Answered(_))
        });
        answered.for_each(|(uid, _)| servers.note_reached(uid));
    }

    /// Asks the same pods again, and says whether nothing but ordinary writes has happened.
    pub async fn are_unchanged(&mut self, servers: &impl Servers) -> bool {
        let ask = async |connection: &mut Connection| {
            let before = connection.outline();
            connection.ask(false).await;
            before.is_some() && connection.outline() == before && !connection.has_returned
        };
        let unchanged = join_all(self.all.values_mut().map(|connection| ask(connection))).await;
        let all = || self.all.values().filter_map(|connection| connection.server());
        let Some(master) = all().find(|server| server.is_master()) else { return false };
        if unchanged.contains(&false) || all().any(|server| server.differs_from(master)) {
            return false;
        }
        self.all.keys().for_each(|uid| servers.note_reached(uid));
        true
    }

    pub fn members(&self, state: &KubeState, now: Timestamp) -> Vec<Member> {
        let has_history = state.resource.status.record.is_some();
        let member = |(ordinal, pod): &(u32, Arc<Pod>)| {
            let connection = self.to(pod);
            let report = connection.map_or(Report::Down, |connection| {
                connection.report(pods::dates_snapshot(pod), has_history)
            });
            let is_new =
                !pods::has_condition(pod, "Ready") && !pod.labels().contains_key(keys::ROLE);
            let report = match report {
                Report::Blocked(lasted)
                    if !pods::is_running(pod) || (is_new && lasted < STARTING) =>
                {
                    Report::Down
                }
                // A mesh's proxy takes connections for a server that has ended.
                Report::Busy(Duration::ZERO) if pods::has_ended(pod) => Report::Down,
                report => report,
            };
            let was_reached = connection.is_some_and(|connection| connection.was_reached);
            let is_old = connection
                .and_then(|connection| connection.details.version)
                .is_some_and(|version| version < ENDS_ON_FAILED_LOAD);
            let hides_failed_load =
                is_old && matches!(snapshot_location::place(pod), Some(Place::Bucket(_)));
            Member { hides_failed_load, was_reached, ..state.member(pod, *ordinal, report, now) }
        };
        state.pods.iter().map(member).collect()
    }

    /// A follower may have been kept from a pod for days, while the leader reached it.
    pub fn forget_old_replies(&mut self, servers: &impl Servers) {
        for (uid, connection) in &mut self.all {
            connection.was_reached = servers.was_reached(uid);
            connection.heartbeat.forget_replies();
        }
    }

    pub fn renew_heartbeats(&self) {
        self.all.values().for_each(|connection| connection.heartbeat.renew());
    }

    /// Beats fast on the master, and `arms` its self-fence. With no master, the arming stays as it is.
    pub fn configure_heartbeats(
        &mut self,
        seen: &Observed,
        plan: &Plan,
        slowdown: u32,
        arms: bool,
    ) {
        let (master, guard) = match &plan.verdict {
            Verdict::Master { pod, .. } => (Some(pod), Some(plan.guard)),
            Verdict::Promoting(pod) => (Some(pod), Some(plan.guard).filter(|guard| *guard > 0)),
            Verdict::Standby { front, .. } => (front.as_ref(), Some(0)),
            Verdict::Waiting(_) => (seen.latest_record().master.as_ref(), None),
        };
        self.master = master.map(|pod| pod.uid.clone());
        for (uid, connection) in &self.all {
            let is_master = master.is_some_and(|pod| pod.uid == *uid);
            // A replaced master that has not been reached must stay armed.
            let is_replica =
                matches!(&connection.report, Report::Answered(server) if !server.is_master());
            let guard = if is_master { guard } else { is_replica.then_some(0) }.filter(|_| arms);
            connection
                .heartbeat
                .set_pace(if is_master { MASTER_BEAT } else { REPLICA_BEAT } * slowdown, guard);
        }
    }

    pub fn has_new_session(&self) -> bool {
        self.all.values().any(|connection| connection.is_session_new)
    }

    /// Ends when the master's process has, if it answered for the last report.
    pub fn crash(&self) -> impl Future<Output = ()> + use<> {
        let answered = self.master().filter(|master| master.server().is_some());
        await_contact(answered, |contact| *contact == Contact::Refused)
    }

    fn master(&self) -> Option<&Connection> {
        self.get(self.master.as_ref()?)
    }

    pub fn misses_master(&self) -> bool {
        self.master().is_some_and(|connection| {
            *connection.heartbeat.contact().borrow() != Contact::Answering
        })
    }

    /// Ends when the master is worse off than it was last reported, so that a failover need not
    /// wait for what a pass is doing.
    pub fn alarm(&self, timeouts: Timeouts) -> impl Future<Output = ()> + use<> {
        let gravity = move |report: &Report| match *report {
            Report::Down => 3,
            Report::Silent(lasted) if lasted >= timeouts.unreachable => 2,
            Report::Busy(lasted) if lasted >= timeouts.hung => 2,
            Report::Silent(_) | Report::Blocked(_) => 1,
            Report::Busy(_) | Report::Answered(_) => 0,
        };
        let known = self.master().map(|master| gravity(&master.report));
        await_contact(self.master(), move |contact| Some(gravity(&report(*contact))) > known)
    }

    pub fn session(&self, uid: &str) -> Option<Session> {
        self.get(uid)?.session.clone()
    }

    /// For a command that would hold up the reports. The next is read on a new connection.
    pub fn take_session(&mut self, uid: &str) -> Option<Session> {
        self.all.get_mut(uid)?.session.take()
    }

    /// Hands the pod's connection to a `REPLICAOF`, which may outlast many passes, and says whether
    /// it worked.
    pub fn start_following<F>(&mut self, uid: &str, follow: impl FnOnce(Session) -> F)
    where
        F: Future<Output = bool> + Send + 'static,
    {
        let Some(connection) = self.all.get_mut(uid) else { return };
        let Some(follow) = connection.session.take().map(follow) else { return };
        connection.following = Some(Background::start(&self.wake, follow));
    }
}

impl Connection {
    fn new(endpoint: Endpoint, wake: Arc<Notify>, was_reached: bool) -> Self {
        let heartbeat = Heartbeat::start(endpoint.clone(), wake);
        Self {
            endpoint,
            heartbeat,
            client_limit: None,
            has_returned: false,
            has_closed_others: false,
            is_session_new: false,
            session: None,
            following: None,
            was_reached,
            unread_for: Duration::ZERO,
            report: Report::Down,
            details: ServerDetails::default(),
        }
    }

    fn server(&self) -> Option<&Server> {
        if let Report::Answered(server) = &self.report { Some(server) } else { None }
    }

    fn outline(&self) -> Option<(Server, Saves, Option<u64>, bool)> {
        let ServerDetails { saves, memory, lacks_slots, .. } = &self.details;
        Some((
            self.server()?.without_counts(),
            saves.clone(),
            memory.map(|it| it.max),
            *lacks_slots,
        ))
    }

    fn is_in(&self, state: &KubeState, uid: &str) -> bool {
        state.pod(uid).and_then(pods::ip) == Some(self.endpoint.address.ip())
    }

    /// A snapshot counts as loading until it is dated, so that it is ranked by its time.
    fn report(&self, will_be_dated: bool, has_history: bool) -> Report {
        let mut report = self.report.clone();
        if let Report::Answered(server) = &mut report {
            let is_new = server.is_master() && !server.open && server.offset == Some(0);
            let started = self.session.as_ref().and_then(|session| session.started);
            let is_undated = server.may_save == Some(true) && (server.keys > 0 || has_history);
            let limit = if server.keys > 0 { DATING } else { DATING_WHEN_EMPTY };
            server.loading |= will_be_dated
                && is_new
                && is_undated
                && started.is_some_and(|started| started.elapsed() < limit);
        }
        report
    }

    async fn ask(&mut self, closes_others: bool) {
        // Looked at first: one that ends during the reading may not show in it.
        if let Some(worked) = Background::collect(&mut self.following) {
            self.details.cannot_follow = !worked;
        }
        let following = self.following.is_some();
        // Likewise, or a first reply would count against the silence that it has just ended.
        self.was_reached |= self.heartbeat.was_reached();
        let mut contact = self.heartbeat.contact();
        let mut unanswered = std::pin::pin!(async {
            let contact = contact.wait_for(|contact| *contact != Contact::Answering).await;
            contact.map_or(Report::Busy(Duration::ZERO), |contact| report(*contact))
        });
        let hurry = async {
            sleep(SLOW).await;
            self.heartbeat.hurry();
            std::future::pending().await
        };
        self.details.complaint = None;
        let closes_others = closes_others && !self.has_closed_others;
        self.report = tokio::select! {
            biased;
            report = &mut unanswered => report,
            reading = read(&self.endpoint, self.session.take(), closes_others, &mut self.details.version) => match reading {
                Ok((session, is_new, Reading { mut server, saves, client_limit, memory, lacks_slots })) => {
                    self.unread_for = Duration::ZERO;
                    self.has_closed_others |= closes_others;
                    self.is_session_new = is_new;
                    self.has_returned |= is_new || client_limit != self.client_limit;
                    let Session { version, threads, port, clustered: is_clustered, .. } = session;
                    let cannot_follow = self.details.cannot_follow;
                    self.details = ServerDetails { version, saves, memory, threads, port, is_clustered, lacks_slots, cannot_follow, complaint: None };
                    (self.session, self.client_limit) = (Some(session), client_limit);
                    server.pending_follow = server.pending_follow.or(following.then_some(Duration::ZERO));
                    Report::Answered(server)
                }
                // A thread that holds no data may be stuck, which the heartbeat does not show.
                Err(Failure::Reading(server::Error::TimedOut)) => {
                    self.unread_for += server::DEADLINE;
                    Report::Busy(self.unread_for)
                }
                Err(Failure::Reading(error) | Failure::Opening(error)) if error.is_answer() && !error.is_hang_up() => {
                    self.details.complaint = Some(error.to_string());
                    Report::Busy(Duration::ZERO)
                }
                // Only the heartbeat can tell a dead process from a policy, and is about to.
                Err(_) => {
                    self.heartbeat.hurry();
                    timeout(SLOW, unanswered).await.unwrap_or_else(|_| {
                        self.details.complaint = Some("it runs, but takes no new connection".into());
                        Report::Busy(Duration::ZERO)
                    })
                }
            },
            never = hurry => never,
        };
    }
}

/// With no connection, it never ends.
fn await_contact<F: Fn(&Contact) -> bool>(
    connection: Option<&Connection>,
    is_awaited: F,
) -> impl Future<Output = ()> + use<F> {
    let contact = connection.map(|connection| connection.heartbeat.contact());
    async move {
        if let Some(mut contact) = contact
            && contact.wait_for(is_awaited).await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}

fn report(contact: Contact) -> Report {
    match contact {
        Contact::Refused => Report::Down,
        Contact::Blocked(lasted) => Report::Blocked(lasted),
        Contact::Silent(lasted) => Report::Silent(lasted),
        Contact::Busy(lasted) => Report::Busy(lasted),
        Contact::Answering => Report::Busy(Duration::ZERO),
    }
}

enum Failure {
    Opening(server::Error),
    Reading(server::Error),
}

/// Also says whether the connection is new.
async fn read(
    endpoint: &Endpoint,
    kept: Option<Session>,
    closes_others: bool,
    version: &mut Option<Version>,
) -> Result<(Session, bool, Reading), Failure> {
    let read = async |session: &Session| {
        if closes_others {
            session.close_other_sessions().await?;
        }
        session.read().await
    };
    if let Some(session) = kept {
        match read(&session).await {
            Err(server::Error::Command(_)) => {}
            reading => return Ok((session, false, reading.map_err(Failure::Reading)?)),
        }
    }
    let session = Session::open(endpoint).await.map_err(Failure::Opening)?;
    *version = session.version;
    let reading = read(&session).await.map_err(Failure::Reading)?;
    Ok((session, true, reading))
}
