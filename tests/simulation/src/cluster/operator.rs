//! An imitation of the cluster's pass. The world goes on between its reports and its steps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dragonfly_api::{SlotMap, Slots};
use dragonfly_planner::cluster::{self as planner, JobState, Memory, Observed, SlotUsage, Step};

use super::World;
use super::node::{Entry, KEYS, Node, keys_in, slot};
use super::shard::uid;

#[derive(Default)]
pub struct Operator {
    memory: Memory,
    /// What it has observed, and not yet acted on, with each pod's process.
    pending: Option<(Observed, BTreeMap<String, u32>)>,
    pub cleared: Vec<String>,
    /// By process.
    pushed: BTreeMap<u32, Vec<Slots>>,
    usage: BTreeMap<usize, (Option<String>, Arc<[SlotUsage]>)>,
    pub verdict: Option<planner::Verdict>,
}

impl World {
    pub fn run_operator(&mut self) {
        let Some((seen, processes)) = self.operator.pending.take() else {
            self.operator.pending = Some(self.observe());
            return;
        };
        self.operator.memory.advance(Duration::from_millis(self.now), &seen);
        let plan = planner::decide(&seen, &self.operator.memory);
        (self.operator.cleared, self.operator.verdict) = (plan.cleared, Some(plan.verdict));
        plan.needed.iter().for_each(|at| self.shards[*at].exists = true);
        // A live read would show that the map has changed.
        let map = seen.latest_map().cloned().unwrap_or_default();
        for step in &plan.steps {
            if seen.map != self.status || (self.is_faulty && self.dice.u8(..12) == 0) {
                continue;
            }
            self.tell(|| format!("{step:?}"));
            if self.take(step, &map, &seen, &processes).is_some() {
                self.acts += 1;
                self.operator.memory.note(step, map.epoch);
            }
        }
    }

    fn observe(&self) -> (Observed, BTreeMap<String, u32>) {
        let copies = self.shards.iter().filter_map(|shard| shard.copy.as_deref());
        let latest = copies.chain(&self.status).max_by_key(|map| map.epoch);
        let moving = latest.and_then(|map| map.migration.as_ref());
        let mut processes = BTreeMap::new();
        let mut shard = |(at, shard): (usize, &super::Shard)| {
            let answering = shard.nodes().filter(|(pod, _)| !shard.pods[*pod].is_hidden);
            let server = |(pod, node): (usize, &Node)| {
                processes.insert(uid(at, pod), node.id);
                self.report(at, pod, node, moving.filter(|it| it.involves(at)).map(|it| &it.slots))
            };
            let failover = shard.successor.filter(|(_, is_handover)| !is_handover).map(|it| it.0);
            let leader = failover.or(shard.master.map(|it| it.0));
            let process = shard.master.map(|(_, id)| id.to_string());
            let counted = self.operator.usage.get(&at).filter(|it| it.0 == process);
            planner::Shard {
                exists: shard.exists,
                is_settled: shard.is_settled(),
                epoch: shard.epoch,
                has_successor: shard.successor.is_some(),
                leader: leader.map(|pod| uid(at, pod)),
                process,
                servers: answering.map(server).collect(),
                copies: Vec::from_iter(
                    (shard.exists || shard.copy.is_some()).then(|| shard.copy.clone()),
                ),
                usage: counted.map(|(_, usage)| usage.clone()),
            }
        };
        let mut seen = Observed {
            uid: self.uid.to_string(),
            time: self.now as i64,
            wanted: self.wanted,
            map: self.status.clone(),
            shards: self.shards.iter().enumerate().map(&mut shard).collect(),
            is_paused: self.is_paused,
            rebalance: self.rebalance.clone(),
            ..Observed::default()
        };
        for at in 0..seen.shards.len() {
            let is_asked = moving.is_some_and(|it| seen.counts_moving_keys(it, at));
            let planner::Shard { servers, leader, .. } = &mut seen.shards[at];
            let unasked =
                servers.iter_mut().filter(|it| !is_asked || Some(&it.uid) != leader.as_ref());
            unasked.for_each(|server| server.moving_keys = None);
        }
        (seen, processes)
    }

