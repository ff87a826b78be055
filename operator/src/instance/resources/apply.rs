//! Writes one object, and says why if it cannot.

use dragonfly_api::{Problem, keys};
use k8s_openapi::NamespaceResourceScope;
use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, PostParams, Preconditions, PropagationPolicy};
use serde_json::{Value, json};

use super::{Failure, Resources};
use crate::build::merge::Ownership;
use crate::build::{Desired, Kind, digest, immutable};
use crate::instance::state::{Context, KubeState, Stored};
use crate::instance::status::events;
use crate::k8s::Key;
use crate::k8s::cache::Watched;
use crate::k8s::request::{self, APPLY};

impl Resources<'_> {
    /// The cache has only objects with our label, which one from the Go operator lacks.
    pub async fn find(
        &self,
        kind: Kind,
        name: &str,
        field: &str,
    ) -> Result<Option<DynamicObject>, Failure> {
        let cached = self
            .context
            .owned_by(kind, self.key)
            .into_iter()
            .find(|object| object.name_any() == name);
        let found = match cached {
            Some(object) => Some(object.as_ref().clone()),
            None => APPLY.read(self.context.owned_api(kind, self.key).get_opt(name)).await?,
        };
        match found.as_ref().map(|object| self.owner.ownership(&object.metadata)) {
            Some(Ownership::Foreign(owner)) => {
                Err(Failure::Problem(conflict(kind, name, field, &owner)))
            }
            _ => Ok(found),
        }
    }

    pub async fn adopt(&self, kind: Kind, name: &str) -> Result<(), Failure> {
        let Some(live) = self.find(kind, name, "spec").await? else {
            return Ok(());
        };
        let watched =
            self.context.owned_by(kind, self.key).iter().any(|object| object.name_any() == name);
        if !watched || self.owner.ownership(&live.metadata) == Ownership::Orphan {
            self.send(kind, name, self.owner.adopt(&json!(live))).await?;
        }
        Ok(())
    }

    pub async fn apply(&mut self, desired: &Desired) -> Result<(), Failure> {
        let found = self.find(desired.kind, &desired.name, naming_field(desired)).await?;
        self.apply_over(desired, found).await
    }

    /// `desired` blocks evictions if the PDB in `state` does, so it must replace that version.
    pub async fn apply_pdb(&mut self, desired: &Desired, state: &KubeState) -> Result<(), Failure> {
        let mut found = self.find(desired.kind, &desired.name, naming_field(desired)).await?;
        if let Some((found, seen)) = found.as_mut().zip(state.pdb.as_ref()) {
            found.metadata.resource_version = seen.resource_version();
        }
        self.apply_over(desired, found).await
    }

    /// For a `desired` that copies from `found` what the planner sets. The write names that
    /// version, so it cannot undo a step that was taken meanwhile.
    pub async fn apply_over(
        &mut self,
        desired: &Desired,
        found: Option<DynamicObject>,
    ) -> Result<(), Failure> {
        let Desired { kind, ref name, .. } = *desired;
        let field = naming_field(desired);
        if let Some(object) =
            found.as_ref().filter(|object| object.metadata.deletion_timestamp.is_some())
        {
            if object.finalizers() == ["orphan"] {
                return Err(Failure::Remaking);
            }
            let cure = format!(
                "{kind} {name} is being deleted, and is made again once it is gone; if that lasts, look at its finalizers"
            );
            return Err(Failure::Problem(Problem {
                reason: "Terminating",
                field: field.into(),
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
        if let Some((object, why)) =
            found.as_ref().zip(live.as_ref().and_then(|live| immutable::obstacle(desired, live)))
        {
            self.check_creatable(desired).await?;
            let policy = if kind == Kind::StatefulSet {
                PropagationPolicy::Orphan
            } else {
                PropagationPolicy::Background
            };
            self.delete(kind, object, policy).await?;
            self.publish(events::object("Recreating", kind, name, why));
            return Err(Failure::Remaking);
        }
        let ownership = found.as_ref().map(|object| self.owner.ownership(&object.metadata));
        let merged = self.owner.merge(desired, live.as_ref());
        let after = match &live {
            Some(live) if *live == merged => state(live),
            _ if ownership == Some(Ownership::Ours) => {
                state(&self.write(kind, name, merged).await?)
            }
            _ => state(&self.send(kind, name, merged).await?),
        };
        let news = match (&live, &last) {
            (None, _) => Some(("Created", "the spec asks for it")),
            _ if ownership == Some(Ownership::Orphan) => Some(("Adopted", "it had no owner")),
            _ if before.as_ref() == Some(&after) => None,
            (_, Some(last)) if last.0 == after.0 => {
                Some(("Repaired", "it had been changed by something else"))
            }
            _ => Some(("Updated", "it differed from the spec")),
        };
        if let Some((reason, why)) = news {
            self.publish(events::object(reason, kind, name, why));
        }
        self.applied.insert((kind, name.clone()), after);
        Ok(())
    }

    /// The API server looks for an object of the same name only after all its other checks.
    async fn check_creatable(&self, desired: &Desired) -> Result<(), Failure> {
        let Desired { kind, ref name, .. } = *desired;
        let object = serde_json::from_value(self.owner.merge(desired, None))
            .map_err(|error| rejected(kind, name, &error))?;
        let trial = PostParams { dry_run: true, ..PostParams::default() };
        match APPLY.write(self.context.owned_api(kind, self.key).create(&trial, &object)).await {
            Err(error) if !error.is_stale_view() => Err(classify(kind, name, error)),
            _ => Ok(()),
        }
    }

    pub async fn check_still_wanted(&self) -> Result<(), Failure> {
        check_still_wanted::<Stored>(self.context, self.key, self.owner.uid).await
    }

    /// Creates or adopts an object.
    pub async fn send(&self, kind: Kind, name: &str, body: Value) -> Result<Value, Failure> {
        self.check_still_wanted().await?;
        self.write(kind, name, body).await
    }

    async fn write(&self, kind: Kind, name: &str, body: Value) -> Result<Value, Failure> {
        self.context.leadership.is_held().then_some(()).ok_or(Failure::Abandoned)?;
        let (api, params) = (self.context.owned_api(kind, self.key), PostParams::default());
        let object: DynamicObject =
            serde_json::from_value(body).map_err(|error| rejected(kind, name, &error))?;
        let sent = match object.metadata.resource_version {
            Some(_) => APPLY.write(api.replace(name, &params, &object)).await,
            None => APPLY.write(api.create(&params, &object)).await,
        };
        let written = sent.map_err(|error| classify(kind, name, error))?;
        let value = json!(written);
        self.context.written(kind, self.key, written);
        Ok(value)
    }

    pub async fn delete(
        &self,
        kind: Kind,
        object: &DynamicObject,
        policy: PropagationPolicy,
    ) -> Result<(), Failure> {
        self.check_still_wanted().await?;
        let params = DeleteParams { propagation_policy: Some(policy), ..unchanged(object) };
        let name = object.name_any();
        APPLY
            .write(self.context.owned_api(kind, self.key).delete(&name, &params))
            .await
            .map_err(|error| classify(kind, &name, error))?;
        Ok(())
    }
}

/// The garbage collector's deletions can reach our caches before the deletion that caused them.
pub async fn check_still_wanted<K>(context: &Context, key: &Key, uid: &str) -> Result<(), Failure>
where
    K: Watched<DynamicType = (), Scope = NamespaceResourceScope>,
{
    let live = APPLY.read(context.api::<K>(key).get_metadata_opt(&key.name)).await?;
    let stays = live.is_some_and(|it| {
        it.metadata.uid.as_deref() == Some(uid) && it.metadata.deletion_timestamp.is_none()
    });
    (stays && context.leadership.is_held()).then_some(()).ok_or(Failure::Abandoned)
}

/// Deletes the object only if it is still as it was seen.
pub fn unchanged(object: &impl ResourceExt) -> DeleteParams {
    let preconditions =
        Preconditions { uid: object.uid(), resource_version: object.resource_version() };
    DeleteParams::default().preconditions(preconditions)
}

fn naming_field(desired: &Desired) -> &'static str {
    let purpose = desired
        .body
        .pointer("/metadata/labels")
        .and_then(|labels| labels.get(keys::SERVICE)?.as_str());
    match desired.kind {
        Kind::Service if purpose == Some("read") => "spec.readService.name",
        Kind::Service if purpose == Some("headless") => "spec.headlessService.name",
        Kind::Service => "spec.serviceSpec.name",
        Kind::NetworkPolicy => "spec.networkPolicyEnabled",
        _ => "metadata.name",
    }
}

fn conflict(kind: Kind, name: &str, field: &str, owner: &str) -> Problem {
    let way_round = match kind {
        Kind::Service => "set this field to a free name",
        Kind::NetworkPolicy => "set this field to false",
        _ => "give the instance another name",
    };
    let cure = format!("{kind} {name} belongs to {owner}; delete it, or {way_round}");
    Problem { reason: "NameConflict", field: field.into(), cure }
}

pub fn classify(kind: impl std::fmt::Display, name: &str, error: request::Error) -> Failure {
    match error {
        _ if error.is_namespace_ending() => Failure::Abandoned,
        _ if error.is_worth_reporting() => rejected(kind, name, &error),
        _ => Failure::Passing(error),
    }
}

pub fn rejected(
    kind: impl std::fmt::Display,
    name: &str,
    error: &impl std::fmt::Display,
) -> Failure {
    let cure = format!(
        "the cluster refuses the {kind} {name} that it gives; correct what this names: {error}"
    );
    Failure::Problem(Problem { reason: "Rejected", field: "spec".into(), cure })
}
