//! Decides a failover or a cold start: chooses a master when none is running, or says why it is not
//! yet safe to.

use super::evidence::{self, Finding};
use super::incumbent;
use super::ranking::{Ranking, is_sound};
use crate::timers::{POLICY_WAIT, Since};
use crate::{Answering, Cause, Member, Report, Storage, View, Wait, scaling};

pub(crate) enum Choice<'a> {
    Elect { winner: Answering<'a>, cause: Cause, passed_over: Vec<String> },
    Wait(Wait),
}

pub(crate) fn choose<'a>(view: &View<'a>) -> Choice<'a> {
    let ranking = Ranking::new(view);
    let staying = || view.seen.live().filter(|live| !live.terminating);
    let best =
        staying().filter(|live| is_sound(view, *live)).max_by_key(|live| ranking.rank(*live));
    let fragments =
        || names(staying().filter(|live| !is_sound(view, *live) && !live.server.is_master()));

    let wait = match (unanswered_master(view), best) {
        (Some(wait), _) => wait,
        (None, Some(winner)) => match objection(view, &ranking, winner) {
            Some(wait) => wait,
            None => return choice_for(view, &ranking, winner, cause(view, &ranking, winner)),
        },
        (None, None) => match (loading(view), fragments()) {
            (pods, _) if !pods.is_empty() => Wait::Loading(pods),
            (_, pods) if !pods.is_empty() => Wait::OnlyFragments(pods),
            _ => match staying().find(|live| live.server.damaged) {
                Some(damaged) => awaited(view, damaged, false).or(only_damaged(view)),
                None => None,
            }
            .unwrap_or(Wait::Pods),
        },
    };
    let can_serve = |live: &Answering| !(live.server.loading && live.server.is_master());
    match staying().filter(can_serve).find(|live| view.seen.is_chosen(live)) {
        Some(winner) => choice_for(view, &ranking, winner, Cause::Chosen),
        None => Choice::Wait(wait),
    }
}

fn choice_for<'a>(
    view: &View<'a>,
    ranking: &Ranking,
    winner: Answering<'a>,
    cause: Cause,
) -> Choice<'a> {
    let mut passed_over = view.record.passed_over.clone();
    let is_snapshot =
        ranking.lineage_age(winner).is_none() && winner.server.is_master() && !winner.server.open;
    let starts_empty = winner.server.keys == 0 && !ranking.is_current(winner);
    if is_snapshot || starts_empty {
        passed_over.extend(absent(view, winner, |storage| storage == Storage::Own));
    }
    // A pod that was scaled away may have saved what the master never did.
    if starts_empty && view.record.master.is_some() {
        let left_behind = view.seen.claims.range(scaling::span(view)..);
        passed_over.extend(left_behind.map(|(ordinal, _)| view.seen.pod_name(*ordinal)));
    }
    // Nothing tells whether a copy that fell behind is older than the last master's snapshot.
    let has_claim = |name: &String| {
        view.seen.claims.keys().any(|ordinal| view.seen.pod_name(*ordinal) == *name)
    };
    let last_master = view.record.master.as_ref().map(|id| id.name.clone()).filter(has_claim);
    let fell_behind =
        view.record.behind.contains(&winner.id.uid) || ranking.lineage_age(winner) > Some(0);
    passed_over.extend(last_master.filter(|_| fell_behind));
    passed_over.sort();
    passed_over.dedup();
    passed_over.retain(|name| *name != winner.id.name);
    Choice::Elect { winner, cause, passed_over }
}

/// Whether the pod may be the one that takes writes, by any account.
fn may_be_master(view: &View, member: &Member) -> bool {
    let recorded = view.record.master.as_ref().is_some_and(|id| view.seen.member(id).is_some());
    let rumoured =
        || member.is_labelled_master() || view.seen.live().any(|live| live.server.follows(member));
    member.is(&view.record.master)
        || member.is(&view.record.successor)
        || view.seen.is_pinned_to(member)
        || (!recorded && rumoured())
}

pub(crate) fn unanswered_master(view: &View) -> Option<Wait> {
    let members = view.seen.members.iter();
    let mut unanswered = members.filter(|pod| pod.is_unreachable() && may_be_master(view, pod));
    unanswered.find_map(|master| match evidence::weigh(view, master) {
        Finding::Unanswered => Some(Wait::Unanswered(master.id.name.clone())),
        Finding::Blocked => Some(Wait::Blocked(master.id.name.clone())),
        Finding::Failed => None,
    })
}

fn only_damaged(view: &View) -> Option<Wait> {
    let pods = names(view.seen.live().filter(|live| live.server.damaged && !live.terminating));
    (!pods.is_empty()).then_some(Wait::OnlyDamaged(pods))
}

