//! Brings one pod's users up to date: the ACL file's, the default one, and the `DragonflyUser`s.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;

use super::pod_sync::{PodSync, SyncReport};
use super::wanted::{Password, UserLogin, Wanted};
use crate::instance::error::Error;
use dragonfly_server::acl::{self, Account, Accounts};
use dragonfly_server::{self as server, Session};

const DEFAULT: &str = "default";
/// Kubelet needs a moment after the pod's annotation has changed. The wait doubles with each load.
const DELIVERY: Duration = Duration::from_secs(2);
/// Each load closes every named user's connections, so a file that never matches is given up.
const MOST_LOADS: u32 = 7;

#[derive(Default)]
pub struct KnownAccounts {
    /// How the server lists each set of rules, or why it refuses them.
    trials: BTreeMap<Vec<String>, Result<Vec<String>, String>>,
    /// What was last pushed. The listing does not show all of it.
    logins: BTreeMap<String, UserLogin>,
    /// The ACL file's version, how often it was loaded, and when it may be again.
    loads: Option<(String, u32, Instant)>,
}

#[derive(PartialEq)]
enum File {
    /// Or there is none.
    Loaded,
    Behind,
    Broken,
}

/// Kubelet may still have a file with no default user, so the password is always set after the
/// load, and taken off again if the file turns out to have the `default` that is expected.
async fn load(
    session: &Session,
    password: Option<&str>,
    default: Option<&Account>,
) -> Result<Accounts, server::Error> {
    // A refusal is of a file that kubelet has yet to replace.
    session.load_acl_file(password).await.or_else(server::Error::unless_refusal)?;
    let live = session.accounts().await?;
    let Some((password, default)) = password.zip(default) else { return Ok(live) };
    let mut guarded = Account { takes_any_password: false, ..default.clone() };
    if !guarded.hashes.insert(acl::hash(password)) || live.get(DEFAULT) != Some(&guarded) {
        return Ok(live);
    }
    let undo = if default.takes_any_password { "nopass".into() } else { format!("<{password}") };
    session.set_user(DEFAULT, [undo.as_str()]).await?;
    session.accounts().await
}

pub fn are_wanted(wanted: &Wanted) -> bool {
    wanted.needs_password || wanted.acl_file.is_some() || !wanted.users.is_empty()
}

impl KnownAccounts {
    async fn listed(
        &mut self,
        session: &Session,
        rules: &[String],
    ) -> Result<Result<Vec<String>, String>, server::Error> {
        if let Some(known) = self.trials.get(rules) {
            return Ok(known.clone());
        }
        let listed = session.try_rules(rules).await?;
        self.trials.insert(rules.into(), listed.clone());
        Ok(listed)
    }
}

impl PodSync {
    pub async fn push_accounts(
        &mut self,
        session: &Session,
        wanted: &Wanted,
        report: &mut SyncReport,
    ) -> Result<(), Error> {
        if !are_wanted(wanted) && self.changes.users.is_empty() {
            return Ok(());
        }
        let mut live = session.accounts().await.map_err(|error| self.failed(error))?;
        // One that was given in the arguments needs guarding from the ACL file too.
        let own = session
            .setting("requirepass")
            .await
            .map_err(|error| self.failed(error))?
            .filter(|own| !own.is_empty());
        // A pod that was made while the Secret was unusable starts with its UID in its place.
        let is_placeholder = own.as_ref() == Some(&self.pod.uid);
        if is_placeholder && wanted.password.is_none() {
            report.stays_shut =
                Some("its password is not known; see the Configured condition".into());
        }
        let password = wanted.password.clone().or(own.clone().map(|current| Password {
            current,
            overlap: 0,
            former: None,
        }));
        let file = self.push_file(session, wanted, password.as_ref(), &mut live, report).await?;
        let mut default = live.get(DEFAULT).cloned().unwrap_or_default();
        let is_in_file = self.changes.file_users.contains(DEFAULT)
            && (file == File::Loaded || !default.needs_no_password());
        let may_need_one = wanted.needs_password
            || file == File::Broken
            || self.changes.file_users.contains(DEFAULT);
        if is_in_file && default.needs_no_password() {
            report.asks_no_password = Some(
                "spec.aclFromSecret gives the user default nopass; remove that line, or give it a password",
            );
        }
        if is_placeholder && !is_in_file {
            // So that no overlap keeps it as the former password.
            default.takes_any_password = wanted.password.is_some();
        }
        match password.filter(|_| !is_in_file) {
            Some(password) if wanted.password.is_some() || default.needs_no_password() => {
                self.push_password(session, &password, own.as_deref(), &default, report).await?
            }
            None if default.needs_no_password() && !is_in_file && may_need_one => {
                report.stays_shut = Some(
                    "it would take clients without a password; see the Configured condition".into(),
                )
            }
            _ => {}
        }
        if wanted.users_are_unknown {
            return Ok(());
        }
        self.push_users(session, wanted, &live, report).await
    }

