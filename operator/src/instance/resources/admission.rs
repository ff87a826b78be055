//! Asks the API server whether it would admit a new pod, before a running one is given up for it.

use std::collections::BTreeMap;

use dragonfly_api::{DragonflySpec, Problem, quantity};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Container, PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use kube::api::PostParams;
use serde::Deserialize;
use serde_json::Value;

use super::apply::rejected;
use super::{Failure, Resources};
use crate::build::merge::metadata_of;
use crate::build::{Desired, stranded};
use crate::instance::state::{KubeState, pods, revision};
use crate::k8s::request::APPLY;

/// Refusals of the question, and not of the pod.
const UNANSWERED: [&str; 2] = ["cannot create resource", "does not support dry run"];
const INVALID: &str = "\" is invalid: ";

impl Resources<'_> {
    pub async fn check_admitted(
        &self,
        state: &KubeState,
        spec: &DragonflySpec,
        desired: &Desired,
        live: Option<&Value>,
    ) -> Result<(), Failure> {
        let Ok(mut set) = StatefulSet::deserialize(&desired.body) else { return Ok(()) };
        // A policy may want pods to have an owner.
        set.metadata.uid = live.and_then(|live| metadata_of(live).uid);
        set.metadata.namespace = Some(self.key.namespace.clone());
        let next = revision::of(&stranded::pod_with_pvcs(&set, 0).0);
        let stays = |ordinal: u32| i64::from(ordinal) < i64::from(spec.replicas);
        let present = || state.pods.iter().filter(|(_, pod)| !pods::is_terminating(pod));
        let due = present().rfind(|(ordinal, pod)| {
            let differs = state.is_outdated(pod) || next.outdates(&revision::of(pod));
            stays(*ordinal) && differs
        });
        // While a pod is being replaced no other is, and a quota would count the one that leaves.
        let is_midway = state.is_template_current() && present().count() < state.pods.len();
        let is_paused = spec.rollout.as_ref().is_some_and(|rollout| rollout.paused);
        let Some((ordinal, old)) = due.filter(|_| !is_midway && !is_paused) else { return Ok(()) };

        let (mut pod, pvcs) = stranded::pod_with_pvcs(&set, *ordinal);
        self.check_valid(&pvcs).await?;
        // That would need a right to the StatefulSet's finalizers.
        pod.owner_references_mut().iter_mut().for_each(|owner| owner.block_owner_deletion = None);
        let (api, trial) =
            (self.context.api::<Pod>(self.key), PostParams { dry_run: true, ..Default::default() });
        // The name is found to be taken only after all other checks.
        let refusal = match APPLY.write(api.create(&trial, &pod)).await {
            Err(error) if error.is_worth_reporting() => error.to_string(),
            Err(error) if !error.is_stale_view() => return Err(Failure::Passing(error)),
            _ => return Ok(()),
        };
        if UNANSWERED.iter().any(|words| refusal.contains(words)) {
            return Ok(());
        }
        if refusal.contains(INVALID) {
            return Err(rejected("Pod", &pod.name_any(), &refusal));
        }
        if refusal.contains("exceeded quota") {
            // The cache lacks their other containers.
            let mut leaving = Vec::new();
            for (_, pod) in state
                .pods
                .iter()
                .filter(|(own, pod)| own == ordinal || !stays(*own) || pods::is_terminating(pod))
            {
                leaving.extend(APPLY.read(api.get_opt(&pod.name_any())).await?);
            }
            if fits_once_gone(&refusal, &leaving) == Some(true) {
                return Ok(());
            }
        }
        let cure = format!(
            "the change is held, since the cluster would refuse the pod that replaces {}; correct the quota, policy or field that this names: {refusal}",
            old.name_any()
        );
        Err(Failure::Problem(Problem { reason: "PodRefused", field: "spec".into(), cure }))
    }

    /// An older API server takes a StatefulSet with PVC templates that no PVC can be made from.
    /// Other refusals say nothing: a quota would count a PVC that exists a second time.
    async fn check_valid(&self, pvcs: &[PersistentVolumeClaim]) -> Result<(), Failure> {
        let api = self.context.api::<PersistentVolumeClaim>(self.key);
        let trial = PostParams { dry_run: true, ..Default::default() };
        for pvc in pvcs {
            let Err(error) = APPLY.write(api.create(&trial, pvc)).await else { continue };
            if error.to_string().contains(INVALID) {
                return Err(rejected("PersistentVolumeClaim", &pvc.name_any(), &error));
            }
            if !error.is_worth_reporting() && !error.is_stale_view() {
                return Err(Failure::Passing(error));
            }
        }
        Ok(())
    }
}

/// A quota's refusal ends in `requested: A=1,B=2, used: A=1,B=2, limited: A=1,B=2`.
fn fits_once_gone(refusal: &str, leaving: &[Pod]) -> Option<bool> {
    let amounts = |title: &str| -> Option<BTreeMap<&str, f64>> {
        let pairs = refusal.split_once(title)?.1.split(", ").next()?.split(',');
        pairs
            .map(|pair| {
                pair.split_once('=').and_then(|(name, it)| Some((name, quantity::value(it)?)))
            })
            .collect()
    };
    let (used, limited) = (amounts("used: ")?, amounts("limited: ")?);
    amounts("requested: ")?.into_iter().try_fold(true, |fits, (name, requested)| {
        let freed: f64 = leaving.iter().map(|pod| usage(pod, name)).sum();
        // Thousandths of a CPU are not exact in binary.
        Some(fits && used.get(name)? - freed + requested <= limited.get(name)? + 1e-6)
    })
}

/// What a quota counts for the pod.
fn usage(pod: &Pod, resource: &str) -> f64 {
    let Some(spec) = pod.spec.as_ref().filter(|_| !resource.ends_with("pods")) else { return 1.0 };
    let amount = |all: &Option<BTreeMap<String, Quantity>>, name: &str| {
        all.as_ref().and_then(|all| quantity::value(&all.get(name)?.0)).unwrap_or(0.0)
    };
    let name = resource.trim_start_matches("limits.").trim_start_matches("requests.");
    let of = |container: &Container| {
        let own = container.resources.clone().unwrap_or_default();
        amount(if resource.starts_with("limits.") { &own.limits } else { &own.requests }, name)
    };
    let (sidecars, first): (Vec<_>, Vec<_>) =
        spec.init_containers.iter().flatten().partition(|it| it.restart_policy.is_some());
    let running: f64 = spec.containers.iter().chain(sidecars).map(of).sum();
    first.into_iter().map(of).fold(running, f64::max) + amount(&spec.overhead, name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_quota_gets_back_what_the_old_pod_has() {
        let container = |memory, cpu| json!({"resources": {"limits": {"memory": memory}, "requests": {"cpu": cpu}}});
        let spec = json!({"containers": [container("512Mi", "100m"), container("88Mi", "200m")]});
        let old = [serde_json::from_value(json!({"spec": spec})).unwrap()];
        let fits = |memory: &str| {
            let refusal = format!(
                "exceeded quota: q, requested: cpu=300m,limits.memory={memory},pods=1, used: cpu=300m,limits.memory=600Mi,pods=1, limited: cpu=300m,limits.memory=1Gi,pods=1"
            );
            fits_once_gone(&refusal, &old)
        };
        assert_eq!([fits("1Gi"), fits("1025Mi")], [Some(true), Some(false)]);
    }
}
