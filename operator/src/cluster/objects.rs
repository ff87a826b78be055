//! The loop that keeps a cluster's objects as its spec asks: the Service, the Secrets and the shards.

use std::time::Duration;

use dragonfly_api::{DragonflySpec, Problem, keys, validate_template};
use k8s_openapi::api::core::v1::Service;
use kube::api::{Patch, PatchParams};
use kube::{Resource, ResourceExt};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::warn;

use super::shards::{Shards, conflict};
use super::state::ClusterState;
use crate::build::{Kind, digest, shard};
use crate::instance::resources::credentials::{Credentials, connection_data, default_password};
use crate::instance::resources::{Failure, check_still_wanted, classify, gather};
use crate::instance::state::Context;
use crate::instance::state::cluster::StoredCluster;
use crate::k8s::Key;
use crate::k8s::request::APPLY;
use crate::k8s::retry::Retry;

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
    shards: Shards<'a>,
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
        Self {
            context,
            key,
            shards: Shards::new(context, key),
            secrets: None,
            service: None,
            binding,
        }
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
                let kept = self.shards.keep(&state, template, needed).await;
                gather(kept.map(|outdated| applied.outdated = outdated), problems)?;
            }
        }
        Ok(Applied { binding: self.binding.clone(), ..applied })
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
            return Err(conflict(&format!("the Service {name} belongs to something else")));
        }
        check_still_wanted::<StoredCluster>(
            self.context,
            self.key,
            &cluster.uid().unwrap_or_default(),
        )
        .await?;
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
        let stem = owner.password_stem();
        if let Some(source) = template.generated_password(&stem) {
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
            let found = default_password(context, key, template, &stem, &Default::default()).await;
            let password = found.map_err(|failure| match failure {
                Failure::Problem(problem) => Failure::Problem(problem.in_template()),
                other => other,
            })?;
            let data = connection_data(context, key, template, "default", &password).await?;
            credentials.keep_connection(name, data).await?;
        }
        credentials.remove_connection(self.binding.as_deref(), wanted.as_deref()).await?;
        (self.secrets, self.binding) = (inputs, wanted);
        Ok(())
    }
}