/// The reason, if any, to expect a better copy than `best`.
fn objection(view: &View, ranking: &Ranking, best: Answering) -> Option<Wait> {
    let View { seen, record, .. } = view;
    if best.server.pending_follow.is_some() {
        return Some(Wait::PendingFollow(best.id.name.clone()));
    }
    if let Some(successor) =
        incumbent::unanswered_successor(view).filter(|successor| !successor.terminating)
    {
        return Some(Wait::OnlyOlderCopies(successor.id.name.clone()));
    }
    let current = ranking.is_current(best);
    if current && !record.behind.contains(&best.id.uid) {
        return hidden(view);
    }
    let cut_off = |member: &&Member| member.is_unreachable() && !member.terminating;
    if let Some(master) =
        seen.members.iter().filter(cut_off).find(|member| member.is(&record.master))
    {
        return Some(Wait::OnlyOlderCopies(master.id.name.clone()));
    }
    // No snapshot outranks data that was replicated.
    let replicated = current || (ranking.lineage_age(best).is_some() && best.server.keys > 0);
    let loading = loading(view);
    if !loading.is_empty() && !current {
        return Some(Wait::Loading(loading));
    }
    let restoring = seen.members.iter().filter(|pod| pod.restoring && !pod.terminating);
    let restoring: Vec<_> = restoring.map(|pod| pod.id.name.clone()).collect();
    if !restoring.is_empty() && !replicated {
        return Some(Wait::Restoring(restoring));
    }
    if best.hides_failed_load && best.server.keys == 0 && !current && record.master.is_some() {
        return Some(Wait::UnprovenEmptiness);
    }
    if let Some(wait) = awaited(view, best, replicated) {
        return Some(wait);
    }
    // A full sync that has only flushed leaves the pod's snapshot, which a restart would load.
    let may_have_data = |live: &Answering| {
        live.server.keys > 0 || (live.storage == Storage::Own && !live.server.is_master())
    };
    let fragments = names(
        seen.live()
            .filter(|live| !live.terminating && !is_sound(view, *live))
            .filter(may_have_data),
    );
    let remains =
        only_damaged(view).or((!fragments.is_empty()).then_some(Wait::OnlyFragments(fragments)));
    remains.filter(|_| !current && best.server.keys == 0)
}

/// Replicas that run, and may be further than any that answers.
fn hidden(view: &View) -> Option<Wait> {
    let is_hidden = |pod: &&Member| {
        let runs = pod.ready && !pod.terminating && !may_be_master(view, pod);
        runs && pod.is_unreachable() && !pod.was_reached
    };
    let pods: Vec<_> =
        view.seen.members.iter().filter(is_hidden).map(|pod| pod.id.name.clone()).collect();
    let is_over = view.timers.lasted(Since::electable(view), POLICY_WAIT);
    (!pods.is_empty() && !is_over).then_some(Wait::Absent(pods))
}

/// For as long as pods that may beat `best` are given to turn up.
fn awaited(view: &View, best: Answering, is_replicated: bool) -> Option<Wait> {
    let mut absent = absent(view, best, |storage| storage != Storage::None && !is_replicated);
    // It is passed over all the same, so its data is not overwritten if somebody mends it.
    let cannot_load =
        |name: &String| view.seen.members.iter().any(|pod| pod.cannot_load && pod.id.name == *name);
    absent.retain(|name| best.server.keys == 0 || !cannot_load(name));
    let is_over = view.timers.lasted(Since::electable(view), view.seen.timeouts.cold_start);
    (!absent.is_empty() && !is_over).then_some(Wait::Absent(absent))
}

/// The pods whose load will end. A replica's does not, once its master is gone.
fn loading(view: &View) -> Vec<String> {
    let will_end = |live: &Answering| live.server.is_master() || live.is(&view.record.master);
    names(
        view.seen.live().filter(|live| live.server.loading && !live.terminating && will_end(live)),
    )
}

/// The pods that give no answer but may beat `best`: in memory, or on storage that `counts`.
fn absent(view: &View, best: Answering, counts: impl Fn(Storage) -> bool) -> Vec<String> {
    let View { seen, record, .. } = view;
    let stored = seen.members.iter().any(|member| counts(member.storage))
        || (!seen.claims.is_empty() && counts(Storage::Own));
    let named = |ordinal| {
        let member =
            seen.members.iter().find(|member| member.ordinal == ordinal && !member.terminating);
        let holds = match member {
            Some(member) if member.server().is_some() => false,
            Some(member) if member.is_unreachable() => {
                stored || best.server.keys == 0 || !record.behind.contains(&member.id.uid)
            }
            Some(_) | None => stored,
        };
        holds.then(|| seen.pod_name(ordinal))
    };
    (0..scaling::span(view).max(seen.size)).filter_map(named).collect()
}

fn cause(view: &View, ranking: &Ranking, winner: Answering) -> Cause {
    let old = view.record.master.as_ref();
    let keys = winner.server.keys;
    if winner.server.is_master() {
        let serving = winner.server.open && (winner.has_door || winner.is_labelled_master());
        // A restore may bring no record, but it brings the pods' labels.
        let had_master = old.is_some() || view.seen.members.iter().any(Member::is_labelled_master);
        return match ranking.lineage_age(winner) {
            Some(0) if view.record.successor.is_some() && incumbent::is_recorded(view, winner) => {
                Cause::CalledOff
            }
            Some(0) => Cause::Rediscovered,
            None if serving && old.is_none() => Cause::Rediscovered,
            None if keys == 0 && had_master => Cause::DataLost,
            None => Cause::ColdStart,
            Some(_) => Cause::MasterDied,
        };
    }
    match old.and_then(|id| view.seen.member(id)).map(|member| &member.report) {
        Some(Report::Silent(_)) => Cause::MasterUnreachable,
        Some(Report::Busy(_)) => Cause::MasterHung,
        _ if view.record.standby => Cause::StandbyEnded,
        _ => Cause::MasterDied,
    }
}

fn names<'a>(pods: impl Iterator<Item = Answering<'a>>) -> Vec<String> {
    pods.map(|live| live.id.name.clone()).collect()
}
