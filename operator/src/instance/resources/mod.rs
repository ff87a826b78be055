//! Keeps an instance's objects as its spec asks: creates, adopts, repairs and removes them.

mod admin_secret;
mod admission;
mod apply;
mod bucket_owners;
mod copied_services;
pub mod credentials;
pub mod endpoint_slices;
mod image;
mod members;
mod resize;
mod running;
mod stranded;
mod unstartable;
mod volumes;

use std::collections::BTreeMap;
use std::time::Duration;

use dragonfly_api::{DragonflySpec, Problem, keys, validate};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube::api::{Api, PropagationPolicy};
use kube::core::{Selector, SelectorExt};
use kube::runtime::events::Event;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{debug, warn};

use super::state::reports::Applied;
use super::state::{Context, KubeState, Stored, pods, references};
use super::status::events;
use crate::build::arguments::Variables;
use crate::build::merge::Owner;
use crate::build::{self, Blueprint, Desired, Kind, immutable, platform};
use crate::k8s::Key;
use crate::k8s::request::{self, APPLY};
use crate::k8s::retry::Retry;
pub use apply::{check_still_wanted, classify};
use running::{check_cluster_mode, keeps_threads};

/// The namespace and users' ConfigMaps are not watched, so a change is seen this much later at most.
const RECHECK: Duration = Duration::from_secs(60);

pub enum Failure {
    Problem(Problem),
    /// Nothing that the user did. The round is tried again, and the status left as it is.
    Passing(request::Error),
    /// An object is on its way out, to be made again.
    Remaking,
    /// The instance is going, or is no longer ours to keep.
    Abandoned,
}

impl From<request::Error> for Failure {
    fn from(error: request::Error) -> Self {
        if !error.is_forbidden() {
            return Self::Passing(error);
        }
        let cure = format!(
            "the operator lacks an RBAC permission that it needs; grant what this names: {error}"
        );
        Self::Problem(Problem { reason: "MissingRights", field: "spec".into(), cure })
    }
}

pub struct Resources<'a> {
    context: &'a Context,
    key: &'a Key,
    owner: Owner<'a>,
    /// For each object, digests of what was last asked for and of what the API server made of it.
    applied: BTreeMap<(Kind, String), (String, String)>,
    has_admin_secret: bool,
    /// The name of the connection Secret that was last written.
    binding: Option<String>,
    /// Since when each pod is being resized, and each PVC has had no node, by UID.
    resizing: BTreeMap<String, Instant>,
    lost_since: BTreeMap<String, Instant>,
    /// How soon this round wants the next, though nothing that is watched may change.
    next_round: Duration,
}

impl<'a> Resources<'a> {
    pub fn new(context: &'a Context, key: &'a Key, uid: &'a str) -> Self {
        Self {
            context,
            key,
            owner: Owner { name: &key.name, uid },
            applied: BTreeMap::new(),
            has_admin_secret: false,
            binding: context
                .instances
                .get(key, &key.name)
                .and_then(|it| Some(it.status.binding.clone()?.name)),
            resizing: BTreeMap::new(),
            lost_since: BTreeMap::new(),
            next_round: RECHECK,
        }
    }

    pub async fn run(mut self, wake: &Notify, report: impl Fn(Applied)) {
        let mut retry = Retry::new(Duration::from_millis(100), Duration::from_secs(5));
        loop {
            let inputs = self.inputs();
            self.next_round = RECHECK * self.context.slowdown();
            let turn = self.context.apply_turns.acquire().await;
            let round = Box::pin(self.round()).await;
            drop(turn);
            let pause = match round {
                Ok(applied) => {
                    let settled = applied.problems.is_empty();
                    report(Applied { binding: self.binding.clone(), ..applied });
                    if settled {
                        retry.reset();
                    }
                    if settled { self.next_round } else { retry.next_delay().min(self.next_round) }
                }
                Err(Failure::Passing(error)) => {
                    match error.is_stale_view() {
                        true => debug!(%error, "an object changed meanwhile"),
                        false => warn!(%error, "cannot apply the objects; trying on"),
                    }
                    sleep(retry.next_delay()).await;
                    continue;
                }
                Err(Failure::Remaking) => retry.next_delay(),
                Err(Failure::Problem(_) | Failure::Abandoned) => RECHECK,
            };
            let due = Instant::now() + pause;
            while self.inputs() == inputs && timeout_at(due, wake.notified()).await.is_ok() {}
        }
    }

