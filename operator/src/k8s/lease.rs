//! Leader election, by client-go's rules: the Lease is replaced at the version read, and expiry is
//! timed on the local clock from when it was last seen to change.
//!
//! One rule is added. A holder that states its address says that it honours terms, and may lose the
//! Lease early, when it has missed a renewal and that address has stopped answering.

use std::net::SocketAddr;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_ok;
use k8s_openapi::api::coordination::v1::{Lease as Record, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Api, ObjectMeta, PostParams};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{info, warn};

use super::request::{self, LEASE};

/// The Go operator's, so that the two never act at once.
pub const NAME: &str = "31079dea.dragonflydb.io";
const DURATION: Duration = Duration::from_secs(5);
/// A leader stops this long before another may start.
const MARGIN: Duration = Duration::from_secs(1);
/// A write that is this much later than usual may be on a dead connection, so it is sent again.
const RESEND: Duration = Duration::from_secs(2);
const RENEW: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(250);
/// A term is its `acquireTime` in milliseconds.
const TERM_STEP: Duration = Duration::from_millis(1);
/// A renewal counts as missed this long before the Lease would expire.
const MISSED: Duration = Duration::from_millis(3750);
/// The holder's kernel takes a connection within this time, however busy its process is.
const DIAL: Duration = Duration::from_millis(300);
/// Holds `IDENTITY ADDRESS`. Other operators leave it in place, and so it names another holder.
const ADDRESS: &str = "dragonflydb.io/holder-address";

/// One process's time as the leader.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    /// Higher than any before it.
    pub number: i64,
    /// Until then the leader before may still be acting.
    pub overlaps_until: Instant,
    /// When the last renewal that worked was sent.
    pub renewed: Instant,
}

impl Term {
    fn alone() -> Self {
        Self { number: 0, overlaps_until: Instant::now(), renewed: Instant::now() }
    }

    pub fn overlaps(&self) -> bool {
        Instant::now() < self.overlaps_until
    }
}

#[derive(Clone, Copy)]
struct Hold {
    until: Instant,
    term: Term,
}

/// Whether this process may act. It lapses by the clock, so a frozen process wakes up without it.
#[derive(Clone)]
pub struct Leadership(Option<watch::Receiver<Hold>>);

impl Leadership {
    pub fn unconditional() -> Self {
        Self(None)
    }

    pub fn is_held(&self) -> bool {
        self.0.as_ref().is_none_or(|hold| Instant::now() < hold.borrow().until)
    }

    pub fn term(&self) -> Term {
        self.0.as_ref().map_or_else(Term::alone, |hold| hold.borrow().term)
    }

    pub async fn gained(&mut self) {
        if let Some(hold) = &mut self.0
            && hold.wait_for(|hold| Instant::now() < hold.until).await.is_err()
        {
            std::future::pending().await
        }
    }

    pub async fn lost(&self) {
        let Some(mut hold) = self.0.clone() else { return std::future::pending().await };
        while self.is_held() {
            let deadline = hold.borrow_and_update().until;
            tokio::select! {
                () = sleep_until(deadline) => {}
                Ok(()) = hold.changed() => {}
            }
        }
    }
}

pub struct Lease {
    api: Api<Record>,
    identity: String,
    hold: watch::Sender<Hold>,
    /// A port of this process that others can connect to.
    address: Option<SocketAddr>,
    /// The address at which a holder last took a connection. One that never did may be behind a policy.
    reached: Option<SocketAddr>,
    /// The record as last read or written, and since when its spec has been so.
    seen: Option<(Record, Instant)>,
    /// How long the last writes took. An admission webhook may hold each for many seconds.
    delay: Duration,
}

