//! What each step does to the servers and to Kubernetes. It follows `reconcile/act/` and
//! the server crate's `Session`.

use dragonfly_api::PodId;

use super::{Pass, ordinal};
use crate::dragonfly::Process;
use crate::kubernetes::Api;
use crate::world::{API, World};
use crate::{Time, Violation};
use dragonfly_planner::{Route, Step};

/// A command that timed out, and is still on its way.
pub struct Late {
    operator: usize,
    replid: u32,
    step: Step,
    due: Time,
}

impl World {
    pub(super) fn take(
        &mut self,
        index: usize,
        pass: &mut Pass,
        step: &Step,
    ) -> Result<bool, Violation> {
        let (node, now) = (self.operators[index].node, self.now);
        let pod = match step {
            Step::Fence(pod) | Step::Open(pod) | Step::Promote(pod) | Step::AllowSaving(pod, _) => {
                pod
            }
            Step::Disconnect(pod) | Step::Save(pod) | Step::Pause(pod) => pod,
            Step::MoveClients { master: pod, .. } | Step::Resume { successor: pod, .. } => pod,
            Step::Follow { replica: pod, .. } | Step::CatchUp { successor: pod, .. } => pod,
            _ => return Ok(self.linked(node, API) && self.write(index, &mut pass.view, step)),
        };
        let (target, replid) = (ordinal(pod), pass.sessions[&pod.uid]);
        self.require(replid != Self::stranger().replid, || {
            format!("Own pods only: {} went to a stranger", brief(step))
        })?;
        let Some(process) = self.process(target).filter(|process| process.replid == replid) else {
            return Ok(false);
        };
        if process.frozen || !self.linked(node, target) {
            let due = now + self.dice.u64(..2000);
            self.late.push(Late { operator: index, replid, step: step.clone(), due });
            return Ok(false);
        }
        match step {
            Step::CatchUp { master, .. } => {
                let has_all =
                    self.catch_up(node, ordinal(master), target, pass.sessions[&master.uid]);
                pass.offset = self.process(ordinal(master)).map(Process::offset);
                has_all
            }
            Step::MoveClients { successor, .. } => {
                self.process_mut(target).into_iter().for_each(|it| it.paused_until = now + 4000);
                Ok(self.still_answers(index, pass, successor)
                    && self.catch_up(node, target, ordinal(successor), replid)?)
            }
            Step::Resume { master, successor, siblings } => {
                for sibling in siblings {
                    self.follow_successor(index, pass, sibling, master, successor)?;
                }
                for pod in [ordinal(master), target] {
                    self.process_mut(pod).into_iter().for_each(|it| it.paused_until = 0);
                }
                Ok(true)
            }
            Step::Follow { master, .. } => {
                let ip = pass.view.pods[ordinal(master)].as_ref().map(|pod| pod.ip);
                let before = process.clone();
                self.prepare_to_follow(target);
                if !self.still_answers(index, pass, master) {
                    return Ok(false);
                }
                self.process_mut(target)
                    .into_iter()
                    .for_each(|process| process.pending_follow = ip.map(|ip| (ip, now)));
                self.replicate(target)?;
                let syncing = self.process_mut(target).filter(|process| !process.is_whole());
                syncing.into_iter().for_each(|process| process.priority = 100);
                self.check_followed(target, &before, pass.sessions[&master.uid]).map(|()| true)
            }
            Step::Save(pod) => {
                let works = self.save_on_request(target);
                self.operators[index].last_save = Some((pod.clone(), now, works));
                Ok(true)
            }
            _ => self.command(target, step).map(|()| true),
        }
    }

    /// Whether the process that the pass saw as the master answers.
    pub(super) fn still_answers(&self, index: usize, pass: &Pass, master: &PodId) -> bool {
        self.linked(self.operators[index].node, ordinal(master))
            && self.process(ordinal(master)).is_some_and(|process| {
                process.replid == pass.sessions[&master.uid] && !process.frozen
            })
    }

