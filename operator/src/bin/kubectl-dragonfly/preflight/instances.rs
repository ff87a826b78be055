//! What the move does to one instance.

use dragonfly_api::{DragonflySpec, keys, validate};
use dragonfly_operator::build::arguments::Variables;
use dragonfly_operator::build::{self, Blueprint, Kind, platform, stranded};
use dragonfly_operator::instance::state::{pods, revision};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::json;

use super::policies::{Direction, End, refusing};
use super::{Cluster, Finding, Level};
use crate::instance::Instance;
use crate::kubectl::Kubectl;

const REFUSED: &str = "Until then the instance fails over, but no edit is applied.";

pub async fn findings(kubectl: &Kubectl, cluster: &Cluster, instance: &Instance) -> Vec<Finding> {
    let correct =
        |problem: &dyn ToString| (Level::Blocks, format!("{}. {REFUSED}", problem.to_string()));
    let spec = match &instance.resource.spec {
        Ok(spec) => spec,
        Err(problem) => return vec![correct(problem)],
    };
    let namespace = cluster.namespace(&instance.namespace());
    let running = instance.pods.iter().find_map(|pod| pods::container(pod)?.image.as_deref());
    let blueprint = Blueprint {
        operator_namespace: &cluster.operator.namespace,
        namespace: platform::Namespace::new(&namespace.metadata),
        default_image: running.unwrap_or(build::DEFAULT_IMAGE),
        ..Blueprint::new(&instance.name, spec)
    };
    let mut all: Vec<_> = validate(&instance.name, spec).iter().map(|it| correct(it)).collect();
    if all.is_empty() {
        match build::stateful_set(blueprint, &Variables::new(), 0) {
            Ok(desired) => all.extend(admission(kubectl, instance, &desired.body).await),
            Err(problem) => all.push(correct(&problem)),
        }
    }
    all.extend(network(cluster, instance, blueprint));
    all.extend(of_pods(instance, spec));
    if !instance.is_managed() {
        all.extend(changes(instance, blueprint).into_iter().map(|text| (Level::Changes, text)));
    }
    all
}

/// Whether the cluster would admit the pod that a crash or a rollout brings.
async fn admission(
    kubectl: &Kubectl,
    instance: &Instance,
    set: &serde_json::Value,
) -> Option<Finding> {
    let mut pod = stranded::pod_with_pvcs(&StatefulSet::deserialize(set).ok()?, 0).0;
    // A policy may want pods to have an owner.
    pod.metadata.owner_references = instance.pods.first().map(|it| it.owner_references().to_vec());
    let namespace = format!("--namespace={}", instance.namespace());
    let trial = ["create", "--dry-run=server", "--filename=-", &namespace];
    let refusal = kubectl.run(&trial, json!(pod).to_string().as_bytes()).await.err()?.to_string();
    // The name is found to be taken only after all other checks, and the old pod frees its quota.
    match ["AlreadyExists", "exceeded quota", "cannot create resource"]
        .map(|it| refusal.contains(it))
    {
        [false, false, false] => {
            Some((Level::Blocks, format!("The cluster would refuse its next pod: {refusal}")))
        }
        [_, _, true] => Some((
            Level::Unknown,
            "You may not create pods, so its next pod was not tried in a dry run.".into(),
        )),
        _ => None,
    }
}

fn network(cluster: &Cluster, instance: &Instance, blueprint: Blueprint) -> Vec<Finding> {
    let end = |namespace: &str, labels| End {
        namespace: namespace.into(),
        namespace_labels: cluster.namespace(namespace).labels().clone(),
        labels,
    };
    let operator = end(&cluster.operator.namespace, cluster.operator.labels.clone());
    let server = end(&instance.namespace(), build::pod_labels(&instance.name, blueprint.spec));
    let mut policies = cluster.policies.clone();
    let is_own = |it: &NetworkPolicy| {
        it.namespace() == instance.resource.namespace()
            && it
                .owner_references()
                .iter()
                .any(|it| Some(&it.uid) == instance.resource.metadata.uid.as_ref())
    };
    policies.retain(|it| !is_own(it));
    let own = build::supporting(blueprint).into_iter().find(|it| it.kind == Kind::NetworkPolicy);
    policies.extend(own.and_then(|it| {
        let mut policy: NetworkPolicy = serde_json::from_value(it.body).ok()?;
        policy.metadata.namespace = instance.resource.namespace();
        Some(policy)
    }));
    let cure = format!(
        "Allow port 9999 from the operator's pods in {}, and give those the label control-plane=controller-manager.",
        operator.namespace
    );
    [(Direction::Ingress, &server, &operator), (Direction::Egress, &operator, &server)]
        .into_iter()
        .map(|(direction, own, other)| (direction, refusing(&policies, direction, own, other)))
        .filter(|(_, names)| !names.is_empty())
        .map(|(direction, names)| (Level::Blocks, format!(
            "{direction:?} in the NetworkPolicy {} keeps the operator from the pods, so nothing would fail over. {cure}", names.join(", ")
        )))
        .collect()
}

fn of_pods(instance: &Instance, spec: &DragonflySpec) -> Vec<Finding> {
    let adopted =
        instance.pods.iter().filter(|pod| !pod.annotations().contains_key(keys::SPEC_DIGEST));
    let restart = instance.resource.annotations().get(keys::RESTART);
    let finding = |pod| {
        let (name, now) = (ResourceExt::name_any(pod), revision::of(pod));
        let asks_for_pvc = spec.snapshot.iter().any(|it| it.persistent_volume_claim_spec.is_some());
        let why = match () {
            () if pods::flags(pod).value("admin_port").is_none() => {
                return Some((
                    Level::Blocks,
                    format!("{name} has no admin port. Let a later Go operator replace it first."),
                ));
            }
            () if !revision::has_image_of(spec, pod) => "its image's tag is not that of spec.image",
            () if asks_for_pvc && !now.pvcs.iter().any(|it| it == build::pod::SNAPSHOT_VOLUME) => {
                "it lacks the PVC that the spec asks for"
            }
            () if restart.is_some() => "the instance has the annotation dragonflydb.io/restart",
            () if spec.protects_admin_port() => "the spec protects the admin port",
            () => return None,
        };
        Some((Level::Restarts, format!("{name}, since {why}.")))
    };
    adopted.filter_map(finding).collect()
}

fn changes(instance: &Instance, blueprint: Blueprint) -> Vec<String> {
    let master = instance.labelled_master().map_or("the master".into(), ResourceExt::name_any);
    let mut all = vec!["The StatefulSet is made again, with its pods left running. Each gets the new probes and hooks when it is next replaced.".into()];
    all.extend(build::supporting(blueprint).into_iter().filter_map(|desired| match desired.kind {
        Kind::Service => {
            Some(format!("The Service {} also selects the name of {master}.", desired.name))
        }
        Kind::NetworkPolicy => Some(format!(
            "The NetworkPolicy admits the operator from {}.",
            blueprint.operator_namespace
        )),
        Kind::PodDisruptionBudget if blueprint.spec.pdb.is_none() => {
            Some("The PodDisruptionBudget blocks evictions while no replica is in sync.".into())
        }
        _ => None,
    }));
    if instance.pods.is_empty() && blueprint.spec.replicas > 0 {
        all.push(format!(
            "It has no pod, and gets {}: spec.replicas is 1 unless it is set.",
            blueprint.spec.replicas
        ));
    }
    all
}
