//! Creates each shard's `Dragonfly` from the template, and updates one at a time. Only the planner
//! removes one.

use std::collections::BTreeMap;

use dragonfly_api::{DragonflySpec, Problem, ShardOf, keys};
use kube::api::{DynamicObject, PostParams};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use super::first_shard;
use super::state::{Bootstrap, ClusterState, ShardState, other_owner};
use crate::build::pod::spec_digest;
use crate::build::{digest, shard};
use crate::instance::resources::{Failure, check_still_wanted, classify};
use crate::instance::state::cluster::StoredCluster;
use crate::instance::state::{Context, Stored};
use crate::k8s::request::APPLY;
use crate::k8s::{Key, events};

pub struct Shards<'a> {
    context: &'a Context,
    key: &'a Key,
    /// By name: a digest of what was last asked for, and the generation that the API server made of it.
    written: BTreeMap<String, (String, Option<i64>)>,
}

pub fn conflict(what: &str) -> Failure {
    let cure = format!("{what}; delete it, or give the cluster another name");
    Failure::Problem(Problem { reason: "NameConflict", field: "metadata.name".into(), cure })
}

impl<'a> Shards<'a> {
    pub fn new(context: &'a Context, key: &'a Key) -> Self {
        Self { context, key, written: BTreeMap::new() }
    }

    /// Gives the shards that are outdated.
    pub async fn keep(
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
        match self.context.instances.get(key, &key.name) {
            Some(live) if live.metadata.deletion_timestamp.is_some() => return Ok(()),
            Some(live) if let Some(owner) = other_owner(&live, cluster) => {
                return Err(conflict(&format!("the Dragonfly {} belongs to {owner}", key.name)));
            }
            Some(_) if !is_first => {
                return Err(conflict(&format!("the Dragonfly {} is not this cluster's", key.name)));
            }
            None if !is_first || state.has_map() => {}
            _ => first_shard::check(self.context, key, template).await.map_err(Failure::Problem)?,
        }
        self.write(cluster, wanted).await
    }

    /// Creates the shard, or replaces the version that the cache has.
    async fn write(&mut self, cluster: &StoredCluster, wanted: Wanted) -> Result<(), Failure> {
        let uid = cluster.uid().unwrap_or_default();
        check_still_wanted::<StoredCluster>(self.context, self.key, &uid).await?;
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
                let asked = template.bootstrap.as_ref().filter(|_| Some(number) < backup.shards);
                asked.map(|asked| asked.resolved(storage, &backup.id))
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
