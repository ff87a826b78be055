//! Keeps clients from staying on a pod that was the master, or a successor that was called off.
//!
//! Each node's kube-proxy moves the Service in its own time, and nothing tells when. A client that
//! the old route leads to a replica keeps that connection, and gets `READONLY` for good. It cannot
//! be told from a client of the read Service, so all are closed whenever there is a sign of one.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{Member, Observed};

/// How long the pod stays shut, which is enough for a kube-proxy that is merely busy.
const SHUT: Duration = Duration::from_secs(2);
/// Clients that only read give no sign. They are closed once, this long after the last sign.
const QUIET: Duration = Duration::from_secs(15);
/// An operator that comes later than this leaves those to the one before it.
const RECENT: Duration = Duration::from_secs(60);
/// For this long a subscriber is a sign. It would hear nothing of what is published.
const SUBSCRIBERS: Duration = Duration::from_secs(300);
/// Signs that go on may come from a client that writes to the read Service. So the pause between
/// two closings is this fraction of the time for which there have been signs.
const BACK_OFF: u32 = 8;

/// By pod UID.
#[derive(Clone, Debug, Default)]
pub(crate) struct Demoted {
    pods: BTreeMap<String, Pod>,
    /// When the Service was last seen to lead to each successor.
    routed: BTreeMap<String, Duration>,
}

#[derive(Clone, Debug)]
struct Pod {
    shut_until: Duration,
    /// The count when the last closing fell due.
    refused_writes: Option<u64>,
    first_sign: Duration,
    last_sign: Duration,
    paused_until: Duration,
    may_have_readers: bool,
    is_due: bool,
}

impl Demoted {
    pub(crate) fn advance(&mut self, now: Duration, seen: &Observed) {
        let record = seen.latest_record();
        let (mut known, mut routed) =
            (std::mem::take(&mut self.pods), std::mem::take(&mut self.routed));
        for member in seen.members.iter().filter(|pod| !pod.is(&record.master) && !record.standby) {
            // The label counts too, since the Service that led to it may have been deleted.
            let is_routed = seen.is_pinned_to(member) || member.is_labelled_master();
            let is_successor = member.is(&record.successor);
            if is_successor && is_routed {
                self.routed.insert(member.id.uid.clone(), now);
                continue;
            }
            // A label that could not be corrected is all that tells a new operator of a call-off.
            let is_called_off = member.is_labelled_master() && !is_successor && record.epoch > 1;
            routed.extend(is_called_off.then(|| (member.id.uid.clone(), now)));
            let routed = routed.remove_entry(&member.id.uid);
            let called_off = routed.as_ref().map(|(_, when)| now.saturating_sub(*when));
            self.routed.extend(routed);
            let Some(ago) = member.demoted.into_iter().chain(called_off).min() else { continue };
            let mut pod = known.remove(&member.id.uid).unwrap_or_else(|| Pod::new(now, ago));
            pod.advance(now, ago, member);
            self.pods.insert(member.id.uid.clone(), pod);
        }
    }

    pub(crate) fn stays_shut(&self, now: Duration, member: &Member) -> bool {
        self.pods.get(&member.id.uid).is_some_and(|pod| now < pod.shut_until)
    }

    pub(crate) fn has_stray_clients(&self, member: &Member) -> bool {
        self.pods.get(&member.id.uid).is_some_and(|pod| pod.is_due)
    }

    pub(crate) fn disconnected(&mut self, uid: &str) {
        self.pods.get_mut(uid).into_iter().for_each(|pod| pod.is_due = false);
    }
}

impl Pod {
    fn new(now: Duration, ago: Duration) -> Self {
        let is_recent = ago < RECENT;
        Self {
            shut_until: if is_recent { now + SHUT } else { now },
            refused_writes: is_recent.then_some(0),
            first_sign: now,
            last_sign: now,
            paused_until: now,
            may_have_readers: is_recent,
            is_due: false,
        }
    }

    fn advance(&mut self, now: Duration, ago: Duration, member: &Member) {
        let Some(server) = member.server().filter(|server| !server.is_master()) else { return };
        let known = *self.refused_writes.get_or_insert(server.refused_writes);
        if server.refused_writes != known || (server.has_subscribers && ago < SUBSCRIBERS) {
            if now > self.last_sign + RECENT {
                self.first_sign = now;
            }
            self.last_sign = now;
            if now >= self.paused_until {
                (self.is_due, self.refused_writes) = (true, Some(server.refused_writes));
                self.paused_until = now + (now - self.first_sign) / BACK_OFF;
            }
        }
        if self.may_have_readers && now >= self.last_sign + QUIET {
            (self.is_due, self.may_have_readers) = (true, false);
        }
        self.is_due &= server.has_clients;
    }
}
