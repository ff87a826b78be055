//! The one path that changes the master: record, fence, catch up, promote. A failover routes after
//! that. A handover routes before it, to a successor that makes its clients wait.

use dragonfly_api::Record;

use super::evidence::is_given_up;
use super::{cold_start, handover, incumbent, lineage, switchover};
use crate::{
    Answering, Cause, Eviction, Label, Marks, Member, Plan, Step, Verdict, View, reads,
    replication, resyncs, rollout, saving, scaling, stalls,
};

pub(crate) fn keep_or_hand_over(view: &View, master: Answering) -> Plan {
    let View { seen, record, .. } = view;
    let passed_over = record.passed_over.clone();
    let is_recorded = incumbent::is_recorded(view, master);
    if record.successor.is_some() || !is_recorded {
        let cause = match master.is(&record.successor) {
            true => Cause::Promoted,
            false if is_recorded => Cause::CalledOff,
            false => Cause::Rediscovered,
        };
        return plan_for_winner(view, master, cause, passed_over);
    }
    let held_aside = || replication::held_aside(view, master);
    if let Some(chosen) = held_aside().find(|late| seen.is_chosen(late)) {
        return plan_for_winner(view, chosen, Cause::Chosen, Vec::new());
    }
    let best = held_aside()
        .filter(|late| late.server.is_complete())
        .max_by_key(|late| cold_start::rank(view, *late));
    if let Some(late) = best.filter(|_| master.server.keys == 0) {
        let others = passed_over.into_iter().filter(|name| *name != late.id.name).collect();
        return plan_for_winner(view, late, Cause::LateData, others);
    }
    if let Some((successor, cause)) = handover::due(view, master) {
        return plan_promotion(view, successor, cause, passed_over, Some(master));
    }
    let (switchover, refusal) = switchover::settle(view, master);
    let record = Record { switchover, ..replication::updated_record(view, master) };
    serve(view, master, record, refusal.map(Cause::SwitchoverRefused))
}

pub(crate) fn plan_for_winner(
    view: &View,
    winner: Answering,
    cause: Cause,
    passed_over: Vec<String>,
) -> Plan {
    if !winner.server.is_master() {
        return plan_promotion(view, winner, cause, passed_over, None);
    }
    let (lineage, behind) = lineage::extended(view.record, &winner.id, &winner.server.replid);
    // A promotion ends the epoch that its intent began.
    let epoch = view.record.epoch.saturating_add(i64::from(cause != Cause::Promoted));
    let record = Record {
        epoch,
        master: Some(winner.id.clone()),
        lineage,
        behind,
        passed_over,
        switchover: switchover::after_election(view, winner, cause),
        cold_start: match cause {
            Cause::ColdStart | Cause::DataLost | Cause::LateData => {
                Some(cold_start::describe(view, winner))
            }
            _ => view.record.cold_start.clone(),
        },
        restore: view.record.restore.clone(),
        ..Record::default()
    };
    serve(view, winner, record, Some(cause))
}

fn plan_promotion(
    view: &View,
    successor: Answering,
    cause: Cause,
    passed_over: Vec<String>,
    from: Option<Answering>,
) -> Plan {
    let id = &successor.id;
    let siblings =
        from.map(|master| handover::siblings(view, master, successor)).unwrap_or_default();
    // They could replace it as soon as they follow it, so its self-fence is armed before that.
    let guard = if view.seen.self_fence { siblings.len() } else { 0 };
    let intent = Record {
        siblings: siblings.iter().map(|pod| pod.uid.clone()).collect(),
        epoch: view.record.epoch.saturating_add(1),
        successor: Some(id.clone()),
        handover: from.is_some(),
        standby: false,
        cold_start: view
            .record
            .cold_start
            .clone()
            .filter(|_| passed_over == view.record.passed_over),
        passed_over,
        ..view.record.clone()
    };
    let mut steps = vec![Step::Record(intent.clone(), Some(cause))];
    // Leaving the read Service is an endpoint change, which would hold back the one that matters.
    let mut routing = route(view, successor, &intent, successor.marks.synced);
    // Behind a door that is shut already, there are no clients to move.
    let moved = from.filter(|master| {
        master.server.open
            && successor.server.open
            && master.server.can_pause
            && successor.server.can_pause
    });
    if let Some(master) = moved {
        let before_pin = routing.iter().position(|step| matches!(step, Step::Route(..)));
        routing.insert(before_pin.unwrap_or_default(), Step::Pause(id.clone()));
        steps.append(&mut routing);
        steps.push(Step::MoveClients { master: master.id.clone(), successor: id.clone() });
    }
    // Any client may end a pause, so it is the fence that keeps a second writer out.
    steps.extend(fence_rivals(view, successor));
    if let Some(master) = from {
        steps.push(Step::CatchUp { master: master.id.clone(), successor: id.clone() });
    }
    // Opened first, so that a later pass can tell a promoted successor from a restarted one.
    if !successor.server.open {
        steps.push(Step::Open(id.clone()));
    }
    steps.push(Step::Promote(id.clone()));
    steps.extend(moved.map(|master| Step::Resume {
        master: master.id.clone(),
        successor: id.clone(),
        siblings,
    }));
    steps.append(&mut routing);
    Plan { steps, guard, ..Plan::idle(view.seen, Verdict::Promoting(id.clone())) }
}