    fn look_again(&mut self, after: Duration) {
        self.next_round = self.next_round.min(after);
    }

    fn publish(&self, event: Event) {
        self.context.publish(self.key, self.owner.uid, event);
    }

    /// Changes whenever another round could come out differently.
    fn inputs(&self) -> Vec<Option<String>> {
        let Self { context, key, .. } = self;
        let resource = context.instances.get(key, &key.name);
        let requests = resource.iter().flat_map(|resource| {
            let generation = resource.metadata.generation.map(|number| number.to_string());
            let annotation = |key| resource.annotations().get(key).cloned();
            let master = resource
                .status
                .record
                .as_ref()
                .and_then(|record| Some(record.master.as_ref()?.uid.clone()));
            let secrets = Some(context.secrets.changes(key).to_string());
            [
                generation,
                master,
                secrets,
                annotation(keys::RESTART),
                annotation(keys::SNAPSHOT_OWNERS),
                annotation(keys::ALLOW_DOWNGRADE),
            ]
        });
        let caches = context.owned.values();
        let versions =
            caches.flat_map(|cache| cache.versions(key)).chain(context.pvcs.versions(key));
        let pods = context.pods.of(key).into_iter().flat_map(|pod| {
            let marks = format!(
                "{:?} {} {:?}",
                members::labels(pod.labels()).collect::<Vec<_>>(),
                pod.owner_references().len(),
                [
                    unstartable::fails_to_start(&pod),
                    pods::unscheduled(&pod).is_some(),
                    pods::is_running(&pod),
                    pods::is_terminating(&pod),
                    pod.annotations().contains_key(keys::SPEC_DIGEST)
                ],
            );
            [pod.uid(), pods::node(&pod).map(String::from), Some(marks)]
        });
        let is_blind = context.is_blind(key).then(String::new);
        let policies = context.egress_policies.versions(&key.whole_namespace());
        versions.chain(policies).chain(pods).chain(requests).chain([is_blind]).collect()
    }

    async fn round(&mut self) -> Result<Applied, Failure> {
        let state = self.context.cached(self.key).ok_or(Failure::Abandoned)?;
        let resource = &state.resource;
        let mut applied = Applied {
            generation: resource.metadata.generation,
            pods_held_back: true,
            revision: state.revision.clone(),
            ..Applied::default()
        };
        if resource.spec.as_ref().is_ok_and(|spec| spec.paused) {
            return Ok(applied);
        }
        if self.context.is_blind(self.key) {
            let cure = "nothing is applied while the operator cannot watch pods, Services or StatefulSets; see the condition Permitted".into();
            applied.problems.push(Problem { reason: "MissingRights", field: "spec".into(), cure });
            return Ok(applied);
        }
        // First, and whatever the spec: a Service may select this label.
        gather(self.label_members(&state).await, &mut applied.problems)?;
        let checked =
            resource.spec.as_ref().map_err(|problem| vec![problem.clone()]).and_then(|spec| {
                let mut problems = validate(&self.key.name, spec);
                problems.extend(self.overflow(&state));
                if problems.is_empty() { Ok(spec) } else { Err(problems) }
            });
        match checked {
            Ok(spec) => self.apply_all(&state, spec, &mut applied).await?,
            Err(problems) => applied.problems.extend(problems),
        }
        if !applied.problems.is_empty() {
            // What runs already must still be found and failed over.
            let service = resource
                .spec
                .as_ref()
                .map_or(self.owner.name, |spec| spec.service_name(self.owner.name));
            for (kind, name) in [(Kind::Service, service), (Kind::StatefulSet, self.owner.name)] {
                gather(self.adopt(kind, name).await, &mut Vec::new())?;
            }
        }
        gather(self.repoint_copies(&state).await, &mut Vec::new())?;
        gather(self.create_stranded_pods(&state).await, &mut applied.problems)?;
        Ok(applied)
    }

    /// The oldest instances are served, and any that already has its StatefulSet.
    fn overflow(&self, state: &KubeState) -> Option<Problem> {
        let (instances, most) = (&self.context.instances, self.context.settings.max_instances);
        if instances.count() <= most || state.stateful_set.is_some() || !state.pods.is_empty() {
            return None;
        }
        let age = |instance: &Stored| (instance.creation_timestamp(), instance.uid());
        let own = age(&state.resource);
        let older = instances.all().into_iter().filter(|other| age(other) < own);
        (older.count() >= most).then(|| Problem {
            reason: "TooManyInstances",
            field: "metadata".into(),
            cure: format!("this operator has {most} instances, its --max-instances; delete one, raise that, or give some namespaces an operator of their own"),
        })
    }

