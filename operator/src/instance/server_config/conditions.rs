//! What the pods' reports mean for the instance's status and for its users'.

use std::collections::BTreeMap;
use std::sync::Arc;

use dragonfly_api::UserOnPod;
use kube::ResourceExt;

use super::pod_sync::{Pending, SyncReport};
use super::wanted::Wanted;
use crate::build::platform::Cluster;
use crate::instance::state::reports::{ByUser, UserReport};
use crate::instance::state::{KubeState, pods};
use crate::k8s::condition::{Finding, list, no, yes};

const NEWLINE: &str =
    "ends in a newline, which clients must send too; make the Secret again with printf or echo -n";

pub struct PodReports {
    pub wanted: Arc<Wanted>,
    /// By pod name.
    pub reports: BTreeMap<String, Option<SyncReport>>,
}

impl PodReports {
    /// Whether every pod has answered for this generation, so that the status need not flicker.
    pub fn are_complete(&self, generation: Option<i64>) -> bool {
        self.wanted.generation == generation
            && self.reports.values().all(|report| {
                report.as_ref().is_some_and(|report| report.serial == self.wanted.serial)
            })
    }

    fn pending<'a>(&'a self, pod: &str) -> impl Iterator<Item = &'a Pending> + use<'a> {
        self.reports.get(pod).into_iter().flatten().flat_map(|report| &report.pending)
    }

    pub fn behind(&self, pod: &str) -> Vec<String> {
        self.pending(pod)
            .map(|item| if item.what.is_empty() { "everything".into() } else { item.what.clone() })
            .collect()
    }

    /// A user's own faults are in its own status.
    pub fn configured(&self) -> Finding {
        if let Some(first) = self.wanted.problems.first() {
            return no(first.reason, list(&self.wanted.problems, ". "));
        }
        let pending =
            || self.reports.keys().flat_map(|pod| self.pending(pod).map(move |item| (pod, item)));
        let fault = pending().find_map(|(_, item)| {
            Some((item.fault.filter(|_| !item.what.starts_with("user "))?, item))
        });
        if let Some((reason, item)) = fault {
            return no(reason, format!("{}: {}", item.what, item.why));
        }
        let describe = |(pod, item): (&String, &Pending)| match item.what.as_str() {
            "" => item.why.clone(),
            what => format!("{pod} lacks the {what}: {}", item.why),
        };
        match list(pending().filter(|(_, item)| item.fault.is_none()).map(describe), "; ") {
            behind if behind.is_empty() => yes(
                "AllPodsConfigured",
                "Every pod that runs has its users, password, certificates and settings.",
            ),
            behind => no("PodsBehind", format!("{behind}.")),
        }
    }

    /// None for an instance that has no password.
    pub fn secured(&self, state: &KubeState, cluster: &Cluster) -> Option<Finding> {
        let (spec, password) = (state.resource.spec.as_ref().ok()?, self.wanted.password.as_ref()?);
        let running = || state.pods.iter().map(|(_, pod)| pod).filter(|pod| pods::is_running(pod));
        let unguarded = running().find_map(|pod| {
            let report = self.reports.get(&pod.name_any())?.as_ref()?;
            // The operator does not put it on a server that it cannot reach, or while it is paused.
            let is_untold =
                self.wanted.paused || report.pending.iter().any(|it| it.what.is_empty());
            let starts_open = pods::flags(pod).value("requirepass").is_none_or(str::is_empty);
            let why = (is_untold && starts_open)
                .then_some("it was started without one, and the operator has not set it");
            Some(format!(
                "{} takes clients with no password: {}.",
                pod.name_any(),
                report.asks_no_password.or(why)?
            ))
        });
        if let Some(why) = unguarded {
            return Some(no("NoPasswordAsked", why));
        }
        if running()
            .any(|pod| pods::flags(pod).value("memcached_port").is_some_and(|port| port != "0"))
        {
            let why = "spec.memcachedPort: that protocol has no login, so it serves the keys with no password; remove the field.";
            return Some(no("MemcachedOpen", why));
        }
        let is_protected = spec.protects_admin_port()
            && running().all(|pod| pods::protection(pod).password_key.is_some());
        let admits_scrapers = !cluster.scrapers.is_empty()
            || spec.network_policy.iter().any(|policy| !policy.scrapers.is_empty());
        let cure = match spec.protects_admin_port() {
            true => "let the rollout for protectAdminPort finish",
            false => "set spec.authentication.protectAdminPort",
        };
        Some(match is_protected {
            _ if password.current.ends_with('\n') => no(
                "PasswordEndsInNewline",
                format!("spec.authentication.passwordFromSecret: the password {NEWLINE}."),
            ),
            true => yes("AdminPortProtected", "Both ports of each pod need the password."),
            false if !spec.network_policy_enabled => no(
                "AdminPortOpen",
                format!(
                    "Port 9999 gives the whole cluster full access with no password; {cure}, or spec.networkPolicyEnabled."
                ),
            ),
            false if admits_scrapers => no(
                "AdminPortOpen",
                format!(
                    "Port 9999 gives the metric scrapers full access with no password; {cure}."
                ),
            ),
            false => yes(
                "AdminPortFirewalled",
                format!(
                    "Port 9999 needs no password, but the NetworkPolicy keeps others from it, if the cluster enforces that. To close it, {cure}."
                ),
            ),
        })
    }

    /// By the UID of each `DragonflyUser` that selects the instance.
    pub fn by_user(&self) -> ByUser {
        let report = |user: &super::wanted::User| {
            let what = format!("user {}", user.name());
            let item =
                |pod| self.pending(pod).find(|item| item.what.is_empty() || item.what == what);
            let paused = self
                .wanted
                .paused
                .then(|| ("Paused", "spec.paused is set on the instance".to_owned()));
            let refused = || {
                self.reports
                    .keys()
                    .find_map(|pod| Some((item(pod)?.fault?, item(pod)?.why.clone())))
            };
            let problem =
                user.problem.as_ref().map(|problem| (problem.reason, problem.to_string()));
            let fault = problem.or(paused).or_else(refused);
            let pods = self.reports.keys().map(|pod| {
                let message = item(pod)
                    .map(|item| item.why.clone())
                    .or(fault.as_ref().map(|(_, why)| why.clone()));
                UserOnPod { name: pod.clone(), applied: message.is_none(), message }
            });
            let has_newline =
                user.login.as_ref().is_some_and(|login| login.password.ends_with('\n'));
            let report = UserReport {
                generation: user.resource.metadata.generation,
                pods: pods.collect(),
                fault,
                serial: self.wanted.serial,
                warning: has_newline
                    .then(|| format!("spec.passwordFromSecret: the password {NEWLINE}.")),
            };
            (user.resource.uid().unwrap_or_default(), report)
        };
        self.wanted.users.iter().map(report).collect()
    }
}
