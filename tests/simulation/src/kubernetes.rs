//! A model of the API server's objects, the StatefulSet controller, kubelet and the pods' scripts.

use std::collections::BTreeMap;
use std::sync::Arc;

use dragonfly_api::{DragonflyStatus, PodId, Record};

use crate::Time;
use crate::dragonfly::{Ip, Keys, Link, Process};
use crate::planned::{Spec, Template};
use crate::world::{API, MOST_PODS, World};
use dragonfly_planner::{Label, Marks, Route};

const NODE_GRACE: Time = 45_000;
const NODE_EVICTION: Time = 300_000;
const PRE_STOP: Time = 9_000;
/// The hook shuts the door this long before it gives up, and ends this long after any shutting.
const DRAIN: Time = 2_500;
/// The readiness probe's period and its wait for the door.
const PROBE_LAG: Time = 10_000;
const LIVENESS: Time = 180_000;
const SELF_FENCE_LAG: Time = 4_000;

/// A policy that keeps the operator from making new connections to a pod, and does nothing else.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Firewall {
    Rejects,
    Drops,
}

/// One ordinal: its node, its claim and the pod that is there now.
#[derive(Clone, Default)]
pub struct Slot {
    pub pod: Option<Pod>,
    pub disk: Keys,
    pub saved_at: Option<u64>,
    pub disk_is_full: bool,
    pub disk_is_damaged: bool,
    /// When the operator last had it save, and that worked.
    pub proved_at: Option<Time>,
    pub firewall: Option<Firewall>,
    /// Kubelet alone is cut off from the API server.
    pub kubelet_cut: bool,
    pub last_fed: Time,
    last_reported: Time,
}

#[derive(Clone)]
pub struct Pod {
    pub uid: u32,
    pub ip: Ip,
    pub process: Option<Process>,
    template: Template,
    /// Its object is being deleted.
    pub leaving: bool,
    /// When a process that is down is started, or one that loads is done.
    pub due: Time,
    /// What the operator last told the self-fence, and when it was last heard.
    pub guard: usize,
    pub operator_heard: Time,
    /// The replicas that the self-fence last saw, by ordinal and id, and how many it saw end since.
    links: Vec<(usize, u32)>,
    pub ended: usize,
    last_in_touch: Time,
    last_healthy: Time,
    last_awake: Time,
    last_open: Time,
}

impl Pod {
    pub fn describe(&self) -> String {
        let Some(process) = &self.process else {
            return format!("uid {}, 10.0.0.{}, down", self.uid, self.ip);
        };
        let Process { replid, keys, open, frozen, upstream, .. } = process;
        format!(
            "uid {}, 10.0.0.{}, id {replid}, keys {keys:b}, open {open}, frozen {frozen}, {upstream:?}",
            self.uid, self.ip
        )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodObject {
    pub id: PodId,
    pub ip: Ip,
    pub created: Time,
    pub ready: bool,
    pub running: bool,
    pub template: Template,
    pub marks: Marks,
    pub term: Option<i64>,
    /// When it was deleted, and whether with a grace period of one second.
    pub deleted: Option<(Time, bool)>,
}

/// The versions count writes, for compare-and-swap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Api {
    pub spec: Spec,
    /// The StatefulSet's.
    pub size: usize,
    pub size_version: u64,
    pub budget_closed: bool,
    pub claims: BTreeMap<u32, Record>,
    pub pods: [Option<PodObject>; MOST_PODS],
    pub record: Record,
    /// The rest of the status, which only the real pass writes.
    pub status: Option<Arc<DragonflyStatus>>,
    pub record_version: u64,
    pub service: Option<Route>,
    pub service_version: u64,
    pub service_term: Option<i64>,
    pub elect: Option<String>,
    /// When each pod was last replaced as the master, by UID.
    pub demoted: BTreeMap<String, Time>,
    /// The holder, and when it last renewed.
    pub lease: Option<(usize, Time)>,
}

impl World {
    /// A terminating pod goes on serving.
    pub fn endpoints(&self) -> Vec<usize> {
        let selects = |pod: &PodObject| {
            let pinned = |route: &Route| route.pin.as_ref().is_none_or(|pin| *pin == pod.id.name);
            pod.ready
                && pod.marks.role == Some(Label::Master)
                && self.api.service.as_ref().is_some_and(pinned)
        };
        (0..self.slots.len())
            .filter(|ordinal| self.api.pods[*ordinal].as_ref().is_some_and(selects))
            .collect()
    }

