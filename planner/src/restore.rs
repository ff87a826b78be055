//! Replaces the instance's data with a backup's. A load begins by flushing and may end halfway, so
//! one pod is taken out of the instance to do it. The others go on as if that pod were down, and it
//! becomes the master only with all of the backup.

use std::ops::RangeInclusive;

use dragonfly_api::{Record, RecordedRestore};

use crate::master::change;
use crate::timers::{LOADER_WAIT, Since};
use crate::{
    Answering, Cause, Member, Observed, Plan, Report, Step, SyncState, Verdict, View, Wait,
};

#[derive(Clone, Debug, Default)]
pub struct Restoring {
    /// The spec names data that a new instance is to start with.
    pub has_bootstrap: bool,
    pub order: Option<Order>,
    pub load: Load,
}

/// A backup whose files are on a pod's volume, and have been checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub uid: String,
    pub pod: String,
    /// It begins only in this one, so a late watch cannot repeat it.
    pub epoch: i64,
    /// It is only for an instance that has never served.
    pub is_bootstrap: bool,
    pub file: String,
    pub keys: RangeInclusive<u64>,
}

/// How far the recorded restore's [`Step::Load`] has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Load {
    #[default]
    Due,
    Pending,
    /// The process with this id has every key, and has saved them as its own snapshot.
    Done(String),
    Failed(String),
}

/// Whether `winner` must not be elected, since the instance is to start with a backup.
pub(crate) fn awaits_bootstrap(view: &View, winner: Answering) -> bool {
    // Once one has begun, any keys are what it left behind.
    let has_own_data = winner.server.keys > 0 && view.record.restore.is_none();
    view.seen.restore.has_bootstrap && view.record.master.is_none() && !has_own_data
}

pub(crate) fn under_way(record: &Record) -> Option<&RecordedRestore> {
    record.restore.as_ref().filter(|restore| !restore.ended)
}

/// The pod that is to load, if it answers and is not terminating.
pub(crate) fn loader<'a>(seen: &'a Observed, name: &str) -> Option<Answering<'a>> {
    seen.live().find(|live| live.id.name == name && !live.terminating)
}

/// `usual` plans for an instance with no restore.
pub(crate) fn plan(view: &View, usual: fn(&View) -> Plan) -> Plan {
    let Some(restore) = under_way(view.record) else { return begin(view, usual(view)) };
    let seen = view.seen;
    let loader = loader(seen, &restore.pod);
    if loader.is_some_and(|live| live.server.is_master() && live.server.open) {
        let idle = Plan::idle(seen, Verdict::Waiting(Wait::Loading(vec![restore.pod.clone()])));
        let failed = failed(view, restore, "something else has let clients onto the pod");
        return Plan { steps: vec![failed], ..idle };
    }
    let mut plan = match view.record.master {
        Some(_) => usual(&View { seen: &without(seen, &restore.pod), ..*view }),
        None => Plan::idle(seen, Verdict::Waiting(Wait::Bootstrap)),
    };
    let mut states = seen.members.iter().zip(&mut plan.states);
    if let Some((_, state)) = states.find(|(pod, _)| loader.is_some_and(|live| live.id == pod.id)) {
        *state = SyncState::Loading;
    }
    if !plan.steps.is_empty() || view.record.successor.is_some() {
        return plan;
    }
    let order = seen.restore.order.as_ref().filter(|order| order.uid == restore.uid);
    let is_gone = view.timers.lasted(Since::LoaderAbsent(restore.uid.clone()), LOADER_WAIT);
    let failure = match (loader, &seen.restore.load) {
        (None, _) if is_gone => "the pod does not answer",
        (_, Load::Pending) => return plan,
        (Some(live), _) if live.server.loading && live.server.is_master() => return plan,
        (_, Load::Failed(why)) => why,
        _ if order.is_none() => "it was called off",
        (Some(live), Load::Done(replid)) if live.server.replid == *replid => {
            return if may_switch(view) { switch(view, restore, live) } else { plan };
        }
        _ => {
            plan.repairs.extend(loader.map(|live| Step::Load(live.id.clone())));
            return plan;
        }
    };
    let remains = loader.filter(|live| live.server.is_master() && live.server.keys > 0);
    let discard = remains.map(|live| Step::Discard(live.id.clone()));
    let steps = discard.into_iter().chain([failed(view, restore, failure)]).collect();
    Plan { steps, repairs: Vec::new(), ..plan }
}

