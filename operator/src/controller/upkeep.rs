//! Keeps an instance's objects as its spec asks: creates, adopts, repairs and removes them.

use std::collections::BTreeMap;
use std::time::Duration;

use dragonfly_api::{DragonflySpec, Problem, validate};
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, DynamicObject, PostParams, Preconditions, PropagationPolicy};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{debug, warn};

use super::events::{Events, Notice};
use super::{Context, Key, Stored, lookup};
use crate::objects::merge::{self, Claim, Owner};
use crate::objects::{self, Blueprint, Desired, Kind, digest};
use crate::request::{self, PATIENT, within};
use crate::retry::Retry;

/// Secrets are not watched, so their loss is seen this much later at most.
const RECHECK: Duration = Duration::from_secs(60);

/// How the last round went.
#[derive(Clone, Debug, Default)]
pub(super) struct Outcome {
    generation: Option<i64>,
    pub problems: Vec<Problem>,
    /// The StatefulSet is not as this generation asks.
    pub pods_held_back: bool,
}

impl Outcome {
    pub(super) fn is_for(&self, resource: &Stored) -> bool {
        self.generation == resource.metadata.generation
    }
}

enum Failure {
    Problem(Problem),
    /// Nothing that the user did. The round is tried again, and the status left as it is.
    Passing(request::Error),
    /// The instance is going, or is no longer ours to keep.
    Abandoned,
}

impl From<request::Error> for Failure {
    fn from(error: request::Error) -> Self {
        Self::Passing(error)
    }
}

pub(super) struct Upkeep<'a> {
    context: &'a Context,
    key: &'a Key,
    owner: Owner<'a>,
    events: &'a Events,
    /// For each object, digests of what was last asked for and of what the API server made of it.
    applied: BTreeMap<(Kind, String), (String, String)>,
}

impl<'a> Upkeep<'a> {
    pub(super) fn new(
        context: &'a Context,
        key: &'a Key,
        uid: &'a str,
        events: &'a Events,
    ) -> Self {
        Self {
            context,
            key,
            owner: Owner { name: &key.name, uid },
            events,
            applied: BTreeMap::new(),
        }
    }

    pub(super) async fn run(mut self, wake: &Notify, report: impl Fn(Outcome)) {
        let mut retry = Retry::new(Duration::from_millis(100), Duration::from_secs(5));
        loop {
            let inputs = self.inputs();
            let pause = match self.round().await {
                Ok(outcome) => {
                    let settled = outcome.problems.is_empty();
                    report(outcome);
                    if settled {
                        retry.reset();
                    }
                    if settled { RECHECK } else { retry.next_delay() }
                }
                Err(Failure::Passing(error)) => {
                    match error.is_outdated() {
                        true => debug!(%error, "an object changed meanwhile"),
                        false => warn!(%error, "cannot apply the objects; trying on"),
                    }
                    sleep(retry.next_delay()).await;
                    continue;
                }
                Err(Failure::Problem(_) | Failure::Abandoned) => RECHECK,
            };
            let due = Instant::now() + pause;
            while self.inputs() == inputs && timeout_at(due, wake.notified()).await.is_ok() {}
        }
    }

    /// Changes whenever another round could come out differently, Secrets aside.
    fn inputs(&self) -> Vec<Option<String>> {
        let resource = self.context.instances.get(self.key, &self.key.name);
        let generation = resource
            .and_then(|resource| resource.metadata.generation)
            .map(|number| number.to_string());
        let owned = Kind::ALL.into_iter().flat_map(|kind| self.context.owned_by(kind, self.key));
        let pods = self.context.pods.of(self.key).into_iter().map(|pod| pod.uid());
        owned.map(|object| object.resource_version()).chain(pods).chain([generation]).collect()
    }

    async fn round(&mut self) -> Result<Outcome, Failure> {
        let resource =
            self.context.instances.get(self.key, &self.key.name).ok_or(Failure::Abandoned)?;
        let mut outcome = Outcome {
            generation: resource.metadata.generation,
            problems: Vec::new(),
            pods_held_back: true,
        };
        let checked =
            resource.spec.as_ref().map_err(|problem| vec![problem.clone()]).and_then(|spec| {
                let problems = validate(&self.key.name, spec);
                if problems.is_empty() { Ok(spec) } else { Err(problems) }
            });
        match checked {
            Ok(spec) => self.apply_all(spec, &mut outcome).await?,
            Err(problems) => outcome.problems = problems,
        }
        if !outcome.problems.is_empty() {
            // What runs already must still be found and failed over.
            let service = resource
                .spec
                .as_ref()
                .map_or(self.owner.name, |spec| spec.service_name(self.owner.name));
            for (kind, name) in [(Kind::Service, service), (Kind::StatefulSet, self.owner.name)] {
                gather(self.adopt(kind, name).await, &mut Vec::new())?;
            }
        }
        Ok(outcome)
    }

