//! An operator's process: its Lease and caches, and a fast imitation of its pass.

mod effects;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::LazyLock;
use std::time::Duration;

use dragonfly_api::PodId;

use crate::dragonfly::{Ip, Process, address};
use crate::kubernetes::{Api, Firewall, PodObject};
use crate::planned::zone;
use crate::world::{API, Dialled, World};
use crate::{Time, Violation};
use dragonfly_planner::{
    self, Member, Observed, Plan, Report, SaveBeforeStop, Step, Storage, Timers, Verdict, Wait,
};
pub use effects::{Late, brief};

const LEASE: Time = 5_000;
const TENURE: Time = 4_000;
const MISSED_RENEWAL: Time = 1_300;
const HANDOVER_DELAY: Time = 1_200;

pub struct Operator {
    pub node: usize,
    pub frozen: bool,
    pub stopped: bool,
    /// Its watches deliver nothing.
    pub deaf: bool,
    pub waits_for: Option<Wait>,
    pub leads_until: Time,
    /// Higher for each time that an operator begins to lead.
    pub term: u64,
    pub renewed: Time,
    /// When the Lease that it took would have run out.
    pub overlaps_until: Time,
    /// Another for each process, and each time that one stops leading.
    pub life: u64,
    pub cache: Api,
    timers: Timers,
    /// By address: how it fails to answer, and since when.
    unanswered: BTreeMap<Ip, (Unanswered, Time)>,
    /// By address, the process to which the heartbeat has a connection, or had until that ended.
    connections: BTreeMap<Ip, u32>,
    /// The UIDs of the pods that have ever answered it.
    pub reached: BTreeSet<String>,
    /// Which pod it had save, when, and whether that worked.
    last_save: Option<(PodId, Time, bool)>,
    /// What it last told a master's self-fence.
    guard: usize,
    pass: Option<Pass>,
}

#[derive(Clone, Copy, PartialEq)]
enum Unanswered {
    Blocked,
    Silent,
    Busy,
}

struct Pass {
    steps: VecDeque<Step>,
    /// How many of them end the pass if they fail.
    critical: usize,
    /// The master that the repairs rest on.
    master: Option<PodId>,
    view: Api,
    /// By pod UID, the process that the connection leads to.
    sessions: BTreeMap<String, u32>,
    began: Time,
    /// Until when a webhook, or the wait for the nodes, holds the next step.
    held_until: Option<Time>,
    /// The old master's, when its successor had caught up.
    offset: Option<usize>,
}

impl Operator {
    pub fn new(node: usize) -> Self {
        Self {
            node,
            frozen: false,
            stopped: false,
            deaf: false,
            waits_for: None,
            leads_until: 0,
            term: 0,
            renewed: 0,
            overlaps_until: 0,
            life: 0,
            cache: Api::default(),
            timers: Timers::default(),
            unanswered: BTreeMap::new(),
            connections: BTreeMap::new(),
            reached: BTreeSet::new(),
            last_save: None,
            guard: 0,
            pass: None,
        }
    }

    pub fn is_acting(&self) -> bool {
        self.pass.is_some()
    }

    fn step_down(&mut self) {
        (self.timers, self.pass, self.waits_for) = (Timers::default(), None, None);
        self.unanswered.clear();
        self.connections.clear();
        (self.last_save, self.term, self.life) = (None, 0, 0);
    }
}

pub fn ordinal(pod: &PodId) -> usize {
    usize::from(pod.name.as_bytes()[3] - b'0')
}

