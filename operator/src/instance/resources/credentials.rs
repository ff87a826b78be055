//! Generated passwords and connection Secrets, of an instance or of a user.

use std::collections::BTreeMap;
use std::fmt::Debug;

use dragonfly_api::{DragonflySpec, PASSWORD_KEY, Problem, keys};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::{ByteString, NamespaceResourceScope};
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::apply::classify;
use super::{Failure, Resources};
use crate::build::arguments::{Flags, Variables};
use crate::build::connection::{self, Connection};
use crate::build::{Blueprint, NO_BACKUP, admin_port};
use crate::instance::state::{Context, KubeState, references};
use crate::k8s::request::APPLY;
use crate::k8s::{Key, is_name};

/// Who the Secrets are for.
pub struct Credentials<'a, K> {
    pub context: &'a Context,
    /// The instance that is woken when they change.
    pub key: &'a Key,
    pub owner: &'a K,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

impl<K> Credentials<'_, K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + DeserializeOwned,
{
    async fn find(&self, name: &str) -> Result<Option<Secret>, Failure> {
        self.context.leadership.is_held().then_some(()).ok_or(Failure::Abandoned)?;
        self.context.secrets.follow(self.key, name);
        Ok(APPLY.read(self.context.api::<Secret>(self.key).get_opt(name)).await?)
    }

    fn metadata(&self, name: &str) -> ObjectMeta {
        let (labels, annotations) = (Some(self.labels.clone()), Some(self.annotations.clone()));
        ObjectMeta { name: Some(name.into()), labels, annotations, ..Default::default() }
    }

    fn owns(&self, secret: &Secret) -> bool {
        secret
            .owner_references()
            .iter()
            .any(|owner| Some(&owner.uid) == self.owner.meta().uid.as_ref())
    }

    async fn write(&self, secret: Secret) -> Result<(), Failure> {
        let (api, name, params) =
            (self.context.api::<Secret>(self.key), secret.name_any(), PostParams::default());
        let written = match secret.metadata.resource_version {
            Some(_) => APPLY.write(api.replace(&name, &params, &secret)).await,
            None => APPLY.write(api.create(&params, &secret)).await,
        };
        written.map(drop).map_err(|error| classify("Secret", &name, error))
    }

    pub fn was_generated(&self) -> bool {
        self.owner.annotations().contains_key(keys::PASSWORD_GENERATED)
    }

    /// The Secret has no owner, so that like a PVC it outlasts the resource. `may_make` is false if
    /// clients may know an earlier password.
    pub async fn generate_password(
        &self,
        name: &str,
        field: &str,
        may_make: bool,
    ) -> Result<(), Failure> {
        if self.find(name).await?.is_none() {
            if !may_make {
                let cure = format!(
                    "the Secret {name} is gone, and another password would lock the clients out; restore it, or create it with the key {PASSWORD_KEY}"
                );
                return Err(Failure::Problem(Problem {
                    reason: "SecretMissing",
                    field: field.into(),
                    cure,
                }));
            }
            let mut random = [0; 24];
            getrandom::fill(&mut random)
                .map_err(|error| super::apply::rejected("Secret", name, &error))?;
            let password = random.iter().map(|byte| format!("{byte:02x}")).collect();
            let string_data = Some([(PASSWORD_KEY.into(), password)].into());
            self.write(Secret { metadata: self.metadata(name), string_data, ..Default::default() })
                .await?;
        }
        if !self.was_generated() {
            // Unlike the status, it comes back in a restore.
            let patch = json!({"metadata": {"uid": self.owner.uid(), "annotations": {keys::PASSWORD_GENERATED: "true"}}});
            let api = self.context.api::<K>(self.key);
            APPLY
                .write(api.patch(
                    &self.owner.name_any(),
                    &PatchParams::default(),
                    &Patch::Merge(patch),
                ))
                .await?;
        }
        Ok(())
    }

    pub async fn keep_connection(
        &self,
        name: &str,
        data: BTreeMap<String, ByteString>,
    ) -> Result<(), Failure> {
        let field = "spec.connectionSecret.name";
        if !is_name(name) {
            return Err(Failure::Problem(Problem::invalid(
                field,
                "must be lower-case letters, digits, dashes and dots",
            )));
        }
        let live = self.find(name).await?;
        let is_orphan = |live: &Secret| {
            live.owner_references().is_empty()
                && live.annotations().get(keys::MADE_AS).is_some_and(|it| it == name)
                && live.type_.as_deref() == Some(connection::TYPE)
        };
        if live.as_ref().is_some_and(|live| !self.owns(live) && !is_orphan(live)) {
            let cure = format!(
                "the Secret {name} belongs to something else; delete it, or set this field to a free name"
            );
            return Err(Failure::Problem(Problem {
                reason: "NameConflict",
                field: field.into(),
                cure,
            }));
        }
        let mut secret = live.clone().unwrap_or(Secret {
            metadata: self.metadata(name),
            type_: Some(connection::TYPE.into()),
            ..Default::default()
        });
        secret
            .labels_mut()
            .extend(self.labels.clone().into_iter().chain([(NO_BACKUP.into(), "true".into())]));
        secret.annotations_mut().extend(
            self.annotations.clone().into_iter().chain([(keys::MADE_AS.into(), name.into())]),
        );
        if !self.owns(&secret) {
            secret.owner_references_mut().extend(self.owner.controller_owner_ref(&()));
        }
        secret.data = Some(data);
        if live.as_ref() == Some(&secret) { Ok(()) } else { self.write(secret).await }
    }

