//! Which process the Service leads to, with which data, and who else takes writes.

use super::truth::HANDOVERS;
use crate::dragonfly::{EXPIRING, Keys, Process};
use crate::world::{API, STRANGERS_KEY, World};
use crate::{Time, Violation};
use dragonfly_planner::Cause;

const SELF_FENCE_BOUND: Time = 10_000;
const COLD_START_WAIT: Time = 120_000;

impl World {
    pub fn check_step(&mut self) -> Result<(), Violation> {
        let endpoints = self.endpoints();
        self.require(endpoints.len() <= 1, || "One writer: the Service has two endpoints".into())?;
        let copies = self.api.service.iter().map(|route| &route.record).chain([&self.api.record]);
        let latest = copies
            .map(|record| (record.epoch, record.successor.is_none()))
            .max()
            .unwrap_or_default();
        self.truth.amnesia |= latest < self.truth.latest;
        self.truth.latest = latest;
        for ordinal in 0..self.slots.len() {
            let reaches_api = self.linked(ordinal, API);
            let Some(pod) = &self.slots[ordinal].pod else { continue };
            let Some(process) = &pod.process else { continue };
            match reaches_api || process.frozen {
                true => drop(self.truth.cut_off.remove(&process.replid)),
                false => drop(self.truth.cut_off.entry(process.replid).or_insert(self.now)),
            }
            if !process.is_master() {
                self.truth.undated.remove(&process.replid);
                self.truth.fragments.remove(&process.replid);
                // Should it become master again, that is with other data.
                self.truth.master.take_if(|master| *master == process.replid);
            }
        }
        let served =
            endpoints.first().and_then(|ordinal| Some((*ordinal, self.process(*ordinal)?)));
        let Some((ordinal, master)) =
            served.filter(|(_, process)| process.open && process.is_master() && !process.loading)
        else {
            return Ok(());
        };
        if self.truth.master != Some(master.replid) {
            let master = master.clone();
            self.tell(|_| format!("SERVING: df-{ordinal}, with keys {:b}", master.keys));
            self.check_new_master(ordinal, &master)?;
            (self.truth.master, self.truth.kept) = (Some(master.replid), master.keys & !EXPIRING);
            self.truth.undated.remove(&master.replid);
            // If it serves a second time, its successor has failed, and that is no handover.
            if let Some(decision) = self.truth.decisions.get_mut(&master.replid) {
                decision.own |= master.keys;
                if HANDOVERS.contains(&decision.cause) {
                    decision.cause = Cause::Promoted;
                }
            }
            self.truth.replaced_at = self.now;
        }
        if self.now > self.truth.last_served + 1000 {
            self.truth.resumed_at = self.now;
        }
        self.truth.last_served = self.now;
        if self
            .api
            .lease
            .is_none_or(|(leader, _)| self.linked(self.operators[leader].node, ordinal))
        {
            self.truth.last_served_in_reach = self.now;
        }
        Ok(())
    }