    pub fn crash(&mut self, ordinal: usize) {
        let due = self.now + [300, 1000, 10_000][self.dice.usize(..3)];
        self.slots[ordinal]
            .pod
            .iter_mut()
            .for_each(|pod| (pod.process, pod.due, pod.guard) = (None, due, 0));
    }

    pub fn save(&mut self, ordinal: usize) {
        let has_claim = self.slots[ordinal].pod.as_ref().is_some_and(|pod| pod.template.has_claim);
        let has_room = !self.slots[ordinal].disk_is_full;
        if let Some(process) = self.process(ordinal).filter(|process| {
            has_claim && has_room && process.may_save && !process.frozen && !process.loading
        }) {
            (self.slots[ordinal].disk, self.slots[ordinal].saved_at) =
                (process.keys, Some(self.now / 1000));
            self.slots[ordinal].disk_is_damaged = false;
        }
    }

    pub fn save_on_request(&mut self, ordinal: usize) -> bool {
        let works = !self.slots[ordinal].disk_is_full;
        self.save(ordinal);
        self.slots[ordinal].proved_at = Some(self.now).filter(|_| works);
        works
    }

    /// As the loop that keeps the owned objects does.
    pub fn remake_service(&mut self) {
        if self.api.service.is_none() {
            self.api.service = Some(Route { pin: Some(String::new()), ..Route::default() });
            self.api.service_version += 1;
        }
    }

    pub fn run_kubelet(&mut self, ordinal: usize) {
        let now = self.now;
        let reports = self.linked(ordinal, API) && !self.slots[ordinal].kubelet_cut;
        if ordinal >= self.api.size && self.powered[API] {
            self.api.pods[ordinal]
                .iter_mut()
                .for_each(|pod| pod.deleted = pod.deleted.or(Some((now, false))));
        }
        let leaving = self.api.pods[ordinal].as_ref().is_some_and(|pod| pod.deleted.is_some());
        self.slots[ordinal].pod.iter_mut().for_each(|pod| pod.leaving = leaving);
        if self.powered[ordinal] {
            self.run_container(ordinal);
            self.run_self_fence(ordinal);
        }
        if reports {
            self.slots[ordinal].last_reported = now;
            return self.sync_pod(ordinal);
        }
        let silent_for = now - self.slots[ordinal].last_reported;
        for object in self.api.pods[ordinal].iter_mut().filter(|_| self.powered[API]) {
            object.ready &= silent_for < NODE_GRACE;
            object.deleted =
                object.deleted.or((silent_for > NODE_EVICTION).then_some((now, false)));
        }
    }

    fn run_container(&mut self, ordinal: usize) {
        let (now, disk) = (self.now, self.slots[ordinal].disk);
        let Some(pod) = &self.slots[ordinal].pod else { return };
        if pod.process.is_none() && now >= pod.due && !pod.template.is_bad {
            let (replid, load) = (self.next_id(), [0, 500, 8000][self.dice.usize(..3)]);
            self.truth.note_start(replid);
            let mut process = Process::start(replid, disk);
            (process.loading, process.saved_at) = (disk != 0, self.slots[ordinal].saved_at);
            process.damaged = self.slots[ordinal].disk_is_damaged;
            self.truth.note_load(&process);
            self.slots[ordinal].pod.iter_mut().for_each(|pod| {
                (pod.process, pod.due, pod.last_awake) = (Some(process.clone()), now + load, now)
            });
            return self
                .tell(|_| format!("df-{ordinal} starts as process {replid}, with keys {disk:b}"));
        }
        let Some(pod) = &mut self.slots[ordinal].pod else { return };
        let Some(process) = &mut pod.process else { return };
        if !process.frozen {
            process.loading &= now < pod.due;
            pod.last_awake = now;
        }
        if process.open {
            pod.last_open = now;
        }
        if process.open
            && !process.frozen
            && process.upstream.as_ref().is_none_or(|upstream| upstream.link != Link::FullSync)
        {
            pod.last_healthy = now;
        }
        if now > pod.last_awake + LIVENESS {
            self.crash(ordinal);
        }
    }

