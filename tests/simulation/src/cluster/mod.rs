//! The planner of a sharded cluster, against a model of cluster mode under seeded faults.

mod clients;
mod faults;
pub mod node;
mod operator;
mod shard;

use std::fmt::Write;

use dragonfly_api::SlotMap;
use dragonfly_planner::cluster::{Doubt, Verdict, Wait};

use crate::{Time, Violation};
use node::{KEYS, Node};
use operator::Operator;
use shard::{Pod, Shard, uid};

const MOST_SHARDS: usize = 4;
const FAULTY_STEPS: usize = 300;
/// Enough for the wait after a target has run out of memory.
const STEPS_TO_CONVERGE: usize = 1500;

/// The worst that happens in a history, which decides what may be lost.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Danger {
    /// No write.
    None,
    /// Those that have not reached the replicas.
    Failovers,
    /// Those that are not in the snapshots.
    ColdStarts,
}

struct World {
    dice: fastrand::Rng,
    now: Time,
    danger: Danger,
    is_faulty: bool,
    loses_answers: bool,
    /// None is no limit.
    crashes_left: Option<u8>,
    has_lost_every_copy: bool,
    shards: Vec<Shard>,
    uid: u32,
    wanted: usize,
    is_paused: bool,
    rebalance: Option<String>,
    status: Option<SlotMap>,
    /// The earlier statuses.
    history: Vec<SlotMap>,
    operator: Operator,
    operator_due: Time,
    acts: u64,
    last_value: u32,
    /// The values that each key may have.
    possible: [Vec<u32>; KEYS],
    story: Option<String>,
}

/// Plays one history, and gives its story if it fails.
pub fn play(seed: u64) -> Result<(), String> {
    World::new(seed, None).run().map_err(|first| {
        let mut world = World::new(seed, Some(String::new()));
        let Violation(broken) = world.run().err().unwrap_or(first);
        let story = world.story.unwrap_or_default();
        format!("{:?}\n{story}\nseed {seed}: {broken}\nreplay it with: ./dev simulate --cluster 1 {seed}", world.danger)
    })
}

impl World {
    fn new(seed: u64, story: Option<String>) -> Self {
        let mut dice = fastrand::Rng::with_seed(seed);
        let danger = [Danger::None, Danger::Failovers, Danger::ColdStarts][dice.usize(..3)];
        let size = dice.usize(if danger == Danger::Failovers { 2..=3 } else { 1..=2 });
        Self {
            now: 0,
            danger,
            is_faulty: false,
            loses_answers: false,
            crashes_left: None,
            has_lost_every_copy: false,
            shards: vec![
                Shard { pods: vec![Pod::default(); size], ..Shard::default() };
                MOST_SHARDS
            ],
            uid: 0,
            wanted: dice.usize(1..=MOST_SHARDS),
            is_paused: false,
            rebalance: None,
            status: None,
            history: Vec::new(),
            operator: Operator::default(),
            operator_due: 0,
            acts: 0,
            last_value: 0,
            possible: std::array::from_fn(|_| vec![0]),
            story,
            dice,
        }
    }

    fn tell(&mut self, line: impl FnOnce() -> String) {
        if let Some(story) = &mut self.story {
            writeln!(story, "{:4}.{:03}  {}", self.now / 1000, self.now % 1000, line()).unwrap();
        }
    }

    fn run(&mut self) -> Result<(), Violation> {
        self.settle()?;
        (0..3 * KEYS).for_each(|_| self.write());
        for shard in &mut self.shards {
            for pod in 0..shard.pods.len() {
                shard.catch_up(pod);
                shard.save(pod, self.now);
            }
        }
        (self.is_faulty, self.wanted) = (true, self.dice.usize(1..=MOST_SHARDS));
        let calm = self.dice.u32(3..30);
        for _ in 0..FAULTY_STEPS {
            if self.dice.u32(..calm) == 0 {
                self.disturb();
            }
            let lapse = self.dice.u64(1..200);
            self.step(lapse)?;
        }
        (self.is_faulty, self.is_paused, self.loses_answers) = (false, false, false);
        self.shards
            .iter_mut()
            .flat_map(|shard| &mut shard.pods)
            .for_each(|pod| pod.is_hidden = false);
        self.tell(|| "the faults end".into());
        self.settle()
    }