    async fn apply_all(
        &mut self,
        spec: &DragonflySpec,
        outcome: &mut Outcome,
    ) -> Result<(), Failure> {
        let settings = &self.context.settings;
        let (default_image, operator_namespace) =
            (&settings.default_image, &settings.operator_namespace);
        let blueprint =
            Blueprint { name: self.owner.name, spec, default_image, operator_namespace };
        let problems = &mut outcome.problems;
        let supporting = objects::supporting(blueprint);
        let mut failed = Vec::new();
        for desired in &supporting {
            if !gather(self.apply(desired).await, problems)? {
                failed.push(desired.kind);
            }
        }
        match lookup::fetch(self.context, self.key, spec).await? {
            Err(missing) => problems.extend(missing),
            Ok(variables) => match objects::stateful_set(blueprint, &variables) {
                Err(problem) => problems.push(problem),
                Ok(desired) => {
                    outcome.pods_held_back = !gather(self.apply(&desired).await, problems)?
                }
            },
        }
        // An old Service stays until its replacement exists.
        for kind in Kind::ALL
            .into_iter()
            .filter(|kind| *kind != Kind::StatefulSet && !failed.contains(kind))
        {
            for object in self.context.owned_by(kind, self.key) {
                let name = object.name_any();
                let wanted =
                    supporting.iter().any(|desired| desired.kind == kind && desired.name == name);
                let foreign =
                    matches!(self.owner.claim(&json!(object.as_ref())), Claim::Foreign(_));
                if !(wanted
                    || foreign
                    || object.metadata.deletion_timestamp.is_some()
                    || self.is_mounted(kind, &name))
                {
                    gather(
                        self.delete(kind, &object, PropagationPolicy::Background).await,
                        problems,
                    )?;
                    self.events.publish(Notice::object(
                        "Removed",
                        kind,
                        &name,
                        "the spec no longer asks for it",
                    ));
                }
            }
        }
        Ok(())
    }

    /// A pod cannot restart without the ConfigMaps that it mounts.
    fn is_mounted(&self, kind: Kind, name: &str) -> bool {
        let pods = self.context.pods.of(self.key);
        let mut volumes =
            pods.iter().filter_map(|pod| pod.spec.as_ref()?.volumes.as_ref()).flatten();
        kind == Kind::ConfigMap
            && volumes.any(|volume| volume.config_map.as_ref().is_some_and(|map| map.name == name))
    }

    /// The cache has only objects with our label, which one from the Go operator lacks.
    async fn find(&self, kind: Kind, name: &str) -> Result<Option<DynamicObject>, Failure> {
        let cached = self
            .context
            .owned_by(kind, self.key)
            .into_iter()
            .find(|object| object.name_any() == name);
        let found = match cached {
            Some(object) => Some(object.as_ref().clone()),
            None => within(PATIENT, self.context.api(kind, self.key).get_opt(name)).await?,
        };
        match found.as_ref().map(|object| self.owner.claim(&json!(object))) {
            Some(Claim::Foreign(owner)) => Err(Failure::Problem(conflict(kind, name, &owner))),
            _ => Ok(found),
        }
    }

    async fn adopt(&self, kind: Kind, name: &str) -> Result<(), Failure> {
        let Some(live) = self.find(kind, name).await?.map(|live| json!(live)) else {
            return Ok(());
        };
        let watched =
            self.context.owned_by(kind, self.key).iter().any(|object| object.name_any() == name);
        if !watched || self.owner.claim(&live) == Claim::Orphan {
            self.send(kind, name, self.owner.adopt(&live)).await?;
        }
        Ok(())
    }

