//! Cluster clients, and the guarantee "Every slot, once" as they see it.

use super::node::{Job, KEYS, Node, slot};
use super::{Danger, World};
use crate::Violation;

impl World {
    /// The shard that serves the key to a client which has its map from `start`.
    fn route(&self, start: usize, key: usize) -> Option<usize> {
        let config = self.shards[start].serving()?.config.as_ref()?;
        let mut at = config.iter().position(|slots| slots.contains(slot(key)))?;
        for _ in 0..self.shards.len() {
            match self.shards[at].serving()?.owner(at, key)? {
                owner if owner == at => return Some(at).filter(|_| !self.is_unanswered(at, key)),
                owner => at = owner,
            }
        }
        None
    }

    /// A known limit: if the answer to the last step is lost, the target serves beside the source.
    /// Only a client whose map is older than an earlier move of the slot goes there.
    fn is_unanswered(&self, target: usize, key: usize) -> bool {
        let job = self.shards[target].master().and_then(|master| master.job.as_ref());
        job.is_some_and(|job| job.is_unanswered && job.entry.slots.contains(slot(key)))
    }

    pub fn write(&mut self) {
        let (start, key) = (self.dice.usize(..self.shards.len()), self.dice.usize(..KEYS));
        let Some(at) = self.route(start, key) else { return };
        self.last_value += 1;
        let value = if self.dice.u8(..4) == 0 { 0 } else { self.last_value };
        self.tell(|| format!("key {key} (slot {}) = {value}, on shard {at}", slot(key)));
        let (pod, id) = self.shards[at].master.unwrap();
        let master = self.shards[at].node_mut(pod).unwrap();
        master.data[key] = value;
        let has_sent = |job: &&Job| job.cursor > Some(key) && job.entry.slots.contains(slot(key));
        if let Some(entry) = master.job.as_ref().filter(has_sent).map(|job| job.entry.clone()) {
            let is_fed = |node: &&mut Node| node.job.iter().any(|job| job.sender == Some(id));
            let target = self.shards[entry.peer].node_mut(entry.address).filter(is_fed);
            target.into_iter().for_each(|target| target.data[key] = value);
        }
        if self.danger == Danger::None {
            self.possible[key].clear();
        }
        self.possible[key].push(value);
    }

    /// Gives how many keys are served.
    pub fn check_keys(&mut self) -> Result<usize, Violation> {
        let mut served = 0;
        for key in 0..KEYS {
            let mut owners = (0..self.shards.len()).filter_map(|start| self.route(start, key));
            let Some(at) = owners.next() else { continue };
            if let Some(other) = owners.find(|other| *other != at) {
                return Err(Violation(format!(
                    "Every slot, once: shards {at} and {other} serve key {key}"
                )));
            }
            served += 1;
            let (shard, possible) = (&self.shards[at], &self.possible[key]);
            let value = shard.serving().unwrap().data[key];
            // A snapshot may bring back what was deleted since.
            let may_return = self.danger == Danger::ColdStarts && possible.contains(&0);
            if !possible.contains(&value) && !may_return {
                let broken =
                    format!("key {key} is {value} on shard {at}, and not one of {possible:?}");
                return Err(Violation(format!("Every slot, once: {broken}")));
            }
            let is_everywhere = shard.is_settled()
                && shard.nodes().all(|(_, node)| node.data[key] == value)
                && (self.danger != Danger::ColdStarts
                    || shard.pods.iter().all(|pod| pod.disk.0[key] == value));
            // What is written while a migration ends may not yet be on the target's replicas.
            let is_moving = shard
                .nodes()
                .any(|(_, node)| node.job.iter().any(|it| it.entry.slots.contains(slot(key))))
                || self
                    .status
                    .iter()
                    .flat_map(|map| &map.migration)
                    .any(|it| it.slots.contains(slot(key)));
            if is_everywhere && !is_moving {
                self.possible[key] = vec![value];
            }
        }
        Ok(served)
    }
}
