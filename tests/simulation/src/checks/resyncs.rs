//! Which copies a resync may flush.

use std::collections::BTreeMap;

use crate::Violation;
use crate::dragonfly::Process;
use crate::operator::ordinal;
use crate::world::World;
use dragonfly_planner::{Plan, Step, SyncState, Verdict};

impl World {
    /// A replica whose mark is taken off must be an exact copy.
    pub fn check_proven(&self, ordinal: usize) -> Result<(), Violation> {
        let Some(replica) = self.process(ordinal).filter(|it| it.priority >= 0) else {
            return Ok(());
        };
        let master = self.processes().find(|(_, it)| it.is_master() && replica.is_attached_to(it));
        let differs = master.is_some_and(|(_, master)| {
            let mut caught_up = replica.clone();
            caught_up.replicate(Some(master), true);
            caught_up.keys != master.keys
        });
        self.require(!differs, || {
            format!("Lossless when planned: the partial sync of df-{ordinal} is not exact")
        })
    }

    /// A plan may flush the last spare copy only when no other pod is being filled meanwhile.
    pub fn check_resyncs(
        &self,
        plan: &Plan,
        sessions: &BTreeMap<String, u32>,
    ) -> Result<(), Violation> {
        let Verdict::Master { pod, .. } = &plan.verdict else { return Ok(()) };
        let flushed: Vec<_> = plan
            .repairs
            .iter()
            .filter_map(|step| {
                if let Step::Follow { replica, .. } = step { Some(ordinal(replica)) } else { None }
            })
            .collect();
        let answered = self.processes().filter(|(other, process)| {
            *other != ordinal(pod) && sessions.values().any(|replid| *replid == process.replid)
        });
        let spares: Vec<_> = answered
            .filter(|(_, process)| {
                process.is_whole()
                    && process.keys != 0
                    && !(process.is_master() && process.clients && !process.open)
            })
            .collect();
        let is_synced = |ordinal: &usize| plan.states.get(*ordinal) == Some(&SyncState::Synced);
        let all_go = !spares.is_empty()
            && spares.iter().all(|(spare, _)| flushed.contains(spare))
            && !(0..self.slots.len()).any(|other| other != ordinal(pod) && is_synced(&other));
        let is_whole_instance = plan.states.len() == self.api.size
            && self.api.pods.iter().take(self.api.size).all(Option::is_some);
        self.require(!(all_go && is_whole_instance && flushed.len() > 1), || {
            "Never emptier: every spare copy is flushed at once".into()
        })
    }

    /// An emptied replica looks complete. Only one that attached during a slow `REPLICAOF` is excused.
    pub fn check_emptied(&self, replica: usize, master: usize) -> Result<(), Violation> {
        let began =
            self.process(master).and_then(|process| process.pending_follow).map(|(_, since)| since);
        self.require(began != Some(self.now), || {
            format!("Never emptier: df-{replica} is emptied by the demotion of df-{master}")
        })
    }

    /// After a `REPLICAOF` that returned at once. Only one that hangs can end at another process.
    pub fn check_followed(
        &self,
        replica: usize,
        before: &Process,
        master: u32,
    ) -> Result<(), Violation> {
        let source = |process: &Process| process.upstream.as_ref().map(|upstream| upstream.replid);
        let now = self.process(replica).and_then(source);
        self.require(now == source(before) || now == Some(master), || {
            format!("Never emptier: df-{replica} is flushed for a process that is not the master")
        })
    }

    /// After replication has touched a process: what it had must not be gone from the instance.
    pub fn check_flush(&self, ordinal: usize, before: &Process) -> Result<(), Violation> {
        let Some(after) =
            self.process(ordinal).filter(|after| before.is_whole() && !after.is_whole())
        else {
            return Ok(());
        };
        self.require(
            self.truth.master != Some(before.replid)
                || !before.is_master()
                || self.is_replaced(before)
                || self.truth.amnesia,
            || format!("Never emptier: the master df-{ordinal} was flushed"),
        )?;
        let source = self.processes().find(|(_, source)| {
            after.upstream.as_ref().is_some_and(|upstream| upstream.replid == source.replid)
        });
        let Some((_, source)) =
            source.filter(|(_, source)| self.truth.master == Some(source.replid))
        else {
            return Ok(());
        };
        let lost = before.keys & self.truth.kept & !source.keys;
        self.require(lost == 0, || {
            format!("Never emptier: df-{ordinal} was overwritten, and had the keys {lost:b}")
        })
    }

    /// Whether a master has a successor, which may not be serving yet.
    fn is_replaced(&self, master: &Process) -> bool {
        self.api.record.lineage.first() != Some(&master.replid.to_string())
    }
}