impl Lease {
    pub fn new(client: kube::Client, namespace: &str) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "operator".into());
        // A restarted container keeps its host name, and must not pass for its former self.
        let identity = format!("{host}_{:x}", Timestamp::now().as_nanosecond());
        Self {
            api: Api::namespaced(client, namespace),
            identity,
            hold: watch::Sender::new(Hold { until: Instant::now(), term: Term::alone() }),
            address: None,
            reached: None,
            seen: None,
            delay: Duration::ZERO,
        }
    }

    /// Lets a follower take the Lease early, once nothing answers at `address`.
    pub fn reachable_at(self, address: Option<SocketAddr>) -> Self {
        Self { address, ..self }
    }

    pub fn leadership(&self) -> Leadership {
        Leadership(Some(self.hold.subscribe()))
    }

    fn hold_at_most(&self, until: Instant) {
        self.hold.send_modify(|hold| hold.until = until.min(hold.until));
    }

    /// Takes the Lease whenever it is free, and renews it. Never returns.
    pub async fn campaign(&mut self) {
        let mut in_step = false;
        let mut failing = false;
        loop {
            let started = Instant::now();
            let outcome = self.attempt(in_step).await;
            in_step = matches!(outcome, Ok(true));
            match &outcome {
                Err(error) if !failing && !error.is_stale_view() => {
                    warn!(%error, "cannot hold the Lease; trying on")
                }
                _ => {}
            }
            failing = outcome.is_err();
            let next = if in_step { started + RENEW } else { started + POLL };
            sleep_until(
                self.expiry().filter(|at| *at > Instant::now()).map_or(next, |at| at.min(next)),
            )
            .await;
        }
    }

    fn holder(&self) -> Option<&str> {
        self.seen
            .as_ref()
            .and_then(|(record, _)| dragonfly_api::given(&record.spec.as_ref()?.holder_identity))
    }

    /// When another's hold ends, by the duration that the holder itself stated.
    fn expiry(&self) -> Option<Instant> {
        let (record, since) = self
            .seen
            .as_ref()
            .filter(|_| self.holder().is_some_and(|holder| holder != self.identity))?;
        let seconds = record
            .spec
            .as_ref()?
            .lease_duration_seconds
            .and_then(|seconds| u64::try_from(seconds).ok());
        Some(*since + seconds.map_or(DURATION, Duration::from_secs))
    }

    fn holders_address(&self) -> Option<SocketAddr> {
        let (identity, address) =
            self.seen.as_ref()?.0.annotations().get(ADDRESS)?.split_once(' ')?;
        address.parse().ok().filter(|_| self.holder() == Some(identity))
    }

    async fn is_holder_gone(&mut self, expiry: Instant) -> bool {
        let Some(address) = self.holders_address() else { return false };
        let (was_reached, has_missed) =
            (self.reached == Some(address), Instant::now() + MISSED >= expiry);
        if was_reached && !has_missed {
            return false;
        }
        let answers = matches!(timeout(DIAL, TcpStream::connect(address)).await, Ok(Ok(_)));
        self.reached = answers.then_some(address).or(self.reached);
        was_reached && !answers
    }

    /// `in_step` says that the last write was ours, so that there is no need to read first.
    async fn attempt(&mut self, in_step: bool) -> Result<bool, request::Error> {
        if !in_step {
            self.read().await?;
        }
        let expiry = self.expiry().filter(|at| Instant::now() < *at);
        if let Some(expiry) = expiry {
            self.hold_at_most(Instant::now());
            if !self.is_holder_gone(expiry).await {
                return Ok(false);
            }
        }
        let taking = self.holder() != Some(&self.identity);
        let exists = self
            .seen
            .as_ref()
            .is_some_and(|(record, _)| record.metadata.resource_version.is_some());
        let mut record = match &self.seen {
            Some((record, _)) if exists => record.clone(),
            _ => Record {
                metadata: ObjectMeta { name: Some(NAME.into()), ..Default::default() },
                spec: None,
            },
        };
        let now = Some(MicroTime(Timestamp::now()));
        if taking {
            // Set before the write, which may be stored even if no reply comes.
            let overlaps_until = expiry.unwrap_or_else(Instant::now);
            self.hold.send_modify(|hold| hold.term.overlaps_until = overlaps_until);
        }
        let mut term = self.hold.borrow().term;
        // Not while two may be acting, so that there are never three.
        if let Some(address) = self.address.filter(|_| !term.overlaps()) {
            record.annotations_mut().insert(ADDRESS.into(), format!("{} {address}", self.identity));
        }
        let spec = record.spec.get_or_insert_with(LeaseSpec::default);
        if taking {
            spec.holder_identity = Some(self.identity.clone());
            // It is the term, so it must rise even if the clocks differ.
            let next = spec.acquire_time.take().and_then(|last| last.0.checked_add(TERM_STEP).ok());
            spec.acquire_time = now.clone().max(next.map(MicroTime));
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        // It must outlast this write and the next.
        let duration = DURATION + Duration::from_secs(self.delay.as_secs() * 2);
        spec.lease_duration_seconds = i32::try_from(duration.as_secs()).ok();
        spec.renew_time = now;
        term.number = spec.acquire_time.as_ref().map_or(0, |time| time.0.as_millisecond());

        let sent = Instant::now();
        let until = sent + duration - MARGIN;
        // A shorter duration may be stored even if no reply comes.
        self.hold_at_most(until);
        let written = self.write(&record, exists).await;
        if matches!(&written, Ok(_) | Err(request::Error::Refused(_))) {
            self.delay = sent.elapsed().max(self.delay * 3 / 4);
        }
        self.seen = Some((written?, sent));
        self.hold.send_replace(Hold { until, term: Term { renewed: sent, ..term } });
        if taking {
            info!(identity = self.identity, early = term.overlaps(), "took the Lease");
        }
        Ok(true)
    }

    /// Both attempts name the same version, so at most one is stored.
    async fn write(&self, record: &Record, exists: bool) -> Result<Record, request::Error> {
        let params = PostParams::default();
        let send = async || match exists {
            true => LEASE.write(self.api.replace(NAME, &params, record)).await,
            false => LEASE.write(self.api.create(&params, record)).await,
        };
        let mut first = send().boxed();
        tokio::select! {
            outcome = &mut first => outcome,
            () = sleep(self.delay + RESEND) => {
                select_ok([first, send().boxed()]).await.map(|(written, _)| written)
            }
        }
    }

    async fn read(&mut self) -> Result<(), request::Error> {
        self.seen = match (LEASE.read(self.api.get_opt(NAME)).await?, self.seen.take()) {
            (Some(record), Some((last, since))) if last.spec == record.spec => {
                Some((record, since))
            }
            (Some(record), _) => Some((record, Instant::now())),
            // Its holder does not know yet that it was deleted, so that hold still has to run out.
            (None, last) => last.map(|(record, since)| {
                (Record { metadata: ObjectMeta::default(), ..record }, since)
            }),
        };
        Ok(())
    }

    /// Lets a follower take over without waiting for the expiry.
    pub async fn release(mut self) {
        self.hold_at_most(Instant::now());
        // The next leader would know nothing of an overlap.
        let overlaps = self.hold.borrow().term.overlaps();
        // A renewal may have been cut short, so the version in hand may be old.
        if overlaps
            || self.holder() != Some(&self.identity)
            || self.read().await.is_err()
            || self.holder() != Some(&self.identity)
        {
            return;
        }
        let Some((mut record, _)) = self.seen else { return };
        record.spec.iter_mut().for_each(|spec| spec.holder_identity = None);
        match LEASE.read(self.api.replace(NAME, &PostParams::default(), &record)).await {
            Ok(_) => info!("released the Lease"),
            Err(error) => warn!(%error, "could not release the Lease, so it has to expire"),
        }
    }
}
