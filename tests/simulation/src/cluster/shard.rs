//! A shard's pods, and what its own operator does with them. The other simulation checks that.

use dragonfly_api::SlotMap;
use std::sync::Arc;

use super::node::{Data, Node};

#[derive(Clone, Default)]
pub struct Pod {
    pub node: Option<Node>,
    /// The snapshot, and when it was saved.
    pub disk: (Data, u64),
    /// The operator's cluster loop gets no answer from it.
    pub is_hidden: bool,
}

#[derive(Clone, Default)]
pub struct Shard {
    pub exists: bool,
    pub pods: Vec<Pod>,
    pub epoch: i64,
    /// The recorded pod and process.
    pub master: Option<(usize, u32)>,
    /// With whether it is a handover.
    pub successor: Option<(usize, bool)>,
    pub wants_handover: bool,
    pub copy: Option<Arc<SlotMap>>,
}

pub fn uid(shard: usize, pod: usize) -> String {
    format!("{shard}-{pod}")
}

impl Shard {
    pub fn nodes(&self) -> impl Iterator<Item = (usize, &Node)> {
        self.pods.iter().enumerate().filter_map(|(at, pod)| Some((at, pod.node.as_ref()?)))
    }

    pub fn node_mut(&mut self, pod: usize) -> Option<&mut Node> {
        self.pods.get_mut(pod)?.node.as_mut()
    }

    pub fn master(&self) -> Option<&Node> {
        let (pod, id) = self.master?;
        self.pods[pod].node.as_ref().filter(|node| node.id == id)
    }

    /// The one that its Service leads to.
    pub fn serving(&self) -> Option<&Node> {
        self.master().filter(|master| master.is_open)
    }

    pub fn replicas(&self) -> impl Iterator<Item = (usize, &Node)> {
        let master = self.master.map(|(_, id)| id);
        self.nodes().filter(move |(_, node)| master.is_some() && node.follows == master)
    }

    pub fn is_settled(&self) -> bool {
        let open = self.replicas().filter(|(_, node)| node.is_open).count();
        self.serving().is_some() && open + 1 == self.pods.len()
    }

    pub fn catch_up(&mut self, pod: usize) {
        let Some((id, data)) = self.master().map(|master| (master.id, master.data)) else { return };
        self.node_mut(pod)
            .into_iter()
            .filter(|it| it.follows == Some(id))
            .for_each(|it| it.data = data);
    }

    /// A pod saves only the instance's data.
    pub fn save(&mut self, pod: usize, now: u64) {
        let is_copy = self.master().is_some()
            && (self.master.is_some_and(|it| it.0 == pod) || self.replicas().any(|it| it.0 == pod));
        if let Some(data) = self.node_mut(pod).map(|node| node.data).filter(|_| is_copy) {
            self.pods[pod].disk = (data, now);
        }
    }

    /// One step of its reconciler. `is_cleared` is the cluster's answer for a pod.
    pub fn reconcile(&mut self, is_cleared: impl Fn(usize) -> bool) {
        let may_serve = |shard: &Self, pod: usize| {
            is_cleared(pod) && shard.pods[pod].node.as_ref().is_some_and(|it| it.config.is_some())
        };
        let replica = self.replicas().next().map(|(pod, _)| pod);
        let has_master = self.master().is_some();
        if let Some((pod, is_handover)) = self.successor {
            if replica != Some(pod) || has_master != is_handover {
                (self.successor, self.epoch) = (None, self.epoch + 1);
            } else if may_serve(self, pod) {
                self.promote(pod);
            }
            return;
        }
        let Some((master, id)) = self.master.filter(|_| has_master) else {
            // A cold start waits for every pod, and takes the newest snapshot.
            let newest = (0..self.pods.len()).max_by_key(|pod| self.pods[*pod].disk.1).unwrap();
            let is_all = self.nodes().count() == self.pods.len();
            match replica {
                Some(pod) => (self.successor, self.epoch) = (Some((pod, false)), self.epoch + 1),
                None if is_all => {
                    let node = self.node_mut(newest).unwrap();
                    node.follows = None;
                    (self.master, self.epoch) = (Some((newest, node.id)), self.epoch + 1);
                }
                None => {}
            }
            return;
        };
        let (data, is_open) = (self.master().unwrap().data, self.serving().is_some());
        for pod in (0..self.pods.len()).filter(|pod| is_open || *pod == master) {
            let may_open = may_serve(self, pod);
            let Some(node) = self.node_mut(pod) else { continue };
            match pod == master || node.follows == Some(id) {
                true => node.is_open |= may_open,
                false => (node.follows, node.data, node.is_open) = (Some(id), data, false),
            }
        }
        if let Some(pod) = replica.filter(|_| is_open && std::mem::take(&mut self.wants_handover)) {
            (self.successor, self.epoch) = (Some((pod, true)), self.epoch + 1);
        }
    }

    /// The others are resynced at once. Each keeps its config, and its side of a migration.
    fn promote(&mut self, pod: usize) {
        self.catch_up(pod);
        let new = self.node_mut(pod).unwrap();
        (new.follows, new.is_open) = (None, true);
        let (id, data) = (new.id, new.data);
        for node in self.pods.iter_mut().filter_map(|pod| pod.node.as_mut()) {
            if node.id != id {
                (node.follows, node.data, node.is_open) = (Some(id), data, false);
            }
        }
        (self.master, self.successor) = (Some((pod, id)), None);
    }
}
