//! "Does no harm" and "Evidence before failover", judged for each plan by how the pods really are.

use std::collections::BTreeSet;

use dragonfly_api::{PodId, Record};

use crate::Violation;
use crate::dragonfly::{Link, Process};
use crate::kubernetes::Firewall;
use crate::operator::ordinal;
use crate::world::World;
use dragonfly_planner::{Cause, Eviction, Plan, Step, Verdict};

/// How long a save shows that the next one will work.
const PROOF: u64 = 31_000;

impl World {
    /// Its process, if that runs and Kubernetes calls the pod Ready.
    fn healthy(&self, pod: &PodId) -> Option<&Process> {
        let object = self.api.pods[ordinal(pod)].as_ref().filter(|object| object.id == *pod)?;
        let process = self.process(ordinal(pod)).filter(|process| !process.frozen);
        process.filter(|_| object.ready && object.running && object.deleted.is_none())
    }

    /// For a plan that the operator on `node` made from a current view. `answered` are the
    /// processes that it could ask, and `reached` the pods that it ever could.
    pub fn check_harm(
        &self,
        plan: &Plan,
        node: usize,
        answered: &BTreeSet<u32>,
        reached: &BTreeSet<String>,
    ) -> Result<(), Violation> {
        for step in plan.steps.iter().chain(&plan.repairs) {
            match step {
                Step::Record(
                    record,
                    Some(Cause::MasterDied | Cause::MasterUnreachable | Cause::MasterHung),
                ) => {
                    let Some(old) = record.master.as_ref().filter(|_| record.successor.is_some())
                    else {
                        continue;
                    };
                    let serves = |master: &&Process| {
                        let is_linked = |(_, replica): (usize, &Process)| {
                            answered.contains(&replica.replid)
                                && replica
                                    .upstream
                                    .as_ref()
                                    .is_some_and(|to| to.link == Link::Online)
                        };
                        master.is_master()
                            && record.lineage.first() == Some(&master.replid.to_string())
                            && !answered.contains(&master.replid)
                            && self.attached(master).any(is_linked)
                    };
                    if self.healthy(old).filter(serves).is_none() {
                        continue;
                    }
                    self.require(reached.contains(&old.uid), || {
                        format!("Evidence before failover: {} is replaced on one sign", old.name)
                    })?;
                    // An idle master that falls silent cannot be told from a dead node.
                    let is_refused = self.slots[ordinal(old)].firewall == Some(Firewall::Rejects);
                    self.require(!(is_refused && self.linked(node, ordinal(old))), || {
                        format!("Does no harm: a policy deposes {}", old.name)
                    })?;
                }
                Step::Record(record, Some(Cause::CalledOff)) => {
                    self.check_called_off(record, answered)?
                }
                Step::Evict(pod, Eviction::Stuck) => {
                    let is_well =
                        self.healthy(pod).is_some_and(|process| process.pending_follow.is_none());
                    self.require(!is_well, || {
                        format!("Does no harm: {} is healthy, and deleted", pod.name)
                    })?;
                }
                Step::Resize(0) | Step::Replace(_) => self.check_saved_first(plan, step)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn check_called_off(&self, record: &Record, answered: &BTreeSet<u32>) -> Result<(), Violation> {
        let route = self.api.service.iter().filter(|route| route.record.epoch + 1 == record.epoch);
        for successor in route.filter_map(|route| route.record.successor.as_ref()) {
            let serves = self.healthy(successor).is_some_and(|process| {
                process.is_master() && process.open && !answered.contains(&process.replid)
            });
            self.require(!serves, || {
                format!("One writer: {} serves, and its promotion is called off", successor.name)
            })?;
        }
        Ok(())
    }

    fn check_saved_first(&self, plan: &Plan, step: &Step) -> Result<(), Violation> {
        let Verdict::Master { pod, .. } = &plan.verdict else { return Ok(()) };
        let stops = *step == Step::Resize(0) || *step == Step::Replace(pod.clone());
        let saves = self.api.pods[ordinal(pod)]
            .as_ref()
            .is_some_and(|object| object.template.has_claim && object.deleted.is_none());
        let has_saved = self.slots[ordinal(pod)].proved_at.is_some_and(|at| self.now < at + PROOF);
        self.require(!stops || !saves || has_saved, || {
            format!("Lossless when planned: {} is stopped, and may be unable to save", pod.name)
        })
    }
}
