//! How soon the next pass is due.

use std::time::Duration;

use dragonfly_planner::{Observed, Plan, SyncState, Verdict, Wait};

/// What heartbeats and watches cannot show, such as a broken link, is seen this much later at most.
pub const SETTLED: Duration = Duration::from_secs(3);
/// While the reports of a settled instance stay the same, this many passes in a row are left out.
pub const SKIPPED_PASSES: u32 = 4;
const WAITING: Duration = Duration::from_secs(1);
const CHANGING: Duration = Duration::from_millis(100);
/// A change that has not moved for ten times a pause is looked at less often, down to this.
const STALLED: Duration = Duration::from_millis(750);
/// For this long, clients that a late kube-proxy leads to a demoted pod are looked for often.
const JUST_DEMOTED: Duration = Duration::from_secs(30);

pub const FOLLOWER_LAG: Duration = Duration::from_millis(300);

/// The heartbeats show a follower all that is urgent. A reply counts for a minute.
pub fn of_follower(plan: &Plan, slowdown: u32) -> Duration {
    if is_unanswered(plan) { CHANGING } else { SETTLED * 4 * slowdown }
}

pub fn in_overlap(plan: &Plan) -> Duration {
    if is_unanswered(plan) { CHANGING } else { WAITING }
}

fn is_unanswered(plan: &Plan) -> bool {
    matches!(plan.verdict, Verdict::Waiting(Wait::Unanswered(_)))
}

/// None if there is more to do at once.
pub fn pause(seen: &Observed, plan: &Plan, still_for: Duration, slowdown: u32) -> Option<Duration> {
    let is_moving = |state: &SyncState| matches!(state, SyncState::Syncing | SyncState::Loading);
    let is_leaving =
        |pod| seen.member(pod).is_some_and(|master| master.terminating || !master.ready);
    let just_followed = || {
        seen.members.iter().any(|member| {
            member.server().is_some_and(|server| {
                server.pending_follow == Some(Duration::ZERO)
                    || (!server.open && !server.is_master())
            })
        })
    };
    let is_planned = !seen.paused
        && (seen.size != seen.wanted
            || seen.pending_switchover().is_some()
            || (!seen.rollout.paused && seen.members.iter().any(|member| member.outdated)));
    let just_demoted =
        || seen.members.iter().any(|member| member.demoted.is_some_and(|ago| ago < JUST_DEMOTED));
    let changing = (still_for / 10).clamp(CHANGING, STALLED);
    Some(match &plan.verdict {
        _ if !plan.is_idle() => return None,
        _ if is_unanswered(plan) => CHANGING,
        Verdict::Master { pod, .. } if is_leaving(pod) || just_followed() || just_demoted() => {
            changing
        }
        _ if is_planned || plan.states.iter().any(is_moving) => changing,
        _ if plan.states.iter().all(|state| *state == SyncState::Synced) => SETTLED * slowdown,
        _ if still_for > SETTLED * 20 => WAITING * slowdown,
        _ => WAITING,
    })
}