    fn settle(&mut self) -> Result<(), Violation> {
        let mut calm = 0;
        for _ in 0..STEPS_TO_CONVERGE {
            let (acts, is_moving) = (self.acts, self.operator.verdict == Some(Verdict::Moving));
            let served = self.step(if is_moving { 150 } else { 2000 })?;
            // Only a person can tell old keys from new ones, if the map or the masters are gone.
            let needs_person = matches!(
                self.operator.verdict,
                Some(Verdict::Unknown(Doubt::Contested(_)) | Verdict::Waiting(Wait::NotEmpty(_)))
            );
            if needs_person && (self.has_lost_every_copy || self.danger == Danger::ColdStarts) {
                return Ok(());
            }
            let is_whole = |(at, shard): (usize, &Shard)| {
                let has_map = |(_, node): (usize, &Node)| {
                    node.job.is_none()
                        && node.config.as_ref() == self.status.as_ref().map(|map| &map.slots)
                };
                shard.exists == (at < self.wanted)
                    && (!shard.exists || (shard.is_settled() && shard.nodes().all(has_map)))
            };
            let is_done = served == KEYS
                && self.operator.verdict == Some(Verdict::Balanced)
                && self.shards.iter().enumerate().all(is_whole);
            calm = if is_done && acts == self.acts { calm + 1 } else { 0 };
            if calm == 4 {
                return Ok(());
            }
        }
        Err(Violation(format!("Always routed: it ends with {:?}", self.operator.verdict)))
    }

    /// Gives how many keys are served.
    fn step(&mut self, lapse: Time) -> Result<usize, Violation> {
        self.now += lapse;
        for at in 0..MOST_SHARDS {
            for pod in 0..self.shards[at].pods.len() {
                self.run_pod(at, pod);
            }
            let (shard, cleared) = (&mut self.shards[at], &self.operator.cleared);
            if shard.exists
                && self.now >= self.operator_due
                && (!self.is_faulty || self.dice.bool())
            {
                let before = (shard.master, shard.successor);
                shard.reconcile(|pod| cleared.contains(&uid(at, pod)));
                let after = (shard.master, shard.successor);
                if after != before {
                    self.tell(|| format!("shard {at} has the master and successor {after:?}"));
                }
            }
        }
        if self.is_faulty || self.dice.u8(..4) == 0 {
            self.write();
        }
        if self.now >= self.operator_due {
            self.run_operator();
        }
        self.check_keys()
    }

    fn run_pod(&mut self, at: usize, pod: usize) {
        let shard = &mut self.shards[at];
        if !shard.exists {
            return;
        }
        if !self.is_faulty || self.dice.u8(..8) == 0 {
            shard.catch_up(pod);
        }
        let Pod { node, disk, .. } = &mut shard.pods[pod];
        if node.is_none() && self.dice.u8(..4) == 0 {
            self.last_value += 1;
            let data = if self.danger == Danger::ColdStarts { disk.0 } else { Default::default() };
            *node = Some(Node { id: self.last_value, data, ..Node::default() });
        }
        let job = node.as_ref().and_then(|node| node.job.as_ref());
        let Some(entry) = job.map(|job| job.entry.clone()).filter(|it| !it.is_incoming) else {
            return;
        };
        let [source, target] = self.shards.get_disjoint_mut([at, entry.peer]).unwrap();
        if !self.is_faulty || self.dice.u8(..3) > 0 {
            source.node_mut(pod).unwrap().migrate(
                at,
                target.node_mut(entry.address),
                self.loses_answers,
            );
        }
    }
}
