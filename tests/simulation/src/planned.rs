//! What people ask for, and the guarantees that hold while it is carried out.

use std::collections::BTreeMap;

use dragonfly_api::Rollout;

use crate::Violation;
use crate::operator::ordinal;
use crate::world::{MOST_PODS, World};
use dragonfly_planner::{Plan, Step, SyncState, Verdict};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub replicas: usize,
    pub template: Template,
    pub rollout: Rollout,
    pub paused: bool,
    pub switchover: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Template {
    pub revision: u32,
    /// Its process never starts.
    pub is_bad: bool,
    pub has_claim: bool,
}

/// Nodes 0 and 1 are in one zone, and 2 and 3 in another.
pub fn zone(ordinal: usize) -> usize {
    ordinal / 2
}

impl World {
    pub fn ask_for_a_change(&mut self, pod: usize) -> String {
        let (choice, token) = (self.dice.u8(..12), self.next_id());
        if choice < 2 {
            let is_allowed = self.may_evict(pod);
            let deleted = Some((self.now, false)).filter(|_| is_allowed);
            self.api.pods[pod]
                .iter_mut()
                .for_each(|object| object.deleted = object.deleted.or(deleted));
            return format!("(planned) df-{pod} is to be evicted; allowed: {is_allowed}");
        }
        let Self { dice, api, .. } = self;
        let spec = &mut api.spec;
        match choice {
            2..=3 => spec.replicas = dice.usize(..=MOST_PODS),
            4..=6 => {
                let has_claim = spec.template.has_claim || dice.u8(..4) == 0;
                spec.template = Template { revision: token, is_bad: dice.u8(..4) == 0, has_claim };
                spec.rollout.max_unavailable = dice.i32(1..4);
            }
            7..=8 => {
                let target = dice.usize(..=MOST_PODS);
                let target =
                    if target < MOST_PODS { format!("df-{target}") } else { "best".into() };
                spec.switchover = Some(format!("{target}@{token}"));
            }
            9 => spec.rollout.paused = dice.bool(),
            _ => spec.paused = dice.u8(..3) == 0,
        }
        // An edit changes the resource's version, and the upkeep follows it.
        api.record_version += 1;
        api.size = api.size.max(spec.replicas);
        api.size_version += 1;
        format!("(planned) {spec:?}")
    }

    pub fn ask_for_a_working_spec(&mut self) {
        let (token, api) = (self.next_id(), &mut self.api);
        let spec = &mut api.spec;
        (spec.paused, spec.rollout.paused, spec.replicas) = (false, false, spec.replicas.max(1));
        if spec.template.is_bad {
            spec.template = Template { revision: token, is_bad: false, ..spec.template };
        }
        api.record_version += 1;
        api.size = api.size.max(spec.replicas);
        api.size_version += 1;
    }

    /// The disruption budget's answer.
    fn may_evict(&self, pod: usize) -> bool {
        let is_healthy = |ordinal: &usize| {
            self.api.pods[*ordinal].as_ref().is_some_and(|pod| pod.ready && pod.deleted.is_none())
        };
        let healthy = (0..MOST_PODS).filter(is_healthy).count();
        self.api.spec.replicas < 2
            || !is_healthy(&pod)
            || (healthy >= self.api.size && !self.api.budget_closed)
    }

    /// For a plan that was made from a current view. `sessions` are the processes that answered.
    pub fn check_planned(
        &self,
        plan: &Plan,
        sessions: &BTreeMap<String, u32>,
    ) -> Result<(), Violation> {
        let spec = &self.api.spec;
        let has_begun = self
            .api
            .service
            .iter()
            .map(|route| &route.record)
            .chain([&self.api.record])
            .any(|record| record.successor.is_some());
        self.require(plan.is_idle() || !spec.paused || has_begun, || {
            "Paused: the operator acts".into()
        })?;
        let Verdict::Master { pod, .. } = &plan.verdict else { return Ok(()) };
        let (master, Some(process)) = (ordinal(pod), self.process(ordinal(pod))) else {
            return Ok(());
        };
        let copies: Vec<_> = self
            .attached(process)
            .filter(|(copy, replica)| {
                replica.is_whole()
                    && self.api.pods[*copy].as_ref().is_some_and(|pod| pod.deleted.is_none())
            })
            .map(|(copy, _)| copy)
            .collect();
        let is_known = self
            .processes()
            .all(|(_, process)| sessions.values().any(|replid| *replid == process.replid));
        let is_healthy =
            self.api.pods[master].as_ref().is_some_and(|pod| pod.ready && pod.deleted.is_none());
        if plan.is_idle() && is_known && is_healthy && !spec.paused && spec.replicas > 1 {
            self.require(!copies.is_empty() || !self.may_evict(master), || {
                "Lossless when planned: the only complete copy could be evicted".into()
            })?;
        }

        let mut replaced = Vec::new();
        for step in &plan.repairs {
            match step {
                Step::Resize(size) => self.require(
                    master < *size as usize || spec.replicas == 0 || *size as usize > self.api.size,
                    || "Lossless when planned: a scale-down removes the master".into(),
                )?,
                Step::Replace(pod) => replaced.push(ordinal(pod)),
                _ => {}
            }
        }
        let had_claim = self.api.pods[master].as_ref().is_some_and(|pod| pod.template.has_claim);
        let is_lone = self.api.size == 1 && had_claim == spec.template.has_claim;
        self.require(!replaced.contains(&master) || is_lone, || {
            "Lossless when planned: a rollout deletes the master".into()
        })?;
        let present = (0..MOST_PODS).filter(|ordinal| self.api.pods[*ordinal].is_some());
        let synced: Vec<_> = present
            .zip(&plan.states)
            .filter(|(_, state)| **state == SyncState::Synced)
            .map(|(ordinal, _)| ordinal)
            .collect();
        let is_sound = |pod: &usize| {
            let is_exact = |replica: &crate::dragonfly::Process| replica.keys == process.keys;
            copies.contains(pod)
                && synced.contains(pod)
                && self.process(*pod).is_some_and(is_exact)
                && self.api.pods[*pod].as_ref().is_some_and(|pod| pod.ready)
        };
        replaced.retain(is_sound);
        let Some(first) = replaced.first() else { return Ok(()) };
        let is_fine = (0..spec.replicas).all(|pod| pod == master || copies.contains(&pod))
            && replaced.len() <= spec.rollout.max_unavailable as usize
            && replaced.iter().all(|pod| zone(*pod) == zone(*first))
            && (replaced.len() == 1 || replaced.len() < copies.len());
        self.require(is_fine, || {
            format!("Rollout: the sound replicas {replaced:?} go too early, or too many at once")
        })
    }

    pub fn check_carried_out(&self) -> Result<(), Violation> {
        let spec = &self.api.spec;
        for (ordinal, pod) in self.api.pods.iter().enumerate() {
            let wanted = (ordinal < spec.replicas).then_some(spec.template);
            self.require(pod.as_ref().map(|pod| pod.template) == wanted, || {
                format!("Rollout: df-{ordinal} is not as the spec asks")
            })?;
        }
        let last = self.api.record.switchover.as_ref().map(|last| &last.request);
        self.require(last == spec.switchover.as_ref(), || {
            "Switchover: a request is left unanswered".into()
        })?;
        self.require(!self.api.budget_closed || spec.replicas < 2, || {
            "Quiet and true: the budget stays closed".into()
        })
    }
}