/// Makes `master` the one pod that is recorded, open and routed, and then sees to the others.
pub(crate) fn serve(view: &View, master: Answering, record: Record, cause: Option<Cause>) -> Plan {
    let seen = view.seen;
    let mut steps = Vec::new();
    // The record is about to forget the old master, so this is the last chance to end it.
    let may_take_writes = |member: &&Member| {
        member.is_unreachable() && !view.timers.has_restarted_shut(view.record, member)
    };
    let unreached = || seen.members.iter().filter(may_take_writes).filter(|pod| !pod.terminating);
    let is_unfenced = cause == Some(Cause::Promoted) && !view.record.handover;
    let replaced = unreached().find(|member| member.is(&view.record.master) && is_unfenced);
    let evict = |member: &Member| Step::Evict(member.id.clone(), Eviction::Deposed);
    steps.extend(replaced.map(evict));
    if record != seen.record {
        steps.push(Step::Record(record.clone(), cause));
    }
    steps.extend(fence_rivals(view, master));
    // A terminating master's own hook shuts its door, so that its replicas get the last writes.
    if !master.server.open && (!master.terminating || cause.is_some()) {
        steps.push(Step::Open(master.id.clone()));
    }

    let routed = master.server.open
        && master.is_labelled_master()
        && !seen.routes.is_empty()
        && seen
            .routes
            .iter()
            .all(|route| route.pin.as_ref().is_none_or(|pin| *pin == master.id.name));
    let view = &View { record: &record, ..*view };
    let labelled =
        unreached().filter(|member| member.is_labelled_master() && is_given_up(view, member));
    let mut repairs: Vec<_> = labelled.filter(|_| replaced.is_none()).map(evict).collect();
    let mut resyncs = resyncs::plan(view, master);
    // The PVCs are what is left after a deletion, and they must know which of them is the newest.
    let is_unstamped = seen
        .claims
        .get(&master.ordinal)
        .is_some_and(|copy| copy.master != record.master || copy.lineage != record.lineage);
    let stamp = is_unstamped.then(|| Step::Stamp(master.ordinal, copy_of(&record)));
    let (mut outdated, mut size) =
        (rollout::due(view, master, &resyncs), scaling::due(view, master));
    let stops_master = size == Some(0) || outdated.iter().any(|pod| pod.id == master.id);
    if stops_master && saving::must_save_first(seen, master) {
        (outdated, size) = (Vec::new(), size.filter(|size| *size > 0));
        repairs.extend(saving::begin_save(seen, master));
    }
    resyncs.due.retain(|live| {
        size.is_none_or(|size| live.ordinal < size) && outdated.iter().all(|pod| pod.id != live.id)
    });
    let serves_reads = reads::need_master(seen, master, |member| {
        replication::is_copy(seen, master, &resyncs.due, member)
            && size.is_none_or(|size| member.ordinal < size)
            && outdated.iter().all(|pod| pod.id != member.id)
    });
    // That label alone is a repair, so that a webhook which refuses it holds up no resync.
    let marks = marks(master, serves_reads);
    let only_reads_change = master.marks == Marks { synced: !serves_reads, ..marks };
    let synced = if only_reads_change { master.marks.synced } else { serves_reads };
    steps.extend(route(view, master, &record, synced));
    repairs.extend(only_reads_change.then(|| Step::Mark(master.id.clone(), marks)));
    repairs.extend(replication::repairs(view, master, &resyncs.due));
    repairs.extend(saving::repairs(seen, Some(master), |live| {
        replication::state(seen, master, &live)
    }));
    repairs.extend(stalls::repairs(view, master));
    repairs.extend(stamp);
    repairs.extend(outdated.iter().map(|pod| Step::Replace(pod.id.clone())));
    repairs.extend(size.map(Step::Resize));
    let held_aside =
        replication::held_aside(view, master).map(|late| late.id.name.clone()).collect();
    let states =
        seen.members.iter().map(|member| replication::state(seen, master, member)).collect();
    let guard = if seen.self_fence {
        replication::required_replicas(view, master, &resyncs.due)
    } else {
        0
    };
    Plan {
        steps,
        repairs,
        verdict: Verdict::Master { pod: master.id.clone(), routed, held_aside },
        states,
        guard,
    }
}

/// It leaves out what changes often: some cloud controllers react to every annotation.
fn copy_of(record: &Record) -> Record {
    Record { behind: Vec::new(), ..record.clone() }
}

fn fence_rivals<'a>(view: &View<'a>, master: Answering<'a>) -> impl Iterator<Item = Step> {
    let View { seen, record, .. } = *view;
    // A routed successor has the Service's clients, and its promotion may yet arrive.
    let is_routed = move |live: &Answering| live.is(&record.successor) && seen.is_pinned_to(live);
    let rivals = seen
        .live()
        .filter(move |live| live.id != master.id && (live.server.is_master() || is_routed(live)));
    rivals.filter(|live| live.server.takes_clients()).map(|live| Step::Fence(live.id.clone()))
}

fn marks(master: Answering, synced: bool) -> Marks {
    let gate = master.marks.gate.map(|_| true);
    Marks { role: Some(Label::Master), master_ip: master.ip, gate, synced }
}

/// Labelling first and moving the pin second makes one endpoint change, which kube-proxy applies at
/// once. A Service with no pin would have two endpoints in between, so there the pin goes first.
pub(crate) fn route(view: &View, master: Answering, record: &Record, synced: bool) -> Vec<Step> {
    let routes = &view.seen.routes;
    let marks = marks(master, synced);
    let copy = copy_of(record);
    let mut steps = Vec::new();
    if marks != master.marks {
        steps.push(Step::Mark(master.id.clone(), marks));
    }
    if routes
        .iter()
        .any(|route| route.pin.as_ref() != Some(&master.id.name) || route.record != copy)
    {
        steps.push(Step::Route(master.id.clone(), copy));
    }
    if routes.iter().any(|route| route.pin.is_none()) {
        steps.reverse();
    }
    steps
}
