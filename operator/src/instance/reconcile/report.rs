//! Writes the status, and the events that go with a change in it.

use dragonfly_api::DragonflyStatus;
use dragonfly_planner::Step;

use super::Reconciler;
use super::act::Actor;
use super::decide::Decision;
use super::environment::Environment;
use crate::instance::error::Error;
use crate::instance::state::reports::Configured;
use crate::instance::state::snapshot_location;
use crate::instance::status::{self, Facts, events};

impl<E: Environment> Reconciler<E> {
    pub(super) fn describe(
        &self,
        decision: &Decision,
        configured: Option<Configured>,
    ) -> DragonflyStatus {
        let Decision { state, applied, seen, plan, too_small } = decision;
        status::describe(&Facts {
            state,
            seen,
            plan,
            applied: applied.as_ref(),
            configured,
            runs: self.environment.runs(),
            too_small: *too_small,
            servers: self.connections.details(),
            failed_save: self.last_save.failure(seen),
            permitted: self.environment.permitted(state, applied.as_ref()),
            now: self.environment.now(),
        })
    }

    pub(super) fn warn_of_emptying(&mut self, Decision { state, seen, plan, .. }: &Decision) {
        let Some(master) = seen.latest_record().master.as_ref().and_then(|id| seen.member(id))
        else {
            return;
        };
        let stops = master.terminating || plan.repairs.contains(&Step::Replace(master.id.clone()));
        let is_durable = || {
            let place = state.pod(&master.id.uid).and_then(snapshot_location::place);
            place.is_some() && (!master.outdated || state.next_place() == place)
        };
        let is_deleted = state.resource.metadata.deletion_timestamp.is_some();
        if stops
            && seen.size <= 1
            && !is_durable()
            && !is_deleted
            && self.warned.as_ref() != Some(&master.id.uid)
        {
            self.warned = Some(master.id.uid.clone());
            self.environment.publish(events::emptying(&master.id));
        }
    }
}

/// Says whether the status has changed. One from a view that proved out of date is not written.
pub async fn write<E: Environment>(
    actor: &mut Actor<'_, E>,
    mut status: DragonflyStatus,
    acted: Result<(), Error>,
) -> Result<bool, Error> {
    let before = actor.resource.clone();
    status.record.clone_from(&before.status.record);
    status.master_changes.clone_from(&before.status.master_changes);
    let has_changed = status != before.status;
    if has_changed && !acted.as_ref().is_err_and(Error::is_stale_view) {
        actor.write_status(&status).await?;
        for event in events::transitions(&before.status, &status) {
            actor.environment.publish(event);
        }
    }
    acted.map(|()| has_changed)
}
