//! Keeps the copies of the password that protected admin ports were started with.

use std::collections::{BTreeMap, BTreeSet};

use dragonfly_api::{Metadata, Problem};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, PostParams};
use serde_json::json;

use super::apply::{classify, rejected};
use super::{Failure, Resources};
use crate::build::merge::Ownership;
use crate::build::{Blueprint, admin_port};
use crate::instance::state::{KubeState, pods, references};
use crate::k8s::request::APPLY;

const FIELD: &str = "spec.authentication.protectAdminPort";

impl Resources<'_> {
    /// Gives the key that new pods are to use, if their admin port is protected.
    pub async fn keep_admin_secret(
        &mut self,
        state: &KubeState,
        blueprint: Blueprint<'_>,
    ) -> Result<Option<String>, Failure> {
        let template = state.next_pod();
        let pods = state.pods.iter().map(|(_, pod)| pod.as_ref()).chain(&template);
        let in_use: BTreeSet<_> =
            pods.filter_map(|pod| pods::protection(pod).password_key).collect();
        let password = self.admin_password(blueprint).await?;
        if password.is_none() && in_use.is_empty() && !self.has_admin_secret {
            return Ok(None);
        }
        let name = admin_port::secret_name(self.owner.name);
        let failed = |error| classify("Secret", &name, error);
        let api = self.context.api::<Secret>(self.key);
        self.context.secrets.follow(self.key, &name);
        let live = APPLY.read(api.get_opt(&name)).await?;
        if let Some(Ownership::Foreign(owner)) =
            live.as_ref().map(|live| self.owner.ownership(&live.metadata))
        {
            let cure = format!(
                "it needs the Secret {name}, which belongs to {owner}; delete or rename that"
            );
            return Err(Failure::Problem(Problem {
                reason: "NameConflict",
                field: FIELD.into(),
                cure,
            }));
        }

        let mut data = live.as_ref().and_then(|live| live.data.clone()).unwrap_or_default();
        let current =
            password.map(|password| place(&mut data, &in_use, ByteString(password.into_bytes())));
        data.retain(|key, _| in_use.contains(key) || current.as_ref() == Some(key));
        self.has_admin_secret = live.is_some() || !data.is_empty();
        let Metadata { labels, annotations } = admin_port::secret_metadata(blueprint);
        let mut secret = live.clone().map_or_else(
            || json!({"metadata": {"name": name, "labels": labels, "annotations": annotations}}),
            |live| json!(live),
        );
        secret = self.owner.adopt(&secret);
        let secret = Secret {
            data: Some(data.clone()),
            ..serde_json::from_value(secret).map_err(|error| rejected("Secret", &name, &error))?
        };
        if live.as_ref() == Some(&secret) || !self.has_admin_secret {
            return Ok(current);
        }
        self.check_still_wanted().await?;
        match live {
            None => drop(
                APPLY.write(api.create(&PostParams::default(), &secret)).await.map_err(failed)?,
            ),
            Some(_) if data.is_empty() => drop(
                APPLY.write(api.delete(&name, &DeleteParams::default())).await.map_err(failed)?,
            ),
            Some(_) => drop(
                APPLY
                    .write(api.replace(&name, &PostParams::default(), &secret))
                    .await
                    .map_err(failed)?,
            ),
        }
        Ok(current)
    }

    async fn admin_password(&self, blueprint: Blueprint<'_>) -> Result<Option<String>, Failure> {
        let Blueprint { name, spec, .. } = blueprint;
        let Some(selector) = spec.password(name).filter(|_| spec.protects_admin_port()) else {
            return Ok(None);
        };
        let secret = references::secret(self.context, self.key, &selector.name).await?;
        let password = references::password(
            secret.as_ref(),
            &selector.name,
            &selector.key,
            references::password_field(spec),
        )
        .map_err(Failure::Problem)?;
        if password.contains(char::is_whitespace) {
            let cure = "a Dragonfly replica cannot log in with a password that has a space or a newline; choose one without";
            return Err(Failure::Problem(Problem::invalid(FIELD, cure)));
        }
        Ok(Some(password))
    }
}

/// The key that has this password. If the Secret was lost, the pods most likely have it too.
fn place(
    data: &mut BTreeMap<String, ByteString>,
    in_use: &BTreeSet<String>,
    password: ByteString,
) -> String {
    for key in in_use {
        data.entry(key.clone()).or_insert_with(|| password.clone());
    }
    let number = |key: &String| key.strip_prefix("password-")?.parse::<u64>().ok();
    let next = data.keys().filter_map(number).max().map_or(1, |last| last.saturating_add(1));
    let known = data
        .iter()
        .filter(|(_, value)| **value == password)
        .map(|(key, _)| key)
        .max_by_key(|key| number(key));
    let key = known.cloned().unwrap_or(format!("password-{next}"));
    data.insert(key.clone(), password);
    key
}
