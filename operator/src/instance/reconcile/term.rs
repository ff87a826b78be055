//! Keeps two leaders apart after the Lease was taken early. `tests/model` checks these rules:
//!
//! - The new leader stores its term in the status, on the Services and on the pods, which fails
//!   the writes to them that the other has on its way. It then closes the other's sessions, and only then
//!   takes the reports that it acts on.
//! - Each leader commands only on the session that gave a report, after a read of those objects
//!   that is later than the session and shows no higher term.

use std::collections::BTreeSet;

use dragonfly_api::{DragonflyStatus, keys};
use futures::future::try_join_all;
use kube::ResourceExt;
use tokio::time::{Instant, timeout_at};

use super::Reconciler;
use super::decide::Decision;
use super::environment::{Environment, Write};
use crate::instance::error::Error;
use crate::instance::state::KubeState;
use crate::k8s::lease::Term;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Standing {
    #[default]
    Follower,
    /// The leader before may still act, and has not been told to stop for this instance.
    Overlapping,
    /// It has been told, and its sessions are to be closed.
    TermStored,
    Alone,
}

#[derive(Default)]
pub struct Terms {
    pub standing: Standing,
    /// The terms above our own, and when the last of them was first seen.
    higher: Option<(BTreeSet<i64>, Instant)>,
}

/// The terms on the resource, the Services and the pods.
pub fn stored(state: &KubeState) -> impl Iterator<Item = i64> {
    (state.services.iter().map(|service| service.annotations()))
        .chain(state.pods.iter().map(|(_, pod)| pod.annotations()))
        .filter_map(|annotations| annotations.get(keys::TERM)?.parse().ok())
        .chain(state.resource.status.term)
}

impl<E: Environment> Reconciler<E> {
    /// To be called before the reports are taken.
    pub(super) fn update_standing(&mut self) {
        let before = self.terms.standing;
        self.terms.standing = match before {
            Standing::Follower if !self.environment.is_leading() => before,
            _ if !self.environment.term().overlaps() => Standing::Alone,
            Standing::Follower => Standing::Overlapping,
            _ => before,
        };
        if self.terms.standing != before {
            self.connections.renew_heartbeats();
        }
        if self.terms.standing != before && before == Standing::Follower {
            self.timers.take_over();
            self.connections.forget_old_replies(&*self.environment);
        }
        self.connections.closes_other_sessions = self.terms.standing == Standing::TermStored;
    }

    pub(super) fn check_term(&mut self, state: &KubeState) -> Result<(), Error> {
        let own = self.environment.term();
        // With no Lease there are no terms.
        let is_higher = |term: &i64| own.number != 0 && *term > own.number;
        let stored: BTreeSet<_> = stored(state).filter(is_higher).collect();
        if stored.is_empty() {
            return Ok(());
        }
        self.terms.higher.take_if(|(known, _)| !stored.is_subset(known));
        let (_, seen) = self.terms.higher.get_or_insert((stored, Instant::now()));
        // A restore can bring any term. A later renewal shows that it is no rival's.
        (own.renewed > *seen).then_some(()).ok_or(Error::NotLeading)
    }

    /// Says whether the instance may be acted on. If not, that waits for the overlap's end.
    pub(super) async fn store_term(&mut self, decision: &Decision) -> Result<bool, Error> {
        let (Decision { state, seen, .. }, lane) = (decision, decision.lane());
        let Term { number: term, overlaps_until, .. } = self.environment.term();
        let status = DragonflyStatus { term: Some(term), ..state.resource.status.clone() };
        let copies = (state.services.iter().map(|service| Write::ServiceTerm { service, term }))
            .chain(seen.members.iter().map(|pod| Write::PodTerm { pod: &pod.id, term }));
        let writes: Vec<_> = copies.map(|write| self.environment.write(write, lane)).collect();
        let store = async {
            let status = self.environment.write_status(&state.resource, &status, lane);
            tokio::try_join!(status, try_join_all(writes))
        };
        // A webhook may hold them for longer than they are needed.
        let Ok(stored) = timeout_at(overlaps_until, store).await else { return Ok(true) };
        // The CRD of an earlier release drops the field.
        let is_stored = stored?.0.status.term == Some(term);
        if is_stored {
            self.terms.standing = Standing::TermStored;
        }
        Ok(is_stored)
    }
}