    async fn push_file(
        &mut self,
        session: &Session,
        wanted: &Wanted,
        password: Option<&Password>,
        live: &mut Accounts,
        report: &mut SyncReport,
    ) -> Result<File, Error> {
        let Some(file) = self.mounted(&wanted.acl_file) else { return Ok(File::Loaded) };
        let Ok(accounts) = &file.content else { return Ok(File::Broken) };
        let mut expected = accounts.clone();
        for (name, account) in &mut expected {
            match self
                .known
                .accounts
                .listed(session, &account.rules)
                .await
                .map_err(|error| self.failed(error))?
            {
                Ok(listed) => account.rules = listed,
                // The server's own words could quote a mistyped password.
                Err(_) => {
                    report.lacks(
                        "spec.aclFromSecret",
                        Some("InvalidAclFile"),
                        format!("the server refuses a rule of the user {name:?}; correct it"),
                    );
                    return Ok(File::Broken);
                }
            }
        }
        self.annotate(|changes| changes.file_users.extend(accounts.keys().cloned())).await?;
        let dropped: Vec<_> = self
            .changes
            .file_users
            .iter()
            .filter(|name| !accounts.contains_key(*name))
            .cloned()
            .collect();
        // The default user stays when it is dropped, so only a load shows that it was.
        let is_loaded = |live: &Accounts, loads| {
            expected.iter().all(|(name, account)| live.get(name) == Some(account))
                && dropped
                    .iter()
                    .all(|name| if name == DEFAULT { loads > 0 } else { !live.contains_key(name) })
        };
        let known =
            self.known.accounts.loads.take().filter(|(version, ..)| *version == file.version);
        let (_, mut loads, mut next) =
            known.unwrap_or((String::new(), 0, Instant::now() + DELIVERY));
        if !is_loaded(live, loads) && loads < MOST_LOADS && Instant::now() >= next {
            let load = load(
                session,
                password.map(|password| password.current.as_str()),
                expected.get(DEFAULT),
            );
            *live = load.await.map_err(|error| self.failed(error.without_words("the password")))?;
            (loads, next) = (loads + 1, Instant::now() + DELIVERY * (2 << loads));
        }
        if is_loaded(live, loads) {
            self.annotate(|changes| changes.file_users = accounts.keys().cloned().collect())
                .await?;
            Ok(File::Loaded)
        } else {
            self.known.accounts.loads = Some((file.version.clone(), loads, next));
            let why = if loads < MOST_LOADS {
                "kubelet has not delivered it yet"
            } else {
                "its users differ from the Secret's after every reload; ask for a restart"
            };
            report.lacks("ACL file", None, why);
            Ok(File::Behind)
        }
    }

    async fn push_password(
        &mut self,
        session: &Session,
        password: &Password,
        own: Option<&str>,
        default: &Account,
        report: &mut SyncReport,
    ) -> Result<(), Error> {
        let (now, hash) = (Timestamp::now().as_second(), acl::hash(&password.current));
        let is_changed = !default.needs_no_password() && !default.hashes.contains(&hash);
        let ends = match &password.former {
            Some((_, ends)) => *ends,
            None if is_changed => now.saturating_add(password.overlap),
            None => self.changes.overlap_ends,
        };
        // Shortening the overlap ends one that is under way.
        let ends = Some(ends.min(now.saturating_add(password.overlap))).filter(|ends| *ends > now);
        self.annotate(|changes| changes.overlap_ends = ends.unwrap_or(0)).await?;
        report.due = ends;

        let former = password.former.as_ref().filter(|_| ends.is_some()).map(|(former, _)| former);
        let passwords: Vec<_> = [&password.current].into_iter().chain(former).collect();
        let hashes: BTreeSet<_> = passwords.iter().map(|password| acl::hash(password)).collect();
        // After a restart of the operator, only the pod still knows the former one.
        let keeps_unknown = ends.is_some() && former.is_none() && !default.needs_no_password();
        let push = async {
            // A protected admin port keeps its password until the pod is replaced.
            if own != Some(&password.current) && self.endpoint.protection.password_key.is_none() {
                session.set("requirepass", &password.current).await?;
            }
            if default.hashes == hashes || (keeps_unknown && default.hashes.is_superset(&hashes)) {
                return Ok(());
            }
            let rules: Vec<_> = passwords.iter().map(|password| format!(">{password}")).collect();
            session
                .set_user(
                    DEFAULT,
                    (!keeps_unknown)
                        .then_some("resetpass")
                        .into_iter()
                        .chain(rules.iter().map(String::as_str)),
                )
                .await
        };
        push.await.map_err(|error| self.failed(error.without_words("the password")))
    }

