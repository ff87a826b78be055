//! Who is master, and the next safe steps: [`decide`] turns what was [`Observed`] into a [`Plan`].
//! Nothing here has a client, a clock or randomness, so every decision can be replayed.

pub mod cluster;
mod demoted;
mod master;
mod observed;
mod plan;
mod reads;
mod replication;
mod restore;
mod resyncs;
mod rollout;
mod saving;
mod scaling;
mod stalls;
mod standby;
#[cfg(test)]
mod tests;
mod timers;

pub use master::ranking::writes_missed;
pub use master::switchover::Refusal;
pub use observed::*;
pub use plan::*;
pub use restore::{Load, Order, Restoring};
pub use rollout::revision::{Place, Revision};
pub use timers::{Timeouts, Timers};

use master::election::{self, Choice};
use master::{change, handover, incumbent};

/// Everything that a decision rests on.
#[derive(Clone, Copy)]
struct View<'a> {
    seen: &'a Observed,
    timers: &'a Timers,
    record: &'a dragonfly_api::Record,
}

pub fn decide(seen: &Observed, timers: &Timers) -> Plan {
    let view = View { seen, timers, record: seen.latest_record() };
    let plan = restore::plan(&view, plan);
    // A change that has begun may have fenced the master, so it is brought to an end first.
    if seen.paused && view.record.successor.is_none() { plan.paused(seen) } else { plan }
}

fn plan(view: &View) -> Plan {
    if let Some(source) = view.seen.source.as_ref().filter(|_| standby::may_begin(view)) {
        return standby::plan(view, source);
    }
    if let Some(plan) = handover::complete(view) {
        return plan;
    }
    if let Some(master) = incumbent::find(view) {
        return change::keep_or_hand_over(view, master);
    }
    let wait = match election::choose(view) {
        Choice::Elect { winner, .. } if restore::awaits_bootstrap(view, winner) => Wait::Bootstrap,
        Choice::Elect { winner, cause, passed_over } => {
            return change::plan_for_winner(view, winner, cause, passed_over);
        }
        Choice::Wait(wait) => wait,
    };
    let mut repairs = rollout::without_master(view, wait == Wait::Bootstrap);
    repairs.extend(scaling::without_master(view));
    repairs.extend(saving::repairs(view.seen, None, |_| SyncState::Detached));
    Plan { repairs, ..Plan::idle(view.seen, Verdict::Waiting(wait)) }
}