impl World {
    /// Says whether the operator runs and leads.
    pub fn keep_lease(&mut self, index: usize) -> bool {
        let (now, node) = (self.now, self.operators[index].node);
        let (reaches_api, powered) = (self.linked(node, API), self.powered[node]);
        let rival = self.api.lease.filter(|(holder, _)| *holder != index);
        // A renewal may also be merely slow, and then the holder goes on with all its rights.
        let is_gone = self.takes_lease_early
            && rival.is_some_and(|(holder, renewed)| {
                let holder = &self.operators[holder];
                (holder.stopped || !self.linked(node, holder.node))
                    && now >= holder.overlaps_until
                    && (now >= renewed + MISSED_RENEWAL || self.dice.u8(..4) == 0)
            });
        let operator = &mut self.operators[index];
        if operator.stopped || operator.frozen || !powered {
            return false;
        }
        if now >= operator.leads_until && operator.term != 0 {
            operator.step_down();
        }
        if operator.life == 0 {
            operator.life = self.steps + 1;
        }
        let is_free = rival
            .is_none_or(|(_, renewed)| now >= renewed + LEASE || (is_gone && operator.term == 0));
        if reaches_api && is_free {
            if let Some((_, renewed)) = rival {
                operator.overlaps_until = renewed + LEASE;
            }
            (operator.renewed, operator.leads_until) = (now, now + TENURE);
            self.api.lease = Some((index, now));
        }
        if now >= operator.leads_until {
            self.try_pods(index);
            return false;
        }
        if operator.term == 0 {
            operator.term = self.steps + 1;
        }
        true
    }

    pub fn deliver_watch_events(&mut self, index: usize) {
        if self.linked(self.operators[index].node, API) && !self.operators[index].deaf {
            self.operators[index].cache.clone_from(&self.api);
        }
    }

    /// One observation or one step. Says whether there is more to do at once.
    pub fn run_operator(&mut self, index: usize) -> Result<bool, Violation> {
        if !self.keep_lease(index) {
            return Ok(false);
        }
        let (now, operator) = (self.now, &mut self.operators[index]);
        if operator.pass.as_ref().is_some_and(|pass| pass.held_until > Some(now)) {
            self.beat(index);
            return Ok(false);
        }
        // Every call has a deadline.
        match operator.pass.take().filter(|pass| now < pass.began + 10_000) {
            Some(pass) => self.act(index, pass)?,
            None => self.observe(index)?,
        }
        Ok(self.operators[index].pass.is_some())
    }

    /// As a follower does.
    fn try_pods(&mut self, index: usize) {
        for (target, object) in self.api.pods.iter().enumerate() {
            let Some(PodObject { id, .. }) = object else { continue };
            if self.linked(self.operators[index].node, target)
                && self.slots[target].firewall.is_none()
                && self.process(target).is_some_and(|process| !process.frozen)
                && !self.operators[index].reached.contains(&id.uid)
            {
                self.operators[index].reached.insert(id.uid.clone());
            }
        }
    }

    /// The heartbeats go on while a pass waits.
    fn beat(&mut self, index: usize) {
        for target in 0..self.slots.len() {
            let operator = &self.operators[index];
            let is_heard = self.linked(operator.node, target)
                && self.process(target).is_some_and(|process| {
                    !process.frozen && operator.connections.values().any(|id| *id == process.replid)
                });
            let heard = self.slots[target].pod.iter_mut().filter(|_| is_heard);
            heard.for_each(|pod| pod.operator_heard = self.now);
        }
    }

    fn observe(&mut self, index: usize) -> Result<(), Violation> {
        let reaches_api = self.linked(self.operators[index].node, API);
        self.deliver_watch_events(index);
        let mut view = self.operators[index].cache.clone();
        let (mut plan, mut sessions) = self.decide(index, &view);
        let has_effect = !plan.is_idle() || plan.lowers_guard(self.operators[index].guard);
        if has_effect && view != self.api {
            if !reaches_api {
                return Ok(());
            }
            view = self.api.clone();
            (plan, sessions) = self.decide(index, &view);
        }
        if view.service.is_none() && reaches_api {
            self.remake_service();
        }
        if let Some(guard) = plan.new_guard() {
            self.operators[index].guard = guard;
        }
        self.arm(&plan, &sessions);
        self.judge(index, &plan, &sessions, view == self.api)?;
        if !plan.is_idle() && reaches_api {
            let critical = plan.steps.len();
            let master =
                if let Verdict::Master { pod, .. } = plan.verdict { Some(pod) } else { None };
            let steps = plan.steps.into_iter().chain(plan.repairs).collect();
            self.operators[index].pass = Some(Pass {
                steps,
                critical,
                master,
                view,
                sessions,
                began: self.now,
                held_until: None,
                offset: None,
            });
        }
        Ok(())
    }

