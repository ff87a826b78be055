//! What must hold once the faults have ended.

use crate::dragonfly::Process;
use crate::operator::Operator;
use crate::world::World;
use crate::{Time, Violation};
use dragonfly_planner::Label;

const HEALING_BOUND: Time = 60_000;

impl World {
    /// Beside a serving master, a hung replica is not left to its slow liveness probe.
    pub fn check_healing(&self, calm_since: Time) -> Result<(), Violation> {
        let since = calm_since.max(self.truth.replaced_at).max(self.truth.resumed_at);
        let is_served = self.truth.last_served == self.now && self.now > since + HEALING_BOUND;
        let is_hung = |(ordinal, process): &(usize, &Process)| {
            process.frozen && !self.endpoints().contains(ordinal)
        };
        let hung = self
            .processes()
            .find(is_hung)
            .filter(|_| is_served && self.api.record.passed_over.is_empty());
        self.require(hung.is_none(), || "Always routed: a hung replica is left as it is".into())
    }

    pub fn check_converged(&self) -> Result<(), Violation> {
        let [ordinal] = self.endpoints()[..] else {
            return Err(Violation("Always routed: the Service has no endpoint".into()));
        };
        let master = self
            .process(ordinal)
            .filter(|master| master.is_master() && master.open && !master.frozen);
        let master = master
            .ok_or(Violation("Always routed: the Service leads to no writable master".into()))?;
        self.require(self.api.record.lineage.first() == Some(&master.replid.to_string()), || {
            "Quiet and true: the record names another master".into()
        })?;
        self.require(self.truth.kept & !master.keys == 0, || {
            "Never emptier: the master lost keys while it served".into()
        })?;
        self.check_carried_out()?;
        self.require(
            !self.operators.iter().any(Operator::is_acting) && self.write_due <= self.now,
            || "Quiet and true: a pass never ends".into(),
        )?;
        let is_late = self.stale_route.as_ref().is_some_and(|(_, until)| self.now < *until);
        let has_strays =
            self.processes().any(|(other, process)| other != ordinal && process.clients);
        self.require(!has_strays && !is_late, || {
            "Always routed: clients are left on a demoted pod".into()
        })?;
        let is_held = |(ordinal, process): (usize, &Process)| {
            !process.may_save && self.api.claims.contains_key(&(ordinal as u32))
        };
        self.require(!self.processes().any(is_held), || {
            "Never emptier: a synced pod cannot save".into()
        })?;
        for other in 0..self.api.size {
            let label = if other == ordinal { Label::Master } else { Label::Replica };
            let is_marked = self.api.pods[other].as_ref().is_some_and(|pod| {
                pod.ready
                    && pod.deleted.is_none()
                    && pod.marks.role == Some(label)
                    && pod.marks.synced == (other != ordinal || self.api.size == 1)
            });
            let is_synced = |replica: &Process| {
                let mut caught_up = replica.clone();
                caught_up.replicate(Some(master), true);
                replica.is_attached_to(master)
                    && replica.is_whole()
                    && replica.open
                    && !replica.frozen
                    && caught_up.keys == master.keys
            };
            let is_whole =
                is_marked && (other == ordinal || self.process(other).is_some_and(is_synced));
            self.require(is_whole, || {
                format!("Always routed: df-{other} is not a labelled, Ready and exact copy")
            })?;
        }
        Ok(())
    }
}
