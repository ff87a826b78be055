//! Keeps a cluster's objects as its spec asks: the shards, the Service and the Secrets. Only the
//! planner removes a shard.

use std::collections::BTreeMap;
use std::time::Duration;

use dragonfly_api::{
    BackupChoice, DragonflySpec, Problem, RestoreSource, ShardOf, keys, validate_template,
};
use k8s_openapi::api::core::v1::Service;
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::warn;

use super::first_shard;
use super::state::{Bootstrap, ClusterState, ShardState, other_owner};
use crate::build::pod::spec_digest;
use crate::build::{Kind, digest, shard};
use crate::instance::resources::credentials::{Credentials, connection_data};
use crate::instance::resources::{Failure, classify, gather};
use crate::instance::state::cluster::StoredCluster;
use crate::instance::state::{Context, Stored, references};
use crate::k8s::request::APPLY;
use crate::k8s::retry::Retry;
use crate::k8s::{Key, events};

const RECHECK: Duration = Duration::from_secs(60);
/// Changes gather for this long, since a migration causes many that mean nothing here.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);

/// How the last round went.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Applied {
    pub generation: Option<i64>,
    pub problems: Vec<Problem>,
    /// The shards that have yet to be given the template, or to replace their pods for it.
    pub outdated: Vec<String>,
    pub binding: Option<String>,
}

pub struct Objects<'a> {
    context: &'a Context,
    key: &'a Key,
    /// By name: a digest of what was last asked for, and the generation that the API server made of it.
    written: BTreeMap<String, (String, Option<i64>)>,
    /// The cluster's generation and the Secrets' changes, when they were last kept.
    secrets: Option<(Option<i64>, u64)>,
    service: Option<(String, Option<String>)>,
    binding: Option<String>,
}

impl<'a> Objects<'a> {
    pub fn new(context: &'a Context, key: &'a Key) -> Self {
        let binding = context
            .clusters
            .get(key, &key.name)
            .and_then(|it| Some(it.status.binding.clone()?.name));
        Self { context, key, written: BTreeMap::new(), secrets: None, service: None, binding }
    }

    pub async fn run(
        mut self,
        mut changes: watch::Receiver<()>,
        mut needs: watch::Receiver<Option<Vec<usize>>>,
        report: watch::Sender<Option<Applied>>,
    ) {
        let mut retry = Retry::new(SHORTEST_PAUSE, Duration::from_secs(5));
        loop {
            let needed = needs.borrow_and_update().clone();
            let round = match needed {
                Some(needed) => Box::pin(self.round(&needed)).await,
                None => Err(Failure::Abandoned),
            };
            let pause = match round {
                Ok(applied) => {
                    let is_settled = applied.problems.is_empty();
                    report.send_if_modified(|last| last.replace(applied.clone()) != Some(applied));
                    if is_settled {
                        retry.reset();
                    }
                    if is_settled { RECHECK } else { retry.next_delay() }
                }
                Err(Failure::Passing(error)) => {
                    if !error.is_stale_view() {
                        warn!(%error, "cannot apply the objects; trying on");
                    }
                    retry.next_delay()
                }
                Err(_) => RECHECK,
            };
            sleep(SHORTEST_PAUSE).await;
            tokio::select! {
                () = sleep(pause) => {}
                _ = changes.changed() => {}
                _ = needs.changed() => {}
            }
        }
    }

    async fn round(&mut self, needed: &[usize]) -> Result<Applied, Failure> {
        let state = ClusterState::cached(self.context, self.key).ok_or(Failure::Abandoned)?;
        let cluster = &*state.resource;
        let mut applied = Applied { generation: cluster.metadata.generation, ..Applied::default() };
        applied.problems = match &cluster.spec.template {
            Ok(template) => validate_template(&self.key.name, template),
            Err(problem) => vec![problem.clone().in_template()],
        };
        if let Some(template) =
            cluster.spec.template.as_ref().ok().filter(|_| applied.problems.is_empty())
        {
            let problems = &mut applied.problems;
            if gather(self.keep_service(&state, template).await, problems)?
                && gather(self.keep_secrets(&state, template).await, problems)?
            {
                let kept = self.keep_shards(&state, template, needed).await;
                gather(kept.map(|outdated| applied.outdated = outdated), problems)?;
            }
        }
        Ok(Applied { binding: self.binding.clone(), ..applied })
    }

