//! What is asked of a cluster, and what goes wrong in it.

use dragonfly_api::MigrationPhase;

use super::{Danger, MOST_SHARDS, Shard, World};

impl World {
    pub fn disturb(&mut self) {
        // A migration's two shards are where faults hurt.
        let moving = self.status.as_ref().and_then(|map| map.migration.as_ref());
        let ends = moving.map(|it| [it.source.shard, it.target.shard]);
        let at = match ends.filter(|_| self.dice.u8(..4) > 0) {
            Some(ends) => ends[self.dice.usize(..2)],
            None => self.dice.usize(..MOST_SHARDS),
        };
        let master = self.shards[at].master.map(|(pod, _)| pod).filter(|_| self.dice.u8(..4) > 0);
        let pod = master.unwrap_or(self.dice.usize(..self.shards[at].pods.len()));
        // A known limit: if a migration's link or its record is lost in the last step, one of its
        // masters must outlast the other.
        let has_jobs =
            self.shards.iter().flat_map(Shard::nodes).any(|(_, node)| node.job.is_some());
        self.crashes_left = self.crashes_left.filter(|_| has_jobs || self.status.is_none());
        let is_late = moving.is_none_or(|it| it.phase != MigrationPhase::Copying);
        let fault = self.dice.u8(..20);
        match (fault, self.crashes_left) {
            (12, _)
                if is_late
                    && ends.iter().flatten().any(|at| self.shards[*at].master().is_none()) =>
            {
                return;
            }
            (8 | 12, None) if has_jobs && is_late => self.crashes_left = Some(1),
            (13..=15, Some(1)) => self.crashes_left = Some(0),
            (13..=16, Some(_)) => return,
            _ => {}
        }
        let shard = &mut self.shards[at];
        let what = match (fault, self.danger) {
            (0..=1, _) => {
                self.wanted = self.dice.usize(1..=MOST_SHARDS);
                "another number of shards"
            }
            (2, _) => {
                self.is_paused = self.dice.u8(..4) == 0;
                self.rebalance = Some(self.now.to_string());
                "a request to rebalance, and perhaps a pause"
            }
            (3..=4, _) => {
                shard.wants_handover = true;
                "a handover"
            }
            (5..=6, _) => {
                self.operator = Default::default();
                self.operator_due = self.now + self.dice.u64(..3000);
                "the operator dies"
            }
            (7, _) => {
                // Or only the masters could tell that it is old, and they may not answer.
                let has_copy = self.shards.iter().any(|shard| shard.copy.is_some());
                let old = self.dice.choice(&self.history).filter(|_| has_copy && self.dice.bool());
                self.status = old.cloned();
                "the status is wiped or rewound"
            }
            (8, _) => {
                let job = shard.node_mut(pod).and_then(|node| node.job.as_mut());
                job.into_iter().for_each(|job| match job.entry.is_incoming {
                    true => job.is_fatal |= !job.is_finished && self.dice.u8(..4) == 0,
                    false => job.has_error |= job.cursor.take().is_some(),
                });
                "the migration's link breaks, or its target is out of memory"
            }
            (9, _) => {
                shard.pods[pod].is_hidden = true;
                "a pod does not answer"
            }
            (10, _) => {
                self.loses_answers = !self.loses_answers;
                "the answers to a migration's last step are lost, or no longer"
            }
            (11, _) => {
                shard.save(pod, self.now);
                "a snapshot"
            }
            (12, _) if self.dice.bool() => {
                (self.status, self.has_lost_every_copy) = (None, true);
                self.shards.iter_mut().for_each(|shard| shard.copy = None);
                "every copy of the map is lost"
            }
            (13..=16, Danger::Failovers) if shard.is_settled() => {
                shard.pods[pod].node = None;
                "a crash"
            }
            (13..=15, Danger::ColdStarts) => {
                let victims = if self.dice.bool() { pod..pod + 1 } else { 0..shard.pods.len() };
                shard.pods[victims].iter_mut().for_each(|pod| pod.node = None);
                "a crash, perhaps of every pod of the shard"
            }
            (16, Danger::ColdStarts) => self.stop_everything(),
            _ => {
                self.shards
                    .iter_mut()
                    .flat_map(|shard| &mut shard.pods)
                    .for_each(|pod| pod.is_hidden = false);
                "(mended) every pod answers"
            }
        };
        self.tell(|| format!("FAULT on {at}-{pod}: {what}"));
    }

    fn stop_everything(&mut self) -> &'static str {
        self.shards.iter_mut().flat_map(|shard| &mut shard.pods).for_each(|pod| pod.node = None);
        if self.dice.bool() {
            return "every pod crashes";
        }
        (self.uid, self.status, self.operator) = (self.uid + 1, None, Default::default());
        "a restore, with no status"
    }
}