    fn check_new_master(&self, ordinal: usize, master: &Process) -> Result<(), Violation> {
        let truth = &self.truth;
        let Some(decision) = truth.decisions.get(&master.replid) else {
            return Err(Violation(format!(
                "Never emptier: df-{ordinal} serves, but no operator chose it"
            )));
        };
        self.require(
            master.keys & STRANGERS_KEY == 0 || truth.was_overruled || truth.amnesia,
            || format!("Own pods only: df-{ordinal} serves a stranger's data"),
        )?;
        let was_reachable = |process: &Process| {
            decision.reachable.iter().any(|(replid, ..)| *replid == process.replid)
        };
        if let Some((rival, _)) = self.processes().find(|(_, rival)| {
            truth.master == Some(rival.replid)
                && rival.is_master()
                && rival.clients
                && was_reachable(rival)
        }) {
            return Err(Violation(format!(
                "One writer: df-{ordinal} serves, and df-{rival} was not fenced"
            )));
        }
        if decision.cause == Cause::Chosen {
            return Ok(());
        }
        self.require(!truth.fragments.contains(&master.replid), || {
            format!("Never emptier: df-{ordinal} serves a fragment")
        })?;
        let lacks = truth.kept & !master.keys;
        let follows_last = truth.master.is_some() && decision.predecessor == truth.master;
        if HANDOVERS.contains(&decision.cause) && follows_last {
            return self.require(lacks == 0 || truth.amnesia, || {
                format!("Lossless when planned: df-{ordinal} lacks the keys {lacks:b}")
            });
        }
        for (replid, keys, is_undated) in &decision.reachable {
            let more = keys & truth.kept & !(decision.own | master.keys | decision.given_up);
            let comparable =
                !(*is_undated || truth.amnesia) || (decision.own == 0 && decision.was_undated);
            self.require(more == 0 || !comparable, || format!("Never emptier: df-{ordinal} serves, but process {replid} also had the keys {more:b}"))?;
        }
        // Out of reach, a better copy is waited for, if not for ever.
        if master.keys == 0
            && decision.was_undated
            && self.now < truth.last_served_in_reach + COLD_START_WAIT
        {
            for (holder, slot) in self.slots.iter().enumerate().take(self.api.size) {
                // A claim that had no pod then is not waited for, but must not be overwritten.
                let is_spared = holder >= decision.size
                    && decision.passed_over.contains(&format!("df-{holder}"));
                if is_spared || decision.given_for_dead.contains(&holder) {
                    continue;
                }
                let process = slot
                    .pod
                    .as_ref()
                    .filter(|pod| !pod.leaving)
                    .and_then(|pod| pod.process.as_ref());
                let held = process
                    .filter(|process| process.is_whole())
                    .map_or(if process.is_some() { 0 } else { slot.disk }, |process| process.keys);
                self.require(held & truth.kept == 0, || {
                    format!("Never emptier: df-{ordinal} serves empty, but df-{holder} has data")
                })?;
            }
        }
        Ok(())
    }

    pub fn check_write(&mut self, ordinal: usize, key: Keys) -> Result<(), Violation> {
        self.truth.written += 1;
        self.check_step()?;
        let replid = self.process(ordinal).map(|process| process.replid);
        if replid == self.truth.master {
            self.truth.kept |= key & !EXPIRING;
            return Ok(());
        }
        // A master with no successor is not armed, so it is not held to this if it is deleted.
        let decision = self.truth.master.and_then(|master| self.truth.decisions.get(&master));
        let is_elected_again = self.truth.last_elected == replid;
        let replaced = decision.is_some_and(|decision| {
            decision.predecessor == replid && decision.cause != Cause::Chosen && !is_elected_again
        });
        let is_settled = self
            .truth
            .master
            .is_some_and(|master| self.api.record.lineage.first() == Some(&master.to_string()));
        let is_forgotten = self.api.pods[ordinal].as_ref().is_some_and(|pod| pod.deleted.is_none())
            && !self.truth.amnesia;
        let unheard = self.slots[ordinal]
            .pod
            .as_ref()
            .is_some_and(|pod| pod.operator_heard + 1000 < self.truth.replaced_at);
        self.require(!(replaced && is_settled && is_forgotten && unheard), || {
            format!("One writer: df-{ordinal} is replaced, but neither fenced nor deleted")
        })?;
        let since = replid.and_then(|replid| self.truth.cut_off.get(&replid));
        let overdue = since.is_some_and(|since| self.now > since + SELF_FENCE_BOUND)
            && self.has_been_alone(ordinal);
        // A successor that ended before it was recorded leaves the old master the one writer.
        let is_void = self.processes().all(|(_, it)| Some(it.replid) != self.truth.master)
            && self.api.record.lineage.first() == replid.map(|id| id.to_string()).as_ref();
        self.require(!(replaced && overdue) || is_void, || {
            format!("One writer: df-{ordinal} is replaced and cut off, and still takes writes")
        })
    }

    fn has_been_alone(&self, ordinal: usize) -> bool {
        let pod = self.slots[ordinal].pod.as_ref();
        pod.is_some_and(|pod| {
            self.now > pod.operator_heard.max(self.truth.replaced_at) + SELF_FENCE_BOUND
        })
    }
}