    /// Removes the Secret that the status names, if the spec now names another or none.
    pub async fn remove_connection(
        &self,
        had: Option<&str>,
        wanted: Option<&str>,
    ) -> Result<(), Failure> {
        let Some(name) = had.filter(|name| Some(*name) != wanted && is_name(name)) else {
            return Ok(());
        };
        if self.find(name).await?.is_some_and(|secret| self.owns(&secret)) {
            APPLY
                .write(self.context.api::<Secret>(self.key).delete(name, &DeleteParams::default()))
                .await?;
        }
        Ok(())
    }
}

/// That of the user `default`. Servers keep theirs while its Secret is missing, so that is an error.
pub async fn default_password(
    context: &Context,
    key: &Key,
    spec: &DragonflySpec,
    stem: &str,
    variables: &Variables,
) -> Result<String, Failure> {
    if let Some(source) = spec.password(stem) {
        let secret = references::secret(context, key, &source.name).await?;
        if source.optional != Some(true) || secret.as_ref().is_some_and(|it| it.has(&source.key)) {
            let field = references::password_field(spec);
            return references::password(secret.as_ref(), &source.name, &source.key, field)
                .map_err(Failure::Problem);
        }
    }
    Ok(Flags::of(spec, variables).value("requirepass").unwrap_or_default().into())
}

/// For a client of the instance `key`.
pub async fn connection_data(
    context: &Context,
    key: &Key,
    spec: &DragonflySpec,
    username: &str,
    password: &str,
) -> Result<BTreeMap<String, ByteString>, Failure> {
    let tls = match spec.tls_secret_ref.as_ref().and_then(|secret| secret.name.as_ref()) {
        Some(name) => references::secret(context, key, name).await?,
        None => None,
    };
    let by_hand = Flags::of(spec, &Variables::new()).value("tls_cert_file").is_some();
    let (has_tls, authority) =
        (tls.is_some() || by_hand, tls.and_then(|secret| secret.text("ca.crt")));
    let Key { namespace, name: instance } = key;
    Ok(Connection { namespace, instance, spec, username, password, has_tls, authority }.data())
}

impl Resources<'_> {
    fn credentials<'a>(
        &'a self,
        state: &'a KubeState,
        blueprint: Blueprint,
    ) -> Credentials<'a, super::Stored> {
        let dragonfly_api::Metadata { mut labels, annotations } =
            admin_port::secret_metadata(blueprint);
        // Argo CD would prune an object that has this label and no owner.
        labels.remove("app.kubernetes.io/instance");
        Credentials {
            context: self.context,
            key: self.key,
            owner: &state.resource,
            labels,
            annotations,
        }
    }

    pub async fn generate_password(
        &self,
        state: &KubeState,
        blueprint: Blueprint<'_>,
    ) -> Result<(), Failure> {
        let Blueprint { name, spec, .. } = blueprint;
        let Some(secret) = spec.generated_password(name) else {
            return Ok(());
        };
        let credentials = self.credentials(state, blueprint);
        // PVCs with nothing else are what an earlier instance of this name has left.
        let is_left =
            !state.pvcs.is_empty() && state.stateful_set.is_none() && state.pods.is_empty();
        let may_make = !credentials.was_generated() && !is_left;
        credentials
            .generate_password(&secret.name, references::password_field(spec), may_make)
            .await
    }

    /// `variables` tell a password that is given as a flag.
    pub async fn keep_connection_secret(
        &mut self,
        state: &KubeState,
        blueprint: Blueprint<'_>,
        variables: &Variables,
    ) -> Result<(), Failure> {
        let Self { context, key, .. } = *self;
        let spec = blueprint.spec;
        let (wanted, credentials) = (
            spec.connection_secret.as_ref().map(|it| it.name(&key.name)),
            self.credentials(state, blueprint),
        );
        if let Some(name) = &wanted {
            let password = default_password(context, key, spec, &key.name, variables).await?;
            let data = connection_data(context, key, spec, "default", &password).await?;
            credentials.keep_connection(name, data).await?;
        }
        credentials.remove_connection(self.binding.as_deref(), wanted.as_deref()).await?;
        self.binding = wanted;
        Ok(())
    }
}