    fn follow_successor(
        &mut self,
        index: usize,
        pass: &Pass,
        sibling: &PodId,
        master: &PodId,
        successor: &PodId,
    ) -> Result<(), Violation> {
        let (target, now) = (ordinal(sibling), self.now);
        self.replicate(target)?;
        let offset = self.process(target).and_then(|replica| replica.upstream.as_ref()?.offset);
        if !self.still_answers(index, pass, sibling) || offset != pass.offset {
            return Ok(());
        }
        let ip = pass.view.pods[ordinal(successor)].as_ref().map(|pod| pod.ip);
        self.process_mut(target).into_iter().for_each(|process| {
            (process.priority, process.pending_follow) = (-101, ip.map(|ip| (ip, now)))
        });
        self.replicate(target)?;
        let is_proven = self.still_answers(index, pass, master)
            && self.process(ordinal(master)).map(Process::offset) == pass.offset;
        let proven = self.process_mut(target).filter(|it| is_proven && it.pending_follow.is_none());
        proven.into_iter().for_each(|process| process.priority = 100);
        Ok(())
    }

    fn prepare_to_follow(&mut self, target: usize) {
        let attached: Vec<_> = self
            .process(target)
            .iter()
            .flat_map(|master| self.attached(master))
            .map(|(replica, _)| replica)
            .collect();
        for replica in attached {
            self.process_mut(replica)
                .and_then(|replica| replica.upstream.as_mut())
                .into_iter()
                .for_each(|upstream| upstream.dropped = true);
        }
        let Some(process) = self.process_mut(target) else { return };
        (process.open, process.clients) = (false, false);
        process.partial_sync = false;
        process.may_save = false;
    }

    fn command(&mut self, target: usize, step: &Step) -> Result<(), Violation> {
        let Some(process) = self.process_mut(target) else { return Ok(()) };
        match step {
            Step::Fence(_) => (process.open, process.clients) = (false, false),
            Step::Open(_) => {
                (process.open, process.partial_sync, process.damaged) = (true, true, false)
            }
            Step::Disconnect(_) => process.clients = false,
            Step::AllowSaving(_, allowed) => {
                (process.may_save, process.saved_at) = (*allowed, None)
            }
            Step::Promote(_) => {
                let before = process.clone();
                process.promote();
                self.truth.note_promotion(&before);
            }
            _ => {}
        }
        Ok(())
    }

    fn catch_up(
        &mut self,
        node: usize,
        master: usize,
        successor: usize,
        replid: u32,
    ) -> Result<bool, Violation> {
        let reached = self.process(master).filter(|process| {
            process.replid == replid && !process.frozen && self.linked(node, master)
        });
        let Some(target) = reached.map(Process::offset) else { return Ok(false) };
        self.replicate(successor)?;
        Ok(self
            .process(successor)
            .and_then(|replica| replica.upstream.as_ref()?.offset)
            .is_some_and(|offset| offset >= target))
    }

    pub fn write(&mut self, index: usize, view: &mut Api, step: &Step) -> bool {
        let api = &mut self.api;
        match step {
            Step::Record(record, _) if api.record_version == view.record_version => {
                let copies = api.service.iter().map(|route| &route.record).chain([&api.record]);
                let old = copies
                    .filter_map(|copy| copy.master.as_ref())
                    .filter(|old| Some(*old) != record.master.as_ref());
                api.demoted.extend(old.map(|old| (old.uid.clone(), self.now)));
                let before = std::mem::replace(&mut api.record, record.clone());
                self.backups.extend((before != *record).then_some(before));
                api.record_version += 1;
                view.record_version = api.record_version;
            }
            Step::Route(pod, record)
                if api.service_version == view.service_version && api.service.is_some() =>
            {
                api.service = Some(Route { pin: Some(pod.name.clone()), record: record.clone() });
                api.service_version += 1;
            }
            Step::Resize(size) if api.size_version == view.size_version => {
                (api.size, api.size_version) = (*size as usize, api.size_version + 1)
            }
            Step::Stamp(ordinal, record) => drop(api.claims.insert(*ordinal, record.clone())),
            Step::CloseBudget(closed) => api.budget_closed = *closed,
            Step::Mark(pod, _) | Step::Evict(pod, _) | Step::Replace(pod) => {
                let Some(object) =
                    api.pods[ordinal(pod)].as_mut().filter(|object| object.id == *pod)
                else {
                    return false;
                };
                match step {
                    Step::Mark(_, marks) => object.marks = marks.clone(),
                    Step::Replace(_) => object.deleted = object.deleted.or(Some((self.now, false))),
                    _ => object.deleted = Some((self.now, true)),
                }
            }
            _ => return false,
        }
        // Replies to its own writes keep the cache current, even with no watch.
        let cache = &mut self.operators[index].cache;
        match step {
            Step::Record(record, _) => {
                (cache.record, cache.record_version) = (record.clone(), api.record_version)
            }
            Step::Route(..) => {
                (cache.service, cache.service_version) = (api.service.clone(), api.service_version)
            }
            _ => {}
        }
        true
    }

