//! Which of the chart's RBAC permissions a service account lacks.

use std::collections::BTreeSet;

use anyhow::Result;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use serde_json::json;

use super::Level::{Blocks, Lacks};
use super::{Finding, Level};
use crate::kubectl::Kubectl;

const OWN: &str = "dragonflydb.io";
const LEASES: &str = "leases";

/// The group, the resource, the verbs, and what follows without them.
type Right = (&'static str, &'static str, &'static str, Level, &'static str);

#[rustfmt::skip]
const RIGHTS: &[Right] = &[
    (OWN, "dragonflies", "get list watch patch", Blocks, "nothing fails over"),
    (OWN, "dragonflies/status", "update", Blocks, "nothing fails over"),
    ("", "pods", "get list watch patch delete", Blocks, "nothing fails over"),
    ("", "services", "get list watch create update patch delete", Blocks, "nothing fails over"),
    ("apps", "statefulsets", "get list watch create update patch delete", Blocks, "nothing fails over"),
    ("coordination.k8s.io", LEASES, "get create update", Blocks, "it never leads"),
    ("policy", "poddisruptionbudgets", "get list watch create update patch delete", Blocks, "no spec with replicas is applied"),
    ("networking.k8s.io", "networkpolicies", "get list watch create update delete", Blocks, "no spec with a NetworkPolicy is applied"),
    ("", "configmaps", "get list watch create update delete", Lacks, "custom probes are refused"),
    ("", "pods", "create", Lacks, "a rollout is not tried in a dry run first"),
    ("", "pods/status", "patch", Lacks, "the readiness gate never opens"),
    ("", "pods/resize", "patch", Lacks, "more memory or CPU is a rollout"),
    ("", "secrets", "get list watch create update delete", Lacks, "a changed Secret reaches a pod only when it restarts, and no password is generated"),
    ("", "persistentvolumeclaims", "list watch create patch delete", Lacks, "volumes are not enlarged, and keep no note of which was the master's"),
    ("", "namespaces", "get", Lacks, "pods are not fitted to Pod Security or OpenShift"),
    ("", "nodes", "get list", Lacks, "a rollout replaces one pod at a time"),
    ("", "persistentvolumes", "get", Lacks, "lostVolumeTimeout is refused"),
    ("discovery.k8s.io", "endpointslices", "list watch delete", Lacks, "those that a restore brings back are left to Kubernetes"),
    (OWN, "dragonflyusers", "list watch patch", Lacks, "no user is applied"),
    (OWN, "dragonflybackups", "get list watch create patch delete", Lacks, "nothing is backed up"),
    (OWN, "dragonflyrestores", "get list watch create patch delete", Lacks, "nothing is restored"),
    ("batch", "jobs", "get create delete", Lacks, "no backup or restore runs"),
    (OWN, "dragonflyclusters", "get list watch patch", Lacks, "there are no shards"),
    (OWN, "dragonflies", "create update delete", Lacks, "there are no shards"),
    (OWN, "dragonflyclusters/status", "update", Lacks, "no slot map is recorded"),
    (OWN, "dragonflyusers/status", "update", Lacks, "users have no status"),
    (OWN, "dragonflybackups/status", "update", Lacks, "nothing is backed up"),
    (OWN, "dragonflyrestores/status", "update", Lacks, "nothing is restored"),
];

/// The API server stores no review.
pub async fn lacking(
    kubectl: &Kubectl,
    home: &str,
    account: &str,
    namespaces: &BTreeSet<String>,
) -> Result<Vec<Finding>> {
    let user = format!("system:serviceaccount:{home}:{account}");
    let groups = [
        "system:authenticated",
        "system:serviceaccounts",
        &format!("system:serviceaccounts:{home}"),
    ];
    let mut all = Vec::new();
    for (group, path, verbs, level, effect) in RIGHTS {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let (places, name) = match resource {
            LEASES => (vec![home], dragonfly_operator::k8s::lease::NAME),
            "nodes" | "persistentvolumes" => (vec![""], ""),
            _ if namespaces.is_empty() => (vec![""], ""),
            _ => (namespaces.iter().map(String::as_str).collect(), ""),
        };
        let questions =
            places.iter().flat_map(|place| verbs.split(' ').map(move |verb| (place, verb)));
        let review = |(namespace, verb)| {
            let attributes = json!({"namespace": namespace, "verb": verb, "group": group, "resource": resource, "subresource": subresource, "name": name});
            json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {"user": user, "groups": groups, "resourceAttributes": attributes}}).to_string()
        };
        let input: String = questions.map(review).collect();
        let answers = kubectl
            .run(&["create", "--filename=-", "--output=json", "--validate=false"], input.as_bytes())
            .await?;
        let mut denied = BTreeSet::new();
        for answer in
            serde_json::Deserializer::from_str(&answers).into_iter::<SubjectAccessReview>()
        {
            let SubjectAccessReview { spec, status, .. } = answer?;
            let asked = spec.resource_attributes.filter(|_| !status.is_some_and(|it| it.allowed));
            denied.extend(asked.and_then(|it| it.verb));
        }
        if !denied.is_empty() {
            all.push((
                *level,
                format!("It may not {} {path}, so {effect}.", Vec::from_iter(denied).join(", ")),
            ));
        }
    }
    Ok(all)
}