fn begin(view: &View, usual: Plan) -> Plan {
    let View { seen, record, .. } = view;
    let may_begin = |order: &&Order| {
        let is_time = match &usual.verdict {
            Verdict::Master { pod, routed: true, .. } => {
                !order.is_bootstrap && pod.name != order.pod
            }
            Verdict::Waiting(Wait::Bootstrap) => order.is_bootstrap,
            _ => false,
        };
        let is_free = |live: Answering| {
            !live.terminating && !live.server.loading && live.server.pending_follow.is_none()
        };
        is_time
            && usual.steps.is_empty()
            && order.epoch == record.epoch
            && record.restore.as_ref().is_none_or(|last| last.uid != order.uid)
            && !record.passed_over.contains(&order.pod)
            && seen.live().any(|live| live.id.name == order.pod && is_free(live))
    };
    let Some(Order { uid, pod, .. }) = seen.restore.order.as_ref().filter(may_begin).cloned()
    else {
        return usual;
    };
    let begun = next_record(view, RecordedRestore { uid, pod, ended: false, error: None });
    Plan { steps: vec![Step::Record(begun, None)], repairs: Vec::new(), ..usual }
}

/// No pod is replaced or scaled away meanwhile.
fn without(seen: &Observed, loader: &str) -> Observed {
    let mut seen = Observed { applied: false, ..seen.clone() };
    for pod in seen.members.iter_mut().filter(|pod| pod.id.name == loader) {
        (pod.report, pod.ready) = (Report::Down, false);
    }
    seen
}

/// A master that cannot be reached cannot be fenced. A failover deals with it first.
fn may_switch(view: &View) -> bool {
    let may_serve = |pod: &Member| pod.is(&view.record.master) || view.seen.is_pinned_to(pod);
    !view.seen.members.iter().any(|pod| pod.is_unreachable() && may_serve(pod))
}

/// The others are shut before the record: an open master that the Service leads to would overrule
/// it, and an open replica would pass for a copy of the new data.
fn switch(view: &View, restore: &RecordedRestore, loader: Answering) -> Plan {
    let mut steps = Vec::new();
    for other in view.seen.live().filter(|live| live.id != loader.id) {
        let (id, server) = (|| other.id.clone(), other.server);
        steps.extend(server.takes_clients().then(|| Step::Fence(id())));
        steps.extend((server.may_save == Some(true)).then(|| Step::AllowSaving(id(), false)));
    }
    let mut record = Record {
        master: Some(loader.id.clone()),
        lineage: vec![loader.server.replid.clone()],
        behind: Vec::new(),
        ..next_record(view, RecordedRestore { ended: true, ..restore.clone() })
    };
    record.passed_over.retain(|name| *name != loader.id.name);
    let plan = change::serve(view, loader, record, Some(Cause::Restored));
    steps.extend(plan.steps.iter().filter(|step| !matches!(step, Step::Fence(_))).cloned());
    Plan { steps, repairs: Vec::new(), ..plan }
}

fn failed(view: &View, restore: &RecordedRestore, why: &str) -> Step {
    let failed = RecordedRestore { ended: true, error: Some(why.into()), ..restore.clone() };
    Step::Record(next_record(view, failed), None)
}

fn next_record(view: &View, restore: RecordedRestore) -> Record {
    Record {
        epoch: view.record.epoch.saturating_add(1),
        restore: Some(restore),
        ..view.record.clone()
    }
}