    async fn apply_all(
        &mut self,
        state: &KubeState,
        spec: &DragonflySpec,
        applied: &mut Applied,
    ) -> Result<(), Failure> {
        let settings = &self.context.settings;
        // With a member that lacks the label, a Service that selects it could lose its master.
        let member_label = members::label(state).filter(|_| applied.problems.is_empty());
        let blueprint = Blueprint {
            name: self.owner.name,
            spec,
            default_image: &settings.default_image,
            operator_namespace: &settings.operator_namespace,
            cluster: &settings.cluster,
            namespace: platform::Namespace::default().limiting_egress(self.is_egress_limited(spec)),
            admin_key: None,
            master_has_tls: state.master_has_tls(),
            restart: state.resource.annotations().get(keys::RESTART).map(String::as_str),
            member_label: member_label.as_deref(),
            budget_closed: state.is_pdb_closed() == Some(true),
            keeps_threads: false,
            service: spec.service_name(self.owner.name),
        };
        let Applied { problems, lacks, .. } = applied;
        let supporting = build::supporting(blueprint);
        let mut failed = Vec::new();
        for desired in &supporting {
            let result = match desired.kind {
                Kind::PodDisruptionBudget if state.pdb.is_some() => {
                    self.apply_pdb(desired, state).await
                }
                _ => self.apply(desired).await,
            };
            if !gather(result, problems)? {
                failed.push(desired.kind);
            }
        }
        let own = state.services.iter().max_by_key(|it| it.name_any() == blueprint.service);
        let service = match failed.contains(&Kind::Service) {
            true => own.and_then(|it| it.metadata.name.as_deref()).unwrap_or("localhost"),
            false => blueprint.service,
        };
        let blueprint = Blueprint { service, ..blueprint };
        if gather(self.generate_password(state, blueprint).await, problems)? {
            match references::fetch(self.context, self.key, spec).await? {
                Err(missing) => {
                    if missing.iter().any(|problem| problem.reason == "InvalidPassword") {
                        gather(self.start_without_password(spec).await, problems)?;
                    }
                    problems.extend(missing);
                }
                Ok(variables) => {
                    let result = self
                        .apply_stateful_set(state, blueprint, &variables, problems, lacks)
                        .await;
                    applied.pods_held_back = !gather(result, problems)?;
                    // Or applications would be sent, with their password, to somebody else's Service.
                    if blueprint.service == spec.service_name(blueprint.name) {
                        let kept = self.keep_connection_secret(state, blueprint, &variables).await;
                        gather(kept, problems)?;
                    }
                }
            }
        }
        if !applied.pods_held_back {
            gather(self.resize(state, spec).await, problems)?;
        }
        gather(self.replace_failing_pods(state).await, problems)?;
        gather(self.replace_lost_volumes(state, spec).await, problems)?;
        gather(self.note_bucket_owners(state).await, problems)?;
        gather(self.date_adopted_pods(state, spec).await, problems)?;
        if spec.rollout.as_ref().is_some_and(|rollout| rollout.max_unavailable > 1) {
            applied.zones = self.zones(state, lacks).await;
        }
        self.remove_unwanted(&supporting, &failed, problems).await
    }

