//! What the pods' reports mean for the instance's status and for its users'.

use std::collections::BTreeMap;
use std::sync::Arc;

use dragonfly_api::{DragonflySpec, UserOnPod};
use kube::ResourceExt;

use super::push::{Lag, Report};
use super::wanted::Wanted;
use crate::controller::conditions::{Finding, list, no, yes};
use crate::controller::users::Arrival;

const NEWLINE: &str =
    "ends in a newline, which clients must send too; make the Secret again with printf or echo -n";

pub(in crate::controller) struct Findings {
    pub(super) wanted: Arc<Wanted>,
    /// By pod name.
    pub(super) reports: BTreeMap<String, Option<Report>>,
}

impl Findings {
    /// Whether every pod has answered for this generation, so that the status need not flicker.
    pub(in crate::controller) fn are_complete(&self, generation: Option<i64>) -> bool {
        self.wanted.generation == generation
            && self.reports.values().all(|report| {
                report.as_ref().is_some_and(|report| report.serial == self.wanted.serial)
            })
    }

    fn lags<'a>(&'a self, pod: &str) -> impl Iterator<Item = &'a Lag> + use<'a> {
        self.reports.get(pod).into_iter().flatten().flat_map(|report| &report.lags)
    }

    pub(in crate::controller) fn behind(&self, pod: &str) -> Vec<String> {
        self.lags(pod)
            .map(|lag| if lag.what.is_empty() { "everything".into() } else { lag.what.clone() })
            .collect()
    }

    /// A user's own faults are in its own status.
    pub(in crate::controller) fn configured(&self) -> Finding {
        if let Some(first) = self.wanted.problems.first() {
            return no(first.reason, list(&self.wanted.problems, ". "));
        }
        let lags = || self.reports.keys().flat_map(|pod| self.lags(pod).map(move |lag| (pod, lag)));
        let fault = lags().find_map(|(_, lag)| {
            Some((lag.fault.filter(|_| !lag.what.starts_with("user "))?, lag))
        });
        if let Some((reason, lag)) = fault {
            return no(reason, format!("{}: {}", lag.what, lag.why));
        }
        let describe = |(pod, lag): (&String, &Lag)| match lag.what.as_str() {
            "" => lag.why.clone(),
            what => format!("{pod} lacks the {what}: {}", lag.why),
        };
        match list(lags().filter(|(_, lag)| lag.fault.is_none()).map(describe), "; ") {
            behind if behind.is_empty() => yes(
                "AllPodsConfigured",
                "Every pod that runs has its users, password, certificates and settings.",
            ),
            behind => no("PodsBehind", format!("{behind}.")),
        }
    }

    /// None for an instance that has no password.
    pub(in crate::controller) fn secured(
        &self,
        spec: &DragonflySpec,
        admits_scrapers: bool,
    ) -> Option<Finding> {
        let password = self.wanted.password.as_ref()?;
        let cure = "set spec.authentication.protectAdminPort";
        Some(match spec.protects_admin_port() {
            _ if password.current.ends_with('\n') => no(
                "PasswordEndsInNewline",
                format!("spec.authentication.passwordFromSecret: the password {NEWLINE}."),
            ),
            true => yes("AdminPortProtected", "Both ports of each new pod need the password."),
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
                "Port 9999 needs no password, but the NetworkPolicy keeps others from it, if the cluster enforces that.",
            ),
        })
    }

    /// By the UID of each `DragonflyUser` that selects the instance.
    pub(in crate::controller) fn arrivals(&self) -> BTreeMap<String, Arrival> {
        let arrival = |user: &super::wanted::User| {
            let what = format!("user {}", user.name());
            let lag = |pod| self.lags(pod).find(|lag| lag.what.is_empty() || lag.what == what);
            let paused = self
                .wanted
                .paused
                .then(|| ("Paused", "spec.paused is set on the instance".to_owned()));
            let refused = || {
                self.reports.keys().find_map(|pod| Some((lag(pod)?.fault?, lag(pod)?.why.clone())))
            };
            let problem =
                user.problem.as_ref().map(|problem| (problem.reason, problem.to_string()));
            let fault = problem.or(paused).or_else(refused);
            let pods = self.reports.keys().map(|pod| {
                let message = lag(pod)
                    .map(|lag| lag.why.clone())
                    .or(fault.as_ref().map(|(_, why)| why.clone()));
                UserOnPod { name: pod.clone(), applied: message.is_none(), message }
            });
            let has_newline =
                user.login.as_ref().is_some_and(|login| login.password.ends_with('\n'));
            let arrival = Arrival {
                generation: user.resource.metadata.generation,
                pods: pods.collect(),
                fault,
                warning: has_newline
                    .then(|| format!("spec.passwordFromSecret: the password {NEWLINE}.")),
            };
            (user.resource.uid().unwrap_or_default(), arrival)
        };
        self.wanted.users.iter().map(arrival).collect()
    }
}
