//! What every pod of an instance should have. Bad input gives a problem, and the last good value.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dragonfly_api::{DragonflySpec, DragonflyUser, Problem, Setting, limits};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::SecretKeySelector;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

use super::keyring::admin_keys;
use super::pod_sync::Changes;
use crate::build::Kind;
use crate::build::admin_port;
use crate::instance::state::{Context, Stored, references};
use crate::k8s::Key;
use crate::k8s::cache::Lack;
use crate::k8s::request;
use dragonfly_server::acl::{self, Accounts};
use dragonfly_server::tls::{self, Identity};

#[derive(Clone, Default)]
pub struct Wanted {
    /// Tells the reports on this one from those on the last.
    pub serial: u64,
    pub generation: Option<i64>,
    pub paused: bool,
    pub password: Option<Password>,
    /// The spec asks for a password, whether or not a good one is known.
    pub needs_password: bool,
    pub settings: BTreeMap<String, String>,
    pub client_limit: Option<u32>,
    pub acl_file: Option<Mounted<Result<Accounts, Problem>>>,
    pub certificate: Option<Mounted<Identity>>,
    /// The client CA's digest.
    pub authority: Option<Mounted<String>>,
    /// False while the CA is bad, since a reload takes all the files.
    pub may_reload: bool,
    pub users: Vec<User>,
    /// The operator may not list the users, so those that the pods have must stay.
    pub users_are_unknown: bool,
    pub problems: Vec<Problem>,
}

#[derive(Clone)]
pub struct Password {
    pub current: String,
    /// In seconds.
    pub overlap: i64,
    /// The one before, and when it stops working, in Unix time.
    pub former: Option<(String, i64)>,
}

/// What a Secret holds that kubelet delivers as files.
#[derive(Clone)]
pub struct Mounted<T> {
    pub secret: String,
    pub version: String,
    pub content: T,
}

#[derive(Clone)]
pub struct User {
    pub resource: Arc<DragonflyUser>,
    /// What to put on the pods: the last good state, if there is a problem.
    pub login: Option<UserLogin>,
    pub problem: Option<Problem>,
}

#[derive(Clone, PartialEq)]
pub struct UserLogin {
    /// The name of the `DragonflyUser`.
    pub resource: String,
    pub name: String,
    pub password: String,
    pub rules: Vec<String>,
}

pub fn selects(user: &DragonflyUser, instance: &Stored) -> bool {
    let selector = Selector::try_from(user.spec.instance_selector.clone());
    user.metadata.deletion_timestamp.is_none()
        && selector.is_ok_and(|selector| selector.matches(instance.labels()))
}

/// Of two that ask for one name, the first keeps it: the one whose user the pods have, or else the
/// older. One whose selector cannot be read stays where it is.
fn selected(context: &Context, key: &Key) -> Vec<Arc<DragonflyUser>> {
    let Some(instance) = context.instances.get(key, &key.name) else { return Vec::new() };
    let mut users = context.users.of(&key.whole_namespace());
    let pods = if users.is_empty() { Vec::new() } else { context.pods.of(key) };
    let present: Vec<_> = pods.iter().flat_map(|pod| Changes::of(pod).users).collect();
    let stays = |user: &DragonflyUser| {
        Selector::try_from(user.spec.instance_selector.clone()).is_err()
            && present.iter().any(|(_, resource)| *resource == user.name_any())
    };
    users.retain(|user| selects(user, &instance) || stays(user));
    users.sort_by_key(|user| {
        (!present.contains(&(user.username().into(), user.name_any())), user.creation_timestamp())
    });
    users
}

/// Changes whenever `gather` could give something else.
pub fn inputs(context: &Context, key: &Key) -> impl PartialEq + use<> {
    let generation =
        context.instances.get(key, &key.name).map(|instance| instance.metadata.generation);
    let users: BTreeSet<_> =
        selected(context, key).iter().map(|user| (user.uid(), user.metadata.generation)).collect();
    let unknown = users_are_unknown(context, key);
    // A user's connection Secret waits for the Service, and is written after the next report.
    let services = context.owned_by(Kind::Service, key);
    let services = services.iter().filter(|_| !users.is_empty());
    let services: BTreeSet<_> = services.map(|service| service.name_any()).collect();
    (generation, users, unknown, services, context.secrets.changes(key), admin_keys(context, key))
}