    /// An operator that gets a reply has either had its earlier commands run, or reset their connection.
    pub(super) fn drop_late_commands(&mut self, operator: usize, replid: u32) {
        self.late.retain(|late| (late.operator, late.replid) != (operator, replid));
    }

    /// A frozen process reads its sockets when it thaws; a cut link delivers some time after it heals.
    pub fn deliver_late_commands(&mut self) -> Result<(), Violation> {
        for late in std::mem::take(&mut self.late) {
            let Some((target, process)) =
                self.processes().find(|(_, process)| process.replid == late.replid)
            else {
                continue;
            };
            let is_blocked = process.frozen
                || self.operators.iter().any(|operator| !self.linked(operator.node, target));
            if is_blocked {
                self.late.push(Late {
                    due: if process.frozen { 0 } else { self.now + self.dice.u64(..2000) },
                    ..late
                });
            } else if self.now < late.due {
                self.late.push(late);
            } else if matches!(late.step, Step::Fence(_) | Step::Open(_) | Step::Promote(_)) {
                self.tell(|_| format!("a command arrives late: {}", brief(&late.step)));
                self.command(target, &late.step)?;
            }
        }
        Ok(())
    }
}

pub fn brief(step: &Step) -> String {
    let name = |pod: &Option<PodId>| pod.as_ref().map_or("-".into(), |pod| pod.name.clone());
    match step {
        Step::Record(record, cause) => {
            let (epoch, master, successor) =
                (record.epoch, name(&record.master), name(&record.successor));
            format!(
                "record epoch {epoch}, master {master}, successor {successor}, lineage {:?}, behind {:?}, {cause:?}",
                record.lineage, record.behind
            )
        }
        Step::Fence(pod) => format!("fence {}", pod.name),
        Step::Open(pod) => format!("open {}", pod.name),
        Step::CatchUp { master, successor } => {
            format!("let {} catch up with {}", successor.name, master.name)
        }
        Step::Pause(pod) => format!("pause {}", pod.name),
        Step::MoveClients { master, .. } => format!("move the clients of {}", master.name),
        Step::Resume { successor, .. } => {
            format!("point the siblings at {}, and resume", successor.name)
        }
        Step::Promote(pod) => format!("promote {}", pod.name),
        Step::Mark(pod, marks) => format!("label {} {:?}", pod.name, marks.role),
        Step::Route(pod, _) => format!("route to {}", pod.name),
        Step::Follow { replica, master } => format!("point {} at {}", replica.name, master.name),
        Step::Evict(pod, why) => format!("evict {} ({why:?})", pod.name),
        Step::Replace(pod) => format!("replace {}", pod.name),
        Step::AllowSaving(pod, allowed) => format!("let {} save: {allowed}", pod.name),
        Step::Stamp(ordinal, _) => format!("stamp the claim of df-{ordinal}"),
        Step::FollowOutside(pod) => format!("point {} at the outside master", pod.name),
        Step::Resize(size) => format!("resize to {size}"),
        Step::CloseBudget(closed) => format!("close the budget: {closed}"),
        Step::Disconnect(pod) => format!("close the clients of {}", pod.name),
        Step::Save(pod) => format!("have {} save", pod.name),
        Step::Load(pod) => format!("have {} load a backup", pod.name),
        Step::Discard(pod) => format!("flush {}", pod.name),
        Step::ReplicationTimeout(pod, length) => format!("let {} stall for {length:?}", pod.name),
        Step::Schedule(pod, saves) => format!("schedule {} {saves}", pod.name),
    }
}