    async fn apply_stateful_set(
        &mut self,
        state: &KubeState,
        blueprint: Blueprint<'_>,
        variables: &Variables,
        problems: &mut Vec<Problem>,
        lacks: &mut Vec<&'static str>,
    ) -> Result<(), Failure> {
        let found = self.find(Kind::StatefulSet, self.owner.name, "metadata.name").await?;
        // Without it only the pods tell the image, the size and the admin passwords in use, and
        // those that still name the deleted one are not counted yet.
        if found.is_none() && state.incomplete {
            return Err(Failure::Remaking);
        }
        let admin_key = self.keep_admin_secret(state, blueprint).await?;
        let namespaces = Api::<Namespace>::all(self.context.client.clone());
        let namespace = match APPLY.read(namespaces.get_metadata(&self.key.namespace)).await {
            Ok(namespace) => platform::Namespace::new(&namespace.metadata),
            Err(error) if error.is_forbidden() => {
                lacks.push("It may not get namespaces, so pods are not fitted to Pod Security or OpenShift.");
                platform::Namespace::default()
            }
            Err(error) => return Err(error.into()),
        };
        let live = found.as_ref().map(|live| json!(live));
        let typed = live.as_ref().and_then(|live| StatefulSet::deserialize(live).ok());
        let flags = build::arguments::Flags::of(blueprint.spec, variables);
        let default_image = &image::default(blueprint, &flags, state, typed.as_ref());
        let is_image_given = image::is_given(blueprint);
        let keeps_threads = keeps_threads(state, blueprint.spec);
        let blueprint = Blueprint {
            admin_key: admin_key.as_deref(),
            namespace,
            default_image,
            keeps_threads,
            ..blueprint
        };
        check_cluster_mode(state, blueprint.spec, &flags).map_err(Failure::Problem)?;
        image::check(blueprint, &flags, state, typed.as_ref()).map_err(Failure::Problem)?;
        let size = typed.and_then(|set| Some(set.spec?.replicas?.into()));
        // While the StatefulSet is made again, only its pods tell its size.
        let pods = state.pods.iter().filter(|(_, pod)| !pods::is_terminating(pod));
        let running = size.or(pods.map(|(ordinal, _)| i64::from(*ordinal) + 1).max());
        let desired = &mut build::stateful_set(blueprint, variables, running.unwrap_or(0))
            .map_err(Failure::Problem)?;
        if is_image_given {
            desired.annotate(keys::IMAGE_GIVEN, "true");
        }
        if let Some(problem) = live.as_ref().and_then(|live| immutable::shrinkage(desired, live)) {
            return Err(Failure::Problem(problem));
        }
        self.check_admitted(state, blueprint.spec, desired, live.as_ref()).await?;
        // The PVCs go first, so that a size which their class refuses can be taken back.
        let enlarged = self.enlarge_pvcs(state, desired).await;
        match live.is_some_and(|live| immutable::obstacle(desired, &live).is_some()) {
            true => enlarged?,
            false => drop(gather(enlarged, problems)?),
        }
        self.apply_over(desired, found).await
    }

    async fn remove_unwanted(
        &self,
        supporting: &[Desired],
        failed: &[Kind],
        problems: &mut Vec<Problem>,
    ) -> Result<(), Failure> {
        // An old Service stays until its replacement exists.
        for kind in Kind::ALL
            .into_iter()
            .filter(|kind| *kind != Kind::StatefulSet && !failed.contains(kind))
        {
            for object in self.context.owned_by(kind, self.key) {
                let name = object.name_any();
                let wanted =
                    supporting.iter().any(|desired| desired.kind == kind && desired.name == name);
                let foreign = !self.owner.has_made(&object.metadata);
                if !(wanted
                    || foreign
                    || object.metadata.deletion_timestamp.is_some()
                    || self.is_mounted(kind, &name))
                {
                    let deleted = self.delete(kind, &object, PropagationPolicy::Background).await;
                    if gather(deleted, problems)? {
                        let why = "the spec no longer asks for it";
                        self.publish(events::object("Removed", kind, &name, why));
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether another NetworkPolicy limits the pods' egress already. Ours may only add to that.
    fn is_egress_limited(&self, spec: &DragonflySpec) -> bool {
        let labels = build::pod_labels(self.owner.name, spec);
        let policies = self.context.egress_policies.of(&self.key.whole_namespace());
        policies.iter().filter_map(|policy| policy.spec.as_ref()).any(|policy| {
            Selector::try_from(policy.pod_selector.clone().unwrap_or_default())
                .is_ok_and(|selector| selector.matches(&labels))
        })
    }

    /// A pod cannot restart without the ConfigMaps that it mounts.
    fn is_mounted(&self, kind: Kind, name: &str) -> bool {
        let pods = self.context.pods.of(self.key);
        let mut volumes =
            pods.iter().filter_map(|pod| pod.spec.as_ref()?.volumes.as_ref()).flatten();
        kind == Kind::ConfigMap
            && volumes.any(|volume| volume.config_map.as_ref().is_some_and(|map| map.name == name))
    }
}

/// Notes one object's problem, so that the round can go on to the others. Says whether it worked.
pub fn gather(result: Result<(), Failure>, problems: &mut Vec<Problem>) -> Result<bool, Failure> {
    match result {
        Err(Failure::Problem(problem)) => {
            problems.push(problem);
            Ok(false)
        }
        other => other.map(|()| true),
    }
}