    fn decide(&mut self, index: usize, view: &Api) -> (Plan, BTreeMap<String, u32>) {
        // Parsing the default timeouts anew took a fifth of the time.
        static BLANK: LazyLock<Observed> = LazyLock::new(Observed::default);
        let (mut members, mut sessions) = (Vec::new(), BTreeMap::new());
        for (ordinal, object) in
            (0..).zip(&view.pods).filter_map(|(ordinal, object)| Some((ordinal, object.as_ref()?)))
        {
            let (report, replid) = self.ask(index, object);
            sessions.extend(replid.map(|replid| (object.id.uid.clone(), replid)));
            members.push(Member {
                id: object.id.clone(),
                ordinal,
                ip: Some(address(object.ip)),
                terminating: object.deleted.is_some(),
                ready: object.ready,
                has_door: true,
                storage: if object.template.has_claim { Storage::Own } else { Storage::None },
                outdated: object.template != view.spec.template,
                hides_failed_load: false,
                cannot_load: false,
                needs_partner: view.spec.template.has_claim && !object.template.has_claim,
                restoring: false,
                zone: Some(zone(ordinal as usize).to_string()),
                was_reached: self.operators[index].reached.contains(&object.id.uid),
                demoted: view
                    .demoted
                    .get(&object.id.uid)
                    .map(|at| Duration::from_millis(self.now - at)),
                marks: object.marks.clone(),
                report,
            });
        }
        let seen = Observed {
            name: "df".into(),
            wanted: view.spec.replicas as u32,
            size: view.size as u32,
            applied: true,
            claims: view.claims.clone(),
            switchover: view.spec.switchover.clone(),
            rollout: view.spec.rollout.clone(),
            paused: view.spec.paused,
            budget_closed: (view.spec.replicas > 1).then_some(view.budget_closed),
            members,
            record: view.record.clone(),
            routes: view.service.iter().cloned().collect(),
            elect: view.elect.clone(),
            self_fence: true,
            has_read_service: true,
            save_before_stop: match &self.operators[index].last_save {
                Some((pod, at, true)) if self.now < at + 30_000 => {
                    SaveBeforeStop::Done(pod.clone())
                }
                Some((pod, at, false)) if self.now < at + 15_000 => {
                    SaveBeforeStop::Pending(pod.clone())
                }
                _ => SaveBeforeStop::Due,
            },
            ..BLANK.clone()
        };
        let timers = &mut self.operators[index].timers;
        timers.advance(Duration::from_millis(self.now), &seen);
        (dragonfly_planner::decide(&seen, timers), sessions)
    }