    fn run_self_fence(&mut self, ordinal: usize) {
        let (now, reaches_api, heard) =
            (self.now, self.linked(ordinal, API), self.heard_replicas(ordinal));
        let master = self.process(ordinal).into_iter();
        let links: Vec<_> = master
            .flat_map(|master| self.attached(master))
            .map(|(node, replica)| (node, replica.replid))
            .collect();
        let Some(before) = self.slots[ordinal].pod.as_ref().map(|pod| &pod.links) else { return };
        let has_ended = |(node, replid): &&(usize, u32)| {
            self.linked(ordinal, *node)
                && self.slots[*node].pod.is_some()
                && self.process(*node).is_none_or(|process| process.replid != *replid)
        };
        let ended = before.iter().filter(has_ended).count();
        let has_new_link = links.iter().any(|link| !before.contains(link));
        let Some(pod) = &mut self.slots[ordinal].pod else { return };
        pod.ended = if has_new_link || heard >= pod.guard { 0 } else { pod.ended + ended };
        pod.links = links;
        if reaches_api || heard + pod.ended >= pod.guard {
            pod.last_in_touch = now;
        }
        let is_alone = now > pod.last_in_touch.max(pod.operator_heard) + SELF_FENCE_LAG;
        if let Some(process) =
            pod.process.as_mut().filter(|process| is_alone && process.open && !process.frozen)
        {
            (process.open, process.clients, process.may_save) = (false, false, false);
            self.tell(|_| format!("df-{ordinal} fences itself"));
        }
    }

    fn sync_pod(&mut self, ordinal: usize) {
        let now = self.now;
        let has_replica = self
            .process(ordinal)
            .is_some_and(|master| master.is_master() && self.attached(master).next().is_some());
        let (Some(object), Some(pod)) = (&mut self.api.pods[ordinal], &self.slots[ordinal].pod)
        else {
            return self.create_pod(ordinal);
        };
        object.running = pod.process.is_some();
        object.ready = pod.process.is_some()
            && pod.last_healthy > 0
            && (pod.last_healthy == now || (object.ready && now < pod.last_healthy + PROBE_LAG));
        let Some((deleted, abruptly)) = object.deleted else { return };
        let holds = has_replica && !abruptly && now < pod.last_open.max(deleted) + DRAIN;
        if holds && now > deleted + PRE_STOP - DRAIN {
            let process = self.process_mut(ordinal).filter(|process| !process.frozen);
            process
                .into_iter()
                .for_each(|process| (process.open, process.clients) = (false, false));
        }
        if now > deleted + if holds { PRE_STOP } else { 100 } {
            if !abruptly && self.process(ordinal).is_some_and(Process::is_whole) {
                self.save(ordinal);
            }
            self.tell(|_| format!("df-{ordinal} is gone"));
            let ip = self.slots[ordinal].pod.take().map(|pod| pod.ip);
            self.api.pods[ordinal] = None;
            self.truth.freed.extend(ip);
        }
    }

    fn create_pod(&mut self, ordinal: usize) {
        if ordinal >= self.api.size || (self.faulty && self.dice.u8(..4) > 0) {
            return;
        }
        let (uid, now) = (self.next_id(), self.now);
        let ip = if self.dice.bool() { self.truth.freed.pop() } else { None }.unwrap_or(uid as Ip);
        let due = now + self.dice.u64(..3000);
        let template = self.api.spec.template;
        if template.has_claim {
            self.api.claims.entry(ordinal as u32).or_default();
        }
        self.slots[ordinal].pod = Some(Pod {
            uid,
            ip,
            template,
            last_open: 0,
            process: None,
            leaving: false,
            due,
            guard: 0,
            operator_heard: 0,
            links: Vec::new(),
            ended: 0,
            last_in_touch: now,
            last_healthy: 0,
            last_awake: now,
        });
        let id = PodId { name: format!("df-{ordinal}"), uid: uid.to_string() };
        self.api.pods[ordinal] = Some(PodObject {
            id,
            ip,
            created: now,
            ready: false,
            running: false,
            template,
            marks: Marks::default(),
            term: None,
            deleted: None,
        });
        self.tell(|_| {
            format!("df-{ordinal} is created with uid {uid}, at 10.0.0.{ip}, from {template:?}")
        });
    }
}