    async fn push_users(
        &mut self,
        session: &Session,
        wanted: &Wanted,
        live: &Accounts,
        report: &mut SyncReport,
    ) -> Result<(), Error> {
        // With no good state known, whatever the pod has of that resource stays.
        let is_wanted = |name: &String, resource: &String| {
            wanted.users.iter().any(|user| {
                user.resource.name_any() == *resource
                    && user.login.as_ref().is_none_or(|login| login.name == *name)
            })
        };
        let mut live = live.clone();
        for (name, resource) in &self.changes.users {
            if !is_wanted(name, resource) && !self.changes.file_users.contains(name) {
                session.delete_user(name).await.map_err(|error| self.failed(error))?;
                live.remove(name);
            }
        }
        self.last_good().logins.retain(|resource, login| is_wanted(&login.name, resource));
        let logins: Vec<_> = wanted.users.iter().filter_map(|user| user.login.as_ref()).collect();
        self.annotate(|changes| {
            changes.users.retain(|name, resource| is_wanted(name, resource));
            changes
                .users
                .extend(logins.iter().map(|login| (login.name.clone(), login.resource.clone())));
        })
        .await?;
        for login in logins {
            let what = format!("user {}", login.name);
            if self.changes.file_users.contains(&login.name) {
                report.lacks(what, None, "the ACL file that it has loaded still has this name");
                continue;
            }
            let account = live.get(&login.name);
            match self
                .known
                .accounts
                .push(session, login, account)
                .await
                .map_err(|error| self.failed(error))?
            {
                Ok(()) => {
                    drop(self.last_good().logins.insert(login.resource.clone(), login.clone()))
                }
                Err(refusal) => {
                    report.lacks(
                        what,
                        Some("RuleRefused"),
                        format!("spec.rules: correct what the server refuses: {refusal}"),
                    );
                    let good = self.last_good().logins.get(&login.resource).cloned();
                    if let Some(good) = &good {
                        self.known
                            .accounts
                            .push(session, good, account)
                            .await
                            .map_err(|error| self.failed(error))?
                            .ok();
                    }
                }
            }
        }
        Ok(())
    }
}

impl KnownAccounts {
    async fn push(
        &mut self,
        session: &Session,
        login: &UserLogin,
        live: Option<&Account>,
    ) -> Result<Result<(), String>, server::Error> {
        let UserLogin { name, password, rules, .. } = login;
        let expected = match self.listed(session, rules).await? {
            Ok(rules) => Account {
                is_on: true,
                takes_any_password: false,
                hashes: [acl::hash(password)].into(),
                rules,
            },
            Err(refusal) => return Ok(Err(refusal)),
        };
        if live == Some(&expected) && self.logins.get(name) == Some(login) {
            return Ok(Ok(()));
        }
        let password = format!(">{password}");
        let reset = ["on", "resetpass", &password, "resetkeys", "-@all"];
        let hide = |error: server::Error| error.without_words("the user");
        // This takes effect on open connections. Channels cannot be reset without closing them.
        if live.is_some() {
            let is_for_channels = |rule: &&str| {
                rule.starts_with('&')
                    || rule.to_lowercase().ends_with("channels") && !rule.starts_with(['~', '%'])
            };
            let others = rules.iter().map(String::as_str).filter(|rule| !is_for_channels(rule));
            session.set_user(name, reset.into_iter().chain(others)).await.map_err(hide)?;
        }
        if live.is_none() || session.accounts().await?.get(name) != Some(&expected) {
            session.delete_user(name).await?;
            session
                .set_user(name, reset.into_iter().chain(rules.iter().map(String::as_str)))
                .await
                .map_err(hide)?;
        }
        self.logins.insert(name.clone(), login.clone());
        Ok(Ok(()))
    }
}