    async fn apply(&mut self, desired: &Desired) -> Result<(), Failure> {
        let Desired { kind, ref name, .. } = *desired;
        let found = self.find(kind, name).await?;
        if found.as_ref().is_some_and(|object| object.metadata.deletion_timestamp.is_some()) {
            let cure = format!(
                "{kind:?} {name} is being deleted, and is made again once it is gone; if that lasts, look at its finalizers"
            );
            return Err(Failure::Problem(Problem {
                reason: "Terminating",
                field: naming_field(kind).into(),
                cure,
            }));
        }
        let live = found.as_ref().map(|object| json!(object));
        let state =
            |live: &Value| (digest(&desired.body), digest(&self.owner.footprint(desired, live)));
        let last = self.applied.get(&(kind, name.clone())).cloned();
        let before = live.as_ref().map(state);
        if before.is_some() && before == last {
            return Ok(());
        }
        if let (Kind::StatefulSet, Some(object), Some(live)) = (kind, &found, &live) {
            if let Some(problem) = merge::claim_change(desired, live) {
                return Err(Failure::Problem(problem));
            }
            if merge::starts_in_order(live) {
                self.delete(kind, object, PropagationPolicy::Orphan).await?;
                self.events.publish(Notice::object(
                    "Recreating",
                    kind,
                    name,
                    "it must start pods in parallel; they keep running",
                ));
                return Ok(());
            }
        }
        let after = state(&self.send(kind, name, self.owner.merge(desired, live.as_ref())).await?);
        let news = match (&live, &last) {
            (None, _) => Some(("Created", "the spec asks for it")),
            (Some(live), _) if self.owner.claim(live) == Claim::Orphan => {
                Some(("Adopted", "it had no owner"))
            }
            _ if before.as_ref() == Some(&after) => None,
            (_, Some(last)) if last.0 == after.0 => {
                Some(("Repaired", "it had been changed by something else"))
            }
            _ => Some(("Updated", "it differed from the spec")),
        };
        if let Some((reason, why)) = news {
            self.events.publish(Notice::object(reason, kind, name, why));
        }
        self.applied.insert((kind, name.clone()), after);
        Ok(())
    }

    /// The garbage collector's deletions can reach our caches before the deletion that caused them.
    async fn check_still_wanted(&self) -> Result<(), Failure> {
        let api = Api::<Stored>::namespaced(self.context.client.clone(), &self.key.namespace);
        let live = within(PATIENT, api.get_metadata_opt(&self.key.name))
            .await?
            .map(|resource| resource.metadata);
        let stays = live.is_some_and(|live| {
            live.uid.as_deref() == Some(self.owner.uid) && live.deletion_timestamp.is_none()
        });
        (stays && self.context.leadership.is_held()).then_some(()).ok_or(Failure::Abandoned)
    }

    async fn send(&self, kind: Kind, name: &str, body: Value) -> Result<Value, Failure> {
        self.check_still_wanted().await?;
        let (api, params) = (self.context.api(kind, self.key), PostParams::default());
        let object: DynamicObject =
            serde_json::from_value(body).map_err(|error| rejected(kind, name, &error))?;
        let sent = match object.metadata.resource_version {
            Some(_) => within(PATIENT, api.replace(name, &params, &object)).await,
            None => within(PATIENT, api.create(&params, &object)).await,
        };
        let written = sent.map_err(|error| classify(kind, name, error))?;
        let value = json!(written);
        self.context.written(kind, self.key, written);
        Ok(value)
    }

    async fn delete(
        &self,
        kind: Kind,
        object: &DynamicObject,
        policy: PropagationPolicy,
    ) -> Result<(), Failure> {
        self.check_still_wanted().await?;
        let preconditions =
            Some(Preconditions { uid: object.uid(), resource_version: object.resource_version() });
        let params =
            DeleteParams { propagation_policy: Some(policy), preconditions, ..Default::default() };
        let name = object.name_any();
        within(PATIENT, self.context.api(kind, self.key).delete(&name, &params))
            .await
            .map_err(|error| classify(kind, &name, error))?;
        Ok(())
    }
}

/// Notes one object's problem, so that the round can go on to the others. Says whether it worked.
fn gather(result: Result<(), Failure>, problems: &mut Vec<Problem>) -> Result<bool, Failure> {
    match result {
        Err(Failure::Problem(problem)) => {
            problems.push(problem);
            Ok(false)
        }
        other => other.map(|()| true),
    }
}

fn naming_field(kind: Kind) -> &'static str {
    match kind {
        Kind::Service => "spec.serviceSpec.name",
        Kind::NetworkPolicy => "spec.networkPolicyEnabled",
        _ => "metadata.name",
    }
}

fn conflict(kind: Kind, name: &str, owner: &str) -> Problem {
    let way_round = match kind {
        Kind::Service => "set this field to a free name",
        Kind::NetworkPolicy => "set this field to false",
        _ => "give the instance another name",
    };
    let cure = format!("{kind:?} {name} belongs to {owner}; delete it, or {way_round}");
    Problem { reason: "NameConflict", field: naming_field(kind).into(), cure }
}

fn classify(kind: Kind, name: &str, error: request::Error) -> Failure {
    match &error {
        request::Error::Refused(status) if !error.is_outdated() && status.code != 429 => {
            rejected(kind, name, &error)
        }
        _ => Failure::Passing(error),
    }
}

fn rejected(kind: Kind, name: &str, error: &impl std::fmt::Display) -> Failure {
    let cure = format!(
        "the cluster refuses the {kind:?} {name} that it gives; correct what this names: {error}"
    );
    Failure::Problem(Problem { reason: "Rejected", field: "spec".into(), cure })
}
