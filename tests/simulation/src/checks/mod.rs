//! The guarantees, judged by what really happened and not by what any operator saw.

mod convergence;
mod resyncs;
mod serving;
mod truth;

use std::collections::BTreeMap;

use dragonfly_planner::{Plan, Verdict};
pub use truth::Truth;

use crate::Violation;
use crate::operator::Operator;
use crate::world::{API, World};

impl World {
    /// `sessions` are the processes that answered, by pod UID. Unless the operator `is_informed` of
    /// how things are, a plan is only noted.
    pub fn judge(
        &mut self,
        index: usize,
        plan: &Plan,
        sessions: &BTreeMap<String, u32>,
        is_informed: bool,
    ) -> Result<(), Violation> {
        let Operator { node, reached, .. } = &self.operators[index];
        let acts = !plan.is_idle() && self.linked(*node, API);
        if is_informed {
            self.check_planned(plan, sessions)?;
        }
        if is_informed && acts {
            self.check_harm(plan, *node, &sessions.values().copied().collect(), reached)?;
            self.check_resyncs(plan, sessions)?;
        }
        if acts {
            self.truth.note_plan(plan, &self.api, &self.slots, sessions);
        }
        let waits_for =
            if let Verdict::Waiting(wait) = &plan.verdict { Some(wait.clone()) } else { None };
        if waits_for != self.operators[index].waits_for {
            self.tell(|_| format!("operator {index} waits for: {waits_for:?}"));
        }
        self.operators[index].waits_for = waits_for;
        Ok(())
    }

    pub fn require(&self, holds: bool, broken: impl FnOnce() -> String) -> Result<(), Violation> {
        if holds { Ok(()) } else { Err(Violation(broken())) }
    }
}
