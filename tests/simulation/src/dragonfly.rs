//! A model of one Dragonfly process, with the traps that were recorded from v1.39.0. The contract
//! suite asks it the same questions as the real server.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use crate::Time;
use dragonfly_planner::{Role, Server};

/// A data set: bit N stands for the Nth key that was ever written.
pub type Keys = u128;
/// Every third key has an expiry.
pub const EXPIRING: Keys = Keys::MAX / 7;
pub type Ip = u8;

pub fn address(ip: Ip) -> IpAddr {
    Ipv4Addr::new(10, 0, 0, ip).into()
}

#[derive(Clone, Copy, Debug)]
enum Entry {
    Set(Keys),
    Expire(Keys),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    /// It tries again every half second.
    Connecting,
    /// The master came back with another id. It never tries again.
    BrokeOff,
    FullSync,
    Online,
    /// Its master was demoted under it. It shows as online, and holds nothing.
    Emptied,
}

#[derive(Clone, Debug)]
pub struct Upstream {
    pub ip: Ip,
    pub replid: u32,
    pub link: Link,
    /// None until a full sync has ended.
    pub offset: Option<usize>,
    /// The master has closed the link, and the replica has not heard of it.
    pub dropped: bool,
}

#[derive(Clone, Debug)]
pub struct Process {
    /// Drawn at the start, and kept through demotion and promotion.
    pub replid: u32,
    pub keys: Keys,
    pub loading: bool,
    pub open: bool,
    pub clients: bool,
    pub frozen: bool,
    /// Until when `CLIENT PAUSE` holds its writes and its expiries.
    pub paused_until: Time,
    /// Negative while the operator has marked its copy as unproven.
    pub priority: i32,
    pub partial_sync: bool,
    pub may_save: bool,
    /// It has loaded a snapshot that lacks a shard's file.
    pub damaged: bool,
    pub refused_writes: u64,
    /// When the snapshot that it loaded was begun, in seconds.
    pub saved_at: Option<u64>,
    pub upstream: Option<Upstream>,
    /// A `REPLICAOF` that waits for its target, and since when.
    pub pending_follow: Option<(Ip, Time)>,
    /// A master shows the offset 0 until it has had a replica, or been one.
    pub journals: bool,
    journal: Vec<Entry>,
    /// The offset of the journal's first entry.
    base: usize,
    /// The master that it was promoted from.
    former: Option<u32>,
}

impl Process {
    pub fn start(replid: u32, keys: Keys) -> Self {
        Self {
            replid,
            keys,
            loading: false,
            open: false,
            clients: false,
            frozen: false,
            paused_until: 0,
            priority: 100,
            partial_sync: true,
            may_save: false,
            damaged: false,
            refused_writes: 0,
            saved_at: None,
            upstream: None,
            pending_follow: None,
            journals: false,
            journal: Vec::new(),
            base: 1,
            former: None,
        }
    }

    pub fn is_master(&self) -> bool {
        self.upstream.is_none()
    }

    /// Not loading, and not a fragment.
    pub fn is_whole(&self) -> bool {
        !self.loading
            && !self.damaged
            && self.upstream.as_ref().is_none_or(|upstream| upstream.offset.is_some())
    }

    pub fn offset(&self) -> usize {
        self.base + self.journal.len()
    }