    fn ask(&mut self, index: usize, object: &PodObject) -> (Report, Option<u32>) {
        let (now, ip) = (self.now, object.ip);
        let answer = |world: &Self, process: &Process| {
            (Report::Answered(world.report(process)), Some(process.replid))
        };
        let connected = self.operators[index].connections.get(&ip).copied();
        let answered = match self.dial(self.operators[index].node, ip) {
            Dialled::Nothing => Err(Unanswered::Silent),
            Dialled::Refused if connected.is_some() => Ok((Report::Down, None)),
            Dialled::Refused => Err(Unanswered::Blocked),
            Dialled::Stranger => Ok(answer(self, &Self::stranger())),
            Dialled::Pod(ordinal) => match (self.process(ordinal), self.slots[ordinal].firewall) {
                (Some(process), Some(firewall)) if connected != Some(process.replid) => {
                    match firewall {
                        Firewall::Rejects => Err(Unanswered::Blocked),
                        Firewall::Drops => Err(Unanswered::Silent),
                    }
                }
                (Some(process), _) if !process.frozen => Ok(answer(self, process)),
                _ => Err(Unanswered::Busy),
            },
        };
        if let Ok((_, Some(replid))) = answered {
            self.drop_late_commands(index, replid);
        }
        let operator = &mut self.operators[index];
        match answered {
            Ok((_, Some(replid))) => {
                operator.connections.insert(ip, replid);
                if !operator.reached.contains(&object.id.uid) {
                    operator.reached.insert(object.id.uid.clone());
                }
            }
            Err(Unanswered::Silent | Unanswered::Blocked) => drop(operator.connections.remove(&ip)),
            _ => {}
        }
        let before = operator.unanswered.remove(&ip);
        answered.unwrap_or_else(|how| {
            let since = before.filter(|(was, _)| *was == how).map_or(now, |(_, since)| since);
            operator.unanswered.insert(ip, (how, since));
            let lasted = Duration::from_millis(now - since);
            let report = match how {
                Unanswered::Blocked if !object.running => Report::Down,
                Unanswered::Blocked => Report::Blocked(lasted),
                Unanswered::Silent => Report::Silent(lasted),
                Unanswered::Busy => Report::Busy(lasted),
            };
            (report, None)
        })
    }

    fn arm(&mut self, plan: &Plan, sessions: &BTreeMap<String, u32>) {
        for pod in self.slots.iter_mut().filter_map(|slot| slot.pod.as_mut()) {
            let Some(process) = pod
                .process
                .as_ref()
                .filter(|process| sessions.values().any(|replid| *replid == process.replid))
            else {
                continue;
            };
            pod.operator_heard = self.now;
            match &plan.verdict {
                Verdict::Master { pod: master, .. } | Verdict::Promoting(master)
                    if sessions.get(&master.uid) == Some(&process.replid) =>
                {
                    pod.ended *= usize::from(pod.guard == plan.guard);
                    pod.guard = plan.guard
                }
                _ if !process.is_master() => pod.guard = 0,
                _ => {}
            }
        }
    }

    fn act(&mut self, index: usize, mut pass: Pass) -> Result<(), Violation> {
        // The repairs run side by side, and give way to a failover, so only the steps are held.
        let is_hooked = matches!(pass.steps.front(), Some(Step::Mark(..) | Step::Route(..)));
        let wait = match pass.steps.front() {
            Some(Step::MoveClients { .. }) => HANDOVER_DELAY,
            _ if is_hooked && pass.critical > 0 => self.webhook,
            _ => 0,
        };
        if pass.held_until.take().is_none() && wait > 0 {
            pass.began = self.now + wait;
            pass.held_until = Some(pass.began);
            self.operators[index].pass = Some(pass);
            return Ok(());
        }
        let Some(step) = pass.steps.pop_front() else { return Ok(()) };
        self.acts += 1;
        let ran = self.take(index, &mut pass, &step)?;
        // The reply can be lost, too.
        let worked = ran && !(self.faulty && self.dice.u8(..40) == 0);
        if worked {
            self.operators[index].timers.note(&step);
        }
        self.tell(|_| {
            let outcome = if worked {
                ""
            } else if ran {
                " (runs, but times out)"
            } else {
                " (fails)"
            };
            format!("operator {index}: {}{outcome}", brief(&step))
        });
        // A promotion's reply is not waited for.
        let goes_on =
            worked || pass.critical == 0 || (matches!(step, Step::Promote(_)) && self.dice.bool());
        let is_gone = |master: &PodId| !self.still_answers(index, &pass, master);
        let goes_on = goes_on && !(pass.critical == 1 && pass.master.as_ref().is_some_and(is_gone));
        pass.critical = pass.critical.saturating_sub(1);
        self.operators[index].pass = (goes_on && !pass.steps.is_empty()).then_some(pass);
        Ok(())
    }
}