    fn report(
        &self,
        shard: usize,
        pod: usize,
        node: &Node,
        moving: Option<&Slots>,
    ) -> planner::Server {
        let count = |slots| keys_in(slots).filter(|key| node.data[*key] != 0).count() as u64;
        let job = node.job.as_ref().map(|job| planner::Job {
            is_incoming: job.entry.is_incoming,
            peer: job.entry.peer,
            slots: job.entry.slots.clone(),
            keys: count(&job.entry.slots),
            state: match job.has_error {
                _ if job.is_finished => JobState::Finished,
                _ if job.is_fatal => JobState::OutOfMemory,
                true if job.entry.is_incoming => JobState::Copied,
                _ => JobState::Copying,
            },
            error: (job.has_error && !job.entry.is_incoming).then(String::new),
        });
        planner::Server {
            uid: uid(shard, pod),
            replid: node.follows.unwrap_or(node.id).to_string(),
            is_master: node.follows.is_none(),
            is_sharded: true,
            slots: node.claim(shard),
            map: self.operator.pushed.get(&node.id).cloned(),
            is_held: node.is_held,
            keys: node.data.iter().filter(|value| **value != 0).count() as u64,
            moving_keys: moving.filter(|_| job.is_none()).map(count),
            job,
            used_memory: 0,
            max_memory: 1 << 30,
        }
    }

    /// None if it has failed. A command reaches only the process that gave the report.
    fn take(
        &mut self,
        step: &Step,
        map: &SlotMap,
        seen: &Observed,
        processes: &BTreeMap<String, u32>,
    ) -> Option<()> {
        let pod_of = |uid: &str| {
            Some((uid.rsplit('-').next()?.parse::<usize>().ok()?, *processes.get(uid)?))
        };
        let leader = |shard: usize| pod_of(&seen.shards[shard].leader()?.uid);
        fn node(world: &mut World, shard: usize, (pod, id): (usize, u32)) -> Option<&mut Node> {
            world.shards[shard].node_mut(pod).filter(|node| node.id == id)
        }
        let migration = map.migration.as_ref();
        let (source, target) = migration.map_or((0, 0), |it| (it.source.shard, it.target.shard));
        match step {
            Step::Record(map, _) => {
                self.history.extend(self.status.replace(map.clone()));
                self.operator.usage.clear();
            }
            Step::Copy(at) => self.shards[*at].copy = Some(Arc::new(map.clone())),
            Step::Count(at) => {
                let node = node(self, *at, leader(*at)?)?;
                let held = (0..KEYS).filter(|key| node.data[*key] != 0);
                let usage = held.map(|key| SlotUsage {
                    slot: slot(key),
                    keys: 1,
                    bytes: 100 + 30 * key as u64,
                });
                let counted = (seen.shards[*at].process.clone(), usage.collect());
                self.operator.usage.insert(*at, counted);
            }
            Step::Push(at, uid) => {
                let node = node(self, *at, pod_of(uid)?)?;
                node.is_held = false;
                node.configure(*at, &map.slots, None);
                self.operator.pushed.insert(pod_of(uid)?.1, map.slots.clone());
            }
            Step::OpenTarget | Step::OpenSource => {
                let is_incoming = *step == Step::OpenTarget;
                let (at, peer) = if is_incoming { (target, source) } else { (source, target) };
                let (slots, address) = (migration?.slots.clone(), leader(target)?.0);
                self.operator.pushed.remove(&leader(at)?.1);
                let node = node(self, at, leader(at)?)?;
                node.is_held = is_incoming;
                node.configure(at, &map.slots, Some(Entry { is_incoming, peer, slots, address }));
            }
            Step::Hold(is_held) => node(self, target, leader(target)?)?.is_held = *is_held,
            Step::Secure | Step::CatchUp | Step::Save(_) => {
                let at = if let Step::Save(at) = step { *at } else { target };
                node(self, at, leader(at)?)?;
                (*step != Step::Secure || self.shards[at].is_settled()).then_some(())?;
                for pod in 0..self.shards[at].pods.len() {
                    self.shards[at].catch_up(pod);
                    if *step != Step::CatchUp {
                        self.shards[at].save(pod, self.now);
                    }
                }
            }
            Step::Flush(at) => {
                let entry = Entry {
                    is_incoming: true,
                    peer: migration?.owner(),
                    slots: migration?.slots.clone(),
                    address: 0,
                };
                let node = node(self, *at, leader(*at)?)?;
                node.configure(*at, &map.slots, Some(entry));
                node.configure(*at, &map.slots, None);
            }
            Step::Remove(at) => {
                let shard = &mut self.shards[*at];
                (0..shard.pods.len()).for_each(|pod| shard.save(pod, self.now));
                shard.pods.iter_mut().for_each(|pod| pod.node = None);
                (shard.exists, shard.master, shard.successor, shard.epoch) = (false, None, None, 0);
            }
        }
        Some(())
    }
}