    /// Whether this is a replica that `master` holds a link to.
    pub fn is_attached_to(&self, master: &Self) -> bool {
        let attached = |upstream: &Upstream| {
            matches!(upstream.link, Link::Online | Link::FullSync) && !upstream.dropped
        };
        self.upstream
            .as_ref()
            .is_some_and(|upstream| upstream.replid == master.replid && attached(upstream))
    }

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Set(key) => self.keys |= key,
            Entry::Expire(key) => self.keys &= !key,
        }
    }

    pub fn write(&mut self, key: Keys) {
        self.apply(Entry::Set(key));
        self.journal.push(Entry::Set(key));
    }

    /// A master journals expiries even when it is fenced.
    pub fn expire(&mut self, key: Keys) {
        self.apply(Entry::Expire(key));
        self.journal.push(Entry::Expire(key));
    }

    /// `REPLICAOF NO ONE`. In mid-sync it makes a master of the fragment.
    pub fn promote(&mut self) {
        if let Some(upstream) = self.upstream.take() {
            (self.base, self.former) = (upstream.offset.unwrap_or(1), Some(upstream.replid));
            self.journal.clear();
            self.journals = true;
        }
    }

    /// `REPLICAOF`, once the target has answered. It says whether it was accepted.
    pub fn follow(&mut self, ip: Ip, master: &Self) -> bool {
        if !master.is_master() || master.loading || self.loading || master.replid == self.replid {
            return false;
        }
        // Only the numbers are compared, so a sibling that is ahead diverges.
        let sibling =
            self.upstream.as_ref().filter(|upstream| Some(upstream.replid) == master.former);
        let offset = sibling.and_then(|upstream| upstream.offset);
        self.connect(ip, master, offset);
        true
    }

    fn connect(&mut self, ip: Ip, master: &Self, from: Option<usize>) {
        let offset = from
            .filter(|offset| self.partial_sync && (master.base..=master.offset()).contains(offset));
        if offset.is_none() {
            (self.keys, self.damaged) = (0, false);
        }
        let link = if offset.is_some() { Link::Online } else { Link::FullSync };
        self.upstream = Some(Upstream { ip, replid: master.replid, link, offset, dropped: false });
    }

    /// What becomes of a replica that is still attached when its master is demoted.
    pub fn lose_demoted_master(&mut self) {
        self.keys = 0;
        self.upstream.iter_mut().for_each(|upstream| upstream.link = Link::Emptied);
    }

    /// One round of replication with the process at its master's address, if one listens there.
    /// With `hurry` it gets as far as it can; otherwise it falls short.
    pub fn replicate(&mut self, peer: Option<&Self>, hurry: bool) {
        let attached = peer.filter(|peer| self.is_attached_to(peer) && peer.is_master());
        let Some(upstream) = &mut self.upstream else { return };
        match (upstream.link, attached, peer) {
            (Link::BrokeOff, ..) => {}
            (Link::Emptied, _, Some(peer)) if peer.replid == upstream.replid => {}
            (Link::Online, Some(master), _) => {
                let from = upstream.offset.unwrap_or(master.base);
                let news =
                    master.journal.get(from.saturating_sub(master.base)..).unwrap_or_default();
                let news = if hurry { news } else { &news[..news.len() / 2] };
                upstream.offset = Some(from + news.len());
                news.iter().for_each(|entry| self.apply(*entry));
            }
            (Link::FullSync, Some(master), _) if hurry => {
                (upstream.link, upstream.offset, self.keys) =
                    (Link::Online, Some(master.offset()), master.keys);
            }
            (Link::FullSync, Some(master), _) => self.keys = master.keys & (Keys::MAX / 3),
            (Link::Connecting, _, Some(peer)) if peer.is_master() && !peer.loading => {
                match peer.replid == upstream.replid {
                    true => {
                        let (ip, offset) = (upstream.ip, upstream.offset);
                        self.connect(ip, peer, offset);
                    }
                    false => upstream.link = Link::BrokeOff,
                }
            }
            _ => (upstream.link, upstream.dropped) = (Link::Connecting, false),
        }
    }

    /// What the operator reads. `online` are the replicas that a master streams to.
    pub fn report(&self, online: impl Iterator<Item = Ip>, now: Time) -> Server {
        let (replid, role, offset) = match &self.upstream {
            None => (
                self.replid,
                Role::Master { online: online.map(|ip| Some(address(ip))).collect() },
                Some(self.offset()).filter(|_| self.journals).or(Some(0)),
            ),
            Some(Upstream { ip, replid, link, offset, .. }) => (
                *replid,
                Role::Replica {
                    of: Some(address(*ip)),
                    linked: !matches!(link, Link::Connecting | Link::BrokeOff),
                },
                *offset,
            ),
        };
        Server {
            replid: replid.to_string(),
            role,
            offset: offset.filter(|_| !self.loading).map(|offset| offset as u64),
            thread_offsets: Vec::from_iter(
                offset.filter(|_| !self.is_master()).map(|it| it as u64),
            ),
            unproven: !self.is_master() && self.priority < 0,
            was_promoted: self.is_master() && !self.open && self.former.is_some(),
            can_pause: true,
            loading: self.loading
                || self.upstream.as_ref().is_some_and(|upstream| upstream.link == Link::FullSync),
            keys: if self.loading { 0 } else { self.keys.count_ones().into() },
            lasting_keys: (self.keys & !EXPIRING).count_ones().into(),
            open: self.open,
            has_clients: self.clients && !(self.open && self.is_master()),
            has_subscribers: false,
            refused_writes: self.refused_writes,
            replication_timeout: None,
            damaged: self.damaged && !self.loading,
            saves_on_schedule: false,
            may_save: Some(self.may_save),
            saved_at: self.saved_at.filter(|_| self.is_master() && !self.may_save),
            source: None,
            pending_follow: self
                .pending_follow
                .map(|(_, since)| Duration::from_millis(now - since)),
        }
    }
}
