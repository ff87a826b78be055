//! The operator's process around `decide`: the Lease, caches and heartbeats. It follows
//! `controller/`, one step at a time.

mod effects;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use dragonfly_api::PodId;

use crate::dragonfly::{Ip, Link, Process, address};
use crate::election::{
    self, Member, Observed, Plan, Report, Route, Step, Storage, Timers, Verdict, Wait,
};
use crate::kubernetes::Api;
use crate::planned::zone;
use crate::world::{API, Dialled, World};
use crate::{Time, Violation};
pub use effects::Late;
use effects::brief;

const LEASE: Time = 5_000;
const TENURE: Time = 4_000;

pub struct Operator {
    pub node: usize,
    pub frozen: bool,
    pub stopped: bool,
    /// Its watches deliver nothing.
    pub deaf: bool,
    pub waits_for: Option<Wait>,
    leads_until: Time,
    cache: Api,
    timers: Timers,
    /// By address: whether it is silent rather than busy, and since when.
    unanswered: BTreeMap<Ip, (bool, Time)>,
    pass: Option<Pass>,
}

struct Pass {
    steps: VecDeque<Step>,
    /// How many of them end the pass if they fail.
    critical: usize,
    view: Api,
    /// By pod UID, the process that the connection leads to.
    sessions: BTreeMap<String, u32>,
    began: Time,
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
            cache: Api::default(),
            timers: Timers::default(),
            unanswered: BTreeMap::new(),
            pass: None,
        }
    }

    fn step_down(&mut self) {
        (self.timers, self.pass, self.waits_for) = (Timers::default(), None, None);
        self.unanswered.clear();
    }
}

pub fn ordinal(pod: &PodId) -> usize {
    usize::from(pod.name.as_bytes()[3] - b'0')
}

impl World {
    /// One observation or one step. Says whether there is more to do at once.
    pub fn run_operator(&mut self, index: usize) -> Result<bool, Violation> {
        let (now, node) = (self.now, self.operators[index].node);
        let (reaches_api, powered) = (self.linked(node, API), self.powered[node]);
        let operator = &mut self.operators[index];
        if operator.stopped || operator.frozen || !powered {
            return Ok(false);
        }
        if now >= operator.leads_until {
            operator.step_down();
        }
        if reaches_api
            && self
                .api
                .lease
                .is_none_or(|(holder, renewed)| holder == index || now >= renewed + LEASE)
        {
            (self.api.lease, operator.leads_until) = (Some((index, now)), now + TENURE);
        }
        if now >= operator.leads_until {
            return Ok(false);
        }
        // Every call has a deadline.
        match operator.pass.take().filter(|pass| now < pass.began + 10_000) {
            Some(pass) => self.act(index, pass)?,
            None => self.observe(index)?,
        }
        Ok(self.operators[index].pass.is_some())
    }

    fn observe(&mut self, index: usize) -> Result<(), Violation> {
        let reaches_api = self.linked(self.operators[index].node, API);
        if reaches_api && !self.operators[index].deaf {
            self.operators[index].cache.clone_from(&self.api);
        }
        let mut view = self.operators[index].cache.clone();
        let (mut plan, mut sessions) = self.decide(index, &view);
        if !plan.is_idle() && view != self.api {
            if !reaches_api {
                return Ok(());
            }
            view = self.api.clone();
            (plan, sessions) = self.decide(index, &view);
        }
        if view.service.is_none() && self.api.service.is_none() && reaches_api {
            self.api.service = Some(Route { pin: Some(String::new()), ..Route::default() });
            self.api.service_version += 1;
        }
        self.arm(&plan, &sessions);
        if view == self.api {
            self.check_planned(&plan, &sessions)?;
        }
        let waits_for =
            if let Verdict::Waiting(wait) = &plan.verdict { Some(wait.clone()) } else { None };
        if waits_for != self.operators[index].waits_for {
            self.tell(|_| format!("operator {index} waits for: {waits_for:?}"));
        }
        self.operators[index].waits_for = waits_for;
        if !plan.is_idle() && reaches_api {
            self.check_resyncs(&plan, &sessions)?;
            self.truth.note_plan(&plan, &self.slots, &sessions);
            let critical = plan.steps.len();
            let steps = plan.steps.into_iter().chain(plan.repairs).collect();
            self.operators[index].pass =
                Some(Pass { steps, critical, view, sessions, began: self.now });
        }
        Ok(())
    }

    fn decide(&mut self, index: usize, view: &Api) -> (Plan, BTreeMap<String, u32>) {
        let (mut members, mut sessions) = (Vec::new(), BTreeMap::new());
        for (ordinal, object) in
            (0..).zip(&view.pods).filter_map(|(ordinal, object)| Some((ordinal, object.as_ref()?)))
        {
            let (report, replid) = self.ask(index, object.ip);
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
                needs_partner: view.spec.template.has_claim && !object.template.has_claim,
                restoring: false,
                zone: Some(zone(ordinal as usize).to_string()),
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
            ..Observed::default()
        };
        let timers = &mut self.operators[index].timers;
        timers.advance(Duration::from_millis(self.now), &seen);
        (election::decide(&seen, timers), sessions)
    }

    fn ask(&mut self, index: usize, ip: Ip) -> (Report, Option<u32>) {
        let now = self.now;
        let answer = |world: &Self, process: &Process| {
            let online = world.attached(process).filter(|(_, replica)| {
                replica.upstream.as_ref().is_some_and(|upstream| upstream.link == Link::Online)
            });
            let online =
                online.filter_map(|(ordinal, _)| Some(world.slots[ordinal].pod.as_ref()?.ip));
            (Report::Answered(process.report(online, now)), Some(process.replid))
        };
        let answered = match self.dial(self.operators[index].node, ip) {
            Dialled::Nothing => Err(true),
            Dialled::Refused => Ok((Report::Down, None)),
            Dialled::Stranger => Ok(answer(self, &Self::stranger())),
            Dialled::Pod(ordinal) => self
                .process(ordinal)
                .filter(|process| !process.frozen)
                .map(|process| answer(self, process))
                .ok_or(false),
        };
        let unanswered = &mut self.operators[index].unanswered;
        let before = unanswered.remove(&ip);
        answered.unwrap_or_else(|silent| {
            let since = before
                .filter(|(was_silent, _)| *was_silent == silent)
                .map_or(now, |(_, since)| since);
            unanswered.insert(ip, (silent, since));
            let lasted = Duration::from_millis(now - since);
            (if silent { Report::Silent(lasted) } else { Report::Busy(lasted) }, None)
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
                Verdict::Master { pod: master, .. }
                    if sessions.get(&master.uid) == Some(&process.replid) =>
                {
                    pod.guard = plan.guard
                }
                _ if !process.is_master() => pod.guard = 0,
                _ => {}
            }
        }
    }

    fn act(&mut self, index: usize, mut pass: Pass) -> Result<(), Violation> {
        let Some(step) = pass.steps.pop_front() else { return Ok(()) };
        self.acts += 1;
        let ran = self.take(index, &mut pass, &step)?;
        // The reply can be lost, too.
        let worked = ran && !(self.faulty && self.dice.u8(..40) == 0);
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
        pass.critical = pass.critical.saturating_sub(1);
        self.operators[index].pass = (goes_on && !pass.steps.is_empty()).then_some(pass);
        Ok(())
    }
}