fn users_are_unknown(context: &Context, key: &Key) -> bool {
    context.users.lack(key) == Some(Lack::Permission)
}

pub async fn gather(
    context: &Context,
    key: &Key,
    last: Option<&Wanted>,
) -> Result<Wanted, request::Error> {
    let instance = context.instances.get(key, &key.name);
    let mut wanted = last.cloned().unwrap_or_default();
    wanted.serial += 1;
    wanted.generation = instance.as_ref().and_then(|instance| instance.metadata.generation);
    if let Some(spec) = instance.as_ref().and_then(|instance| instance.spec.as_ref().ok()) {
        wanted.problems.clear();
        wanted.paused = spec.paused;
        wanted.read_settings(spec);
        wanted.read_password(context, key, spec).await?;
        wanted.read_files(context, key, spec).await?;
    }
    wanted.users.clear();
    wanted.users_are_unknown = users_are_unknown(context, key);
    let users = selected(context, key);
    let names: Vec<_> = users.iter().map(|user| user.password().name).collect();
    let secrets =
        try_join_all(names.iter().map(|name| references::secret(context, key, name))).await?;
    for (resource, secret) in users.into_iter().zip(secrets) {
        let before = last
            .iter()
            .flat_map(|last| &last.users)
            .find(|user| user.resource.uid() == resource.uid());
        let user = wanted.user(key, resource, secret, before.and_then(|user| user.login.clone()));
        wanted.users.push(user);
    }
    Ok(wanted)
}

impl Wanted {
    fn read_settings(&mut self, spec: &DragonflySpec) {
        self.settings.retain(|name, _| spec.config.contains_key(name));
        for (name, value) in &spec.config {
            match value.problem(name) {
                Some(problem) => self.problems.push(problem),
                None if name == "maxclients" => {}
                None => drop(self.settings.insert(name.clone(), value.to_string())),
            }
        }
        self.client_limit = spec
            .config
            .get("maxclients")
            .and_then(|limit| Setting::client_limit(limit).or(self.client_limit));
    }

    async fn read_password(
        &mut self,
        context: &Context,
        key: &Key,
        spec: &DragonflySpec,
    ) -> Result<(), request::Error> {
        let auth = spec.authentication.clone().unwrap_or_default();
        let selector = spec.password(&key.name);
        let secret = match &selector {
            Some(selector) => references::secret(context, key, &selector.name).await?,
            None => None,
        };
        let is_required = |selector: &&SecretKeySelector| {
            selector.optional != Some(true)
                || secret.as_ref().is_some_and(|secret| secret.has(&selector.key))
        };
        let selector = selector.as_ref().filter(is_required);
        self.needs_password = selector.is_some();
        let Some(selector) = selector else {
            self.password = None;
            return Ok(());
        };
        match references::password(
            secret.as_ref(),
            &selector.name,
            &selector.key,
            references::password_field(spec),
        ) {
            Err(_) if auth.generate_password && secret.is_none() => {
                // It is about to be made, or else `SpecApplied` says why not.
            }
            Err(problem) => self.problems.push(problem),
            Ok(current) => {
                let overlap = auth
                    .overlap()
                    .map_or(0, |overlap| overlap.as_secs().try_into().unwrap_or(i64::MAX));
                let latest = Timestamp::now().as_second().saturating_add(overlap);
                let former = self.password.take().and_then(|last| match last.current == current {
                    true => last.former.map(|(former, ends)| (former, ends.min(latest))),
                    false => Some((last.current, latest)),
                });
                self.password = Some(Password { current, overlap, former });
            }
        }
        Ok(())
    }

