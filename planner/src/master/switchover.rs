//! A person's request for another master. The record remembers it, so it runs once.

use dragonfly_api::Request;

use crate::timers::{SWITCHOVER_WAIT, Since};
use crate::{Answering, Cause, Member, Observed, View};

const BEST: &str = "best";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    NoSuchPod,
    NoReplica,
    TimedOut,
}

fn target(request: &str) -> &str {
    request.split_once('@').map_or(request, |(target, _)| target)
}

pub(crate) fn asks_for(seen: &Observed, member: &Member) -> bool {
    seen.pending_switchover()
        .is_some_and(|request| [BEST, &member.id.name].contains(&target(request)))
}

fn dealt_with(seen: &Observed, done: bool) -> Option<Request> {
    Some(Request { request: seen.switchover.clone()?, done })
}

/// Any new master meets a request for the best one.
pub(crate) fn after_election(view: &View, winner: Answering, cause: Cause) -> Option<Request> {
    let is_new = !matches!(cause, Cause::CalledOff | Cause::Rediscovered);
    match is_new && asks_for(view.seen, &winner) {
        true => dealt_with(view.seen, true),
        false => view.record.switchover.clone(),
    }
}

/// What to record while the master stays.
pub(crate) fn settle(view: &View, master: Answering) -> (Option<Request>, Option<Refusal>) {
    let View { seen, record, timers } = view;
    let last = record.switchover.clone().filter(|_| seen.switchover.is_some());
    let Some(request) = seen.pending_switchover() else { return (last, None) };
    let refusal = match target(request) {
        name if name == master.id.name => return (dealt_with(seen, true), None),
        BEST if seen.wanted < 2 => Refusal::NoReplica,
        name if name != BEST && (0..seen.wanted).all(|ordinal| seen.pod_name(ordinal) != name) => {
            Refusal::NoSuchPod
        }
        _ if timers.lasted(Since::Switchover(request.into()), SWITCHOVER_WAIT) => Refusal::TimedOut,
        _ => return (last, None),
    };
    (dealt_with(seen, false), Some(refusal))
}