    /// The garbage collector's deletions can reach our caches before the deletion that caused them.
    async fn check_still_wanted(&self, cluster: &StoredCluster) -> Result<(), Failure> {
        let api = self.context.api::<StoredCluster>(self.key);
        let live = APPLY.read(api.get_metadata_opt(&self.key.name)).await?;
        let stays = live.is_some_and(|it| {
            it.uid() == cluster.uid() && it.metadata.deletion_timestamp.is_none()
        });
        (stays && self.context.leadership.is_held()).then_some(()).ok_or(Failure::Abandoned)
    }

    async fn keep_service(
        &mut self,
        state: &ClusterState,
        template: &DragonflySpec,
    ) -> Result<(), Failure> {
        let (api, name) = (self.context.api::<Service>(self.key), &self.key.name);
        let cluster = &*state.resource;
        let mut wanted = shard::service(name, template, state.first_master().as_deref());
        wanted.owner_references_mut().extend(cluster.controller_owner_ref(&()));
        let cached = self
            .context
            .owned_by(Kind::Service, self.key)
            .into_iter()
            .find(|it| it.name_any() == *name);
        let asked = digest(&json!(wanted));
        if self.service == Some((asked.clone(), cached.and_then(|it| it.resource_version()))) {
            return Ok(());
        }
        let live = APPLY.read(api.get_opt(name)).await?;
        if live.is_some_and(|live| live.labels().get(keys::CLUSTER) != Some(name)) {
            let cure = format!(
                "the Service {name} belongs to something else; delete it, or give the cluster another name"
            );
            return Err(Failure::Problem(Problem {
                reason: "NameConflict",
                field: "metadata.name".into(),
                cure,
            }));
        }
        self.check_still_wanted(cluster).await?;
        let params = PatchParams::apply("dragonfly-operator").force();
        let written = APPLY.write(api.patch(name, &params, &Patch::Apply(wanted))).await;
        let written = written.map_err(|error| classify(Kind::Service, name, error))?;
        self.service = Some((asked, written.resource_version()));
        Ok(())
    }

    async fn keep_secrets(
        &mut self,
        state: &ClusterState,
        template: &DragonflySpec,
    ) -> Result<(), Failure> {
        let (Self { context, key, .. }, owner) = (&*self, &*state.resource);
        let inputs = Some((owner.metadata.generation, context.secrets.changes(key)));
        if self.secrets == inputs {
            return Ok(());
        }
        let metadata = template.owned_objects_metadata.clone().unwrap_or_default();
        let (mut labels, annotations) = (metadata.labels, metadata.annotations);
        labels.insert(keys::CLUSTER.into(), key.name.clone());
        let credentials = Credentials { context, key, owner, labels, annotations };
        let source = template.password(&owner.password_stem());
        if let Some(source) = source
            .as_ref()
            .filter(|_| template.authentication.iter().any(|it| it.generate_password))
        {
            let may_make = !credentials.was_generated() && !state.has_map();
            credentials
                .generate_password(
                    &source.name,
                    "spec.template.authentication.generatePassword",
                    may_make,
                )
                .await?;
        }
        let wanted = template.connection_secret.as_ref().map(|secret| secret.name(&key.name));
        if let Some(name) = &wanted {
            let password = match source {
                Some(source) => references::secret(context, key, &source.name)
                    .await?
                    .and_then(|it| it.text(&source.key)),
                None => None,
            };
            let data =
                connection_data(context, key, template, "default", &password.unwrap_or_default())
                    .await?;
            credentials.keep_connection(name, data).await?;
        }
        credentials.remove_connection(self.binding.as_deref(), wanted.as_deref()).await?;
        (self.secrets, self.binding) = (inputs, wanted);
        Ok(())
    }