    async fn read_files(
        &mut self,
        context: &Context,
        key: &Key,
        spec: &DragonflySpec,
    ) -> Result<(), request::Error> {
        let read = async |selector: Option<&SecretKeySelector>| {
            let Some(SecretKeySelector { name, key: entry, .. }) = selector else {
                return Ok(None);
            };
            let secret = references::secret(context, key, name).await?;
            Ok::<_, request::Error>(secret.and_then(|secret| {
                Some(Mounted {
                    secret: name.clone(),
                    content: secret.text(entry)?,
                    version: secret.version,
                })
            }))
        };
        let broken =
            |reason, field: &str, cure: String| Problem { reason, field: field.into(), cure };

        let file = spec.acl_from_secret.as_ref();
        let text = read(file).await?;
        let accounts = text.map(|text| {
            text.map(|text| {
                acl::parse_file(&text).map_err(|line| {
                    broken(
                        "InvalidAclFile",
                        "spec.aclFromSecret",
                        format!(
                            "line {line} is not \"user NAME RULE RULE...\"; correct or remove it"
                        ),
                    )
                })
            })
        });
        self.acl_file = accounts.or(self.acl_file.take().filter(|_| file.is_some()));
        self.problems.extend(self.acl_file.iter().filter_map(|file| file.content.clone().err()));

        let name = spec.tls_secret_ref.as_ref().and_then(|secret| secret.name.as_ref());
        let secret = match name {
            Some(name) => references::secret(context, key, name).await?,
            None => None,
        };
        self.certificate = name.zip(secret).and_then(|(name, secret)| {
            let content = references::identity(&secret)?
                .inspect_err(|problem| self.problems.push(problem.clone()))
                .ok()?;
            Some(Mounted { secret: name.clone(), version: secret.version, content })
        });

        let authority =
            spec.authentication.as_ref().and_then(|auth| auth.client_ca_cert_secret.as_ref());
        let text = read(authority).await?;
        let own = self.certificate.as_ref().filter(|_| admin_port::has_tls(spec));
        let cure = match text.as_ref().map(|text| tls::certificates(&text.content)) {
            Some(None) => Some("it is not a PEM certificate; correct the Secret"),
            Some(Some(trusted))
                if own.is_some_and(|own| own.content.is_unknown_to(trusted.clone())) =>
            {
                Some(
                    "the operator and the replicas log in with the certificate of spec.tlsSecretRef; add its CA",
                )
            }
            _ => None,
        };
        self.may_reload = cure.is_none();
        self.problems.extend(cure.map(|cure| {
            broken("InvalidCertificate", "spec.authentication.clientCaCertSecret", cure.into())
        }));
        self.authority = text.map(|text| text.map(|text| acl::sha256(&text)));
        Ok(())
    }

    fn user(
        &self,
        key: &Key,
        resource: Arc<DragonflyUser>,
        secret: Option<references::Contents>,
        last: Option<UserLogin>,
    ) -> User {
        let (name, reference) = (resource.username(), resource.password());
        let password = references::password(
            secret.as_ref(),
            &reference.name,
            &reference.key,
            if resource.spec.generate_password {
                "spec.generatePassword"
            } else {
                "spec.passwordFromSecret"
            },
        );
        let holder = |name: &str| {
            let rival = self.users.iter().find(|user| user.name() == name);
            let in_file = self
                .acl_file
                .iter()
                .flat_map(|file| &file.content)
                .any(|accounts| accounts.contains_key(name));
            rival
                .map(|rival| format!("DragonflyUser {}", rival.resource.name_any()))
                .or(in_file.then(|| "the ACL file".into()))
        };
        let conflict = holder(name).map(|holder| Problem {
            reason: "UsernameTaken",
            field: "spec.username".into(),
            cure: format!(
                "{holder} has this name on {}; choose another, or select other instances",
                key.name
            ),
        });
        let surplus = (self.users.len() >= limits::USERS).then(|| Problem {
            reason: "TooManyUsers",
            field: "spec.instanceSelector".into(),
            cure: format!("{} has {} users, the most that are supported; delete one, or select other instances", key.name, limits::USERS),
        });
        let rules = resource
            .spec
            .rules
            .iter()
            .filter(|rule| !rule.eq_ignore_ascii_case("on"))
            .cloned()
            .collect();
        let login = match resource.problem().or(conflict).or(surplus) {
            Some(problem) => Err(problem),
            None => password.map(|password| UserLogin {
                resource: resource.name_any(),
                name: name.into(),
                password,
                rules,
            }),
        };
        User {
            problem: login.as_ref().err().cloned(),
            login: login.ok().or(last.filter(|last| holder(&last.name).is_none())),
            resource,
        }
    }
}

impl User {
    /// The name that it holds on the pods. With no good state known, whatever they have stays.
    pub fn name(&self) -> &str {
        self.login.as_ref().map_or(self.resource.username(), |login| &login.name)
    }
}

impl<T> Mounted<T> {
    fn map<U>(self, read: impl FnOnce(T) -> U) -> Mounted<U> {
        Mounted { secret: self.secret, version: self.version, content: read(self.content) }
    }
}