    /// Gives the shards that are outdated.
    async fn keep_shards(
        &mut self,
        state: &ClusterState,
        template: &DragonflySpec,
        needed: &[usize],
    ) -> Result<Vec<String>, Failure> {
        let cluster = &*state.resource;
        let bootstrap = state.bootstrap(self.context);
        let existing =
            |number: usize| state.shards.get(number).filter(|shard| shard.instance.is_some());
        let (mut waiting, mut rolling) = (Vec::new(), Vec::new());
        for number in (0..dragonfly_api::limits::SHARDS)
            .filter(|at| needed.contains(at) || existing(*at).is_some())
        {
            let Some(wanted) = Wanted::new(cluster, template, number, &bootstrap) else { continue };
            match existing(number).and_then(|shard| Some((shard, shard.resource()?))) {
                None => self.create(state, template, wanted).await?,
                Some((shard, live))
                    if wanted.replaces_pods(live) && !self.is_written(&wanted, live) =>
                {
                    waiting.push((shard, wanted))
                }
                Some((shard, live)) => {
                    rolling.extend(is_rolling(shard).then(|| shard.key.name.clone()));
                    if !self.is_written(&wanted, live) {
                        self.write(cluster, wanted).await?;
                    }
                }
            }
        }
        let names = waiting.iter().map(|(shard, _)| shard.key.name.clone());
        let outdated = rolling.iter().cloned().chain(names).collect();
        // Only once the others have shown that the template works, and first where it may mend one.
        let has_failed = |shard: &ShardState| {
            shard.instance.is_some()
                && !shard.is_settled()
                && waiting.iter().all(|(it, _)| it.key != shard.key)
        };
        if template.replicas == 0 || !state.shards.iter().any(has_failed) {
            let next = waiting.into_iter().min_by_key(|(shard, _)| shard.is_settled());
            if let Some((_, wanted)) = next {
                self.write(cluster, wanted).await?;
            }
        }
        Ok(outdated)
    }

    fn is_written(&self, wanted: &Wanted, live: &Stored) -> bool {
        // An admission webhook may have changed what was sent.
        let as_sent = self.written.get(&wanted.key.name)
            == Some(&(wanted.digest(), live.metadata.generation));
        (as_sent || live.spec.as_ref() == Ok(&wanted.spec))
            && live.annotations().get(keys::RESTART) == wanted.restart.as_ref()
            && wanted.labels.iter().all(|(key, value)| live.labels().get(key) == Some(value))
            && inherited_labels(live.annotations())
                == wanted.labels.keys().cloned().collect::<Vec<_>>()
            && live.owner_references().iter().any(|owner| owner.controller == Some(true))
    }

    async fn create(
        &mut self,
        state: &ClusterState,
        template: &DragonflySpec,
        wanted: Wanted,
    ) -> Result<(), Failure> {
        let (cluster, key) = (&*state.resource, &wanted.key);
        let is_first = cluster.spec.first_shard.as_ref() == Some(&key.name);
        let conflict = |cure| {
            Failure::Problem(Problem {
                reason: "NameConflict",
                field: "metadata.name".into(),
                cure,
            })
        };
        match self.context.instances.get(key, &key.name) {
            Some(live) if live.metadata.deletion_timestamp.is_some() => return Ok(()),
            Some(live) if let Some(owner) = other_owner(&live, cluster) => {
                return Err(conflict(format!(
                    "the Dragonfly {} belongs to {owner}; delete it, or give the cluster another name",
                    key.name
                )));
            }
            Some(_) if !is_first => {
                return Err(conflict(format!(
                    "the Dragonfly {} is not this cluster's; delete it, or give the cluster another name",
                    key.name
                )));
            }
            None if !is_first || state.has_map() => {}
            _ => first_shard::check(self.context, key, template).await.map_err(Failure::Problem)?,
        }
        self.write(cluster, wanted).await
    }

    /// Creates the shard, or replaces the version that the cache has.
    async fn write(&mut self, cluster: &StoredCluster, wanted: Wanted) -> Result<(), Failure> {
        self.check_still_wanted(cluster).await?;
        let (key, params) = (&wanted.key, PostParams::default());
        let resource = kube::api::ApiResource::erase::<Stored>(&());
        let live = self.context.instances.get(key, &key.name);
        let mut object =
            DynamicObject::new(&key.name, &resource).data(json!({"spec": wanted.spec}));
        if let Some(live) = &live {
            object.metadata = live.metadata.clone();
        }
        let had = inherited_labels(object.annotations());
        object.labels_mut().retain(|key, _| !had.contains(key));
        object.labels_mut().extend(wanted.labels.clone());
        let annotations = object.annotations_mut();
        annotations.insert(
            keys::MANAGED_KEYS.into(),
            Value::from_iter(wanted.labels.keys().cloned()).to_string(),
        );
        annotations.remove(keys::RESTART);
        annotations.extend(wanted.restart.clone().map(|request| (keys::RESTART.into(), request)));
        if object.owner_references().iter().all(|owner| owner.controller != Some(true)) {
            object.owner_references_mut().extend(cluster.controller_owner_ref(&()));
        }
        let api = kube::Api::<DynamicObject>::namespaced_with(
            self.context.client.clone(),
            &key.namespace,
            &resource,
        );
        let written = match &live {
            Some(_) => APPLY.write(api.replace(&key.name, &params, &object)).await,
            None => APPLY.write(api.create(&params, &object)).await,
        };
        let written = written.map_err(|error| classify("Dragonfly", &key.name, error))?;
        self.written.insert(key.name.clone(), (wanted.digest(), written.metadata.generation));
        let (reason, what) =
            if live.is_some() { ("ShardUpdated", "Updated") } else { ("ShardCreated", "Created") };
        let note = format!("{what} the shard {} from spec.template.", key.name);
        self.context.events.publish(&cluster.object_ref(&()), events::normal(reason, note));
        written
            .try_parse()
            .into_iter()
            .for_each(|written| self.context.instances.written(key, written));
        Ok(())
    }
}

fn is_rolling(shard: &ShardState) -> bool {
    shard.instance.as_ref().is_some_and(|it| it.pods.iter().any(|(_, pod)| it.is_outdated(pod)))
}

fn inherited_labels(annotations: &BTreeMap<String, String>) -> Vec<String> {
    annotations
        .get(keys::MANAGED_KEYS)
        .and_then(|keys| serde_json::from_str(keys).ok())
        .unwrap_or_default()
}

/// One shard, as it should be.
struct Wanted {
    key: Key,
    spec: DragonflySpec,
    /// The cluster's, so that a `DragonflyUser` which selects those selects each shard.
    labels: BTreeMap<String, String>,
    restart: Option<String>,
}

impl Wanted {
    /// None while it is not known what it is to start with.
    fn new(
        cluster: &StoredCluster,
        template: &DragonflySpec,
        number: usize,
        bootstrap: &Bootstrap,
    ) -> Option<Self> {
        let source = match bootstrap {
            Bootstrap::Unneeded => None,
            _ if number == 0 => template.bootstrap.clone(),
            Bootstrap::Pending => return None,
            Bootstrap::Chosen(chosen) => {
                let (storage, backup) = &**chosen;
                let asked = template.bootstrap.as_ref().and_then(|it| it.backup.as_ref());
                let choice = BackupChoice {
                    storage: Some(storage.clone()),
                    id: Some(backup.id.clone()),
                    allow_fewer_keys: asked.is_some_and(|it| it.allow_fewer_keys),
                    ..Default::default()
                };
                (Some(number) < backup.shards)
                    .then_some(RestoreSource { backup: Some(choice), rdb: None })
            }
        };
        let (key, shard_of) =
            (cluster.shard_key(number), ShardOf { cluster: cluster.name_any(), number });
        let mut labels = cluster.labels().clone();
        labels.insert(keys::CLUSTER.into(), cluster.name_any());
        Some(Self {
            spec: shard::spec(template, &key.name, shard_of, &cluster.password_stem(), source),
            key,
            labels,
            restart: cluster.annotations().get(keys::RESTART).cloned(),
        })
    }

    fn digest(&self) -> String {
        digest(&json!(self.spec))
    }

    fn replaces_pods(&self, live: &Stored) -> bool {
        let is_asked = self.restart.is_some()
            && live.annotations().get(keys::RESTART) != self.restart.as_ref();
        is_asked
            || live.spec.as_ref().is_ok_and(|spec| spec_digest(spec) != spec_digest(&self.spec))
    }
}
