//! Checks that need nothing but the resource. Some repeat rules of the CRD, because objects that
//! were stored before those rules existed were never held to them.

use std::collections::BTreeMap;
use std::fmt;

use crate::{DragonflySpec, ServiceSpec, cron, failover, given, keys, limits};

/// A pod's `controller-revision-hash` label is the name, a dash and up to 10 characters.
const LONGEST_NAME: usize = 63 - 11;
const RESERVED_PORTS: [i32; 2] = [6379, 9999];

pub(crate) const ROLE_CURE: &str =
    "the label role routes the Service and is set by the operator; use another key";
pub(crate) const TWO_CLAIMS_CURE: &str =
    "set either persistentVolumeClaimSpec or existingPersistentVolumeClaimName, not both";
pub(crate) const NO_STORAGE_CURE: &str = "cron needs a place to save to; set \
    persistentVolumeClaimSpec, existingPersistentVolumeClaimName or dir";
pub(crate) const TWO_BUDGETS_CURE: &str = "set either minAvailable or maxUnavailable, not both";

/// Something in a spec that cannot work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The reason for the condition and the event.
    pub reason: &'static str,
    /// The path of the field at fault.
    pub field: String,
    /// What is wrong, and how to put it right. It never quotes a value that may be secret.
    pub cure: String,
}

impl Problem {
    /// A problem with the reason `InvalidSpec`.
    pub fn invalid(field: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { reason: "InvalidSpec", field: field.into(), cure: cure.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.field, self.cure)
    }
}

/// Everything that is wrong with the spec of the instance named `name`.
pub fn validate(name: &str, spec: &DragonflySpec) -> Vec<Problem> {
    let mut found = Findings::default();
    found.names(name, spec);
    found.labels(spec);
    found.snapshot(spec);
    found.service("spec.serviceSpec", &spec.service_spec);
    found.service("spec.readService", &spec.read_service);
    found.security(spec);
    for (field, length) in spec.failover.iter().flat_map(|failover| failover.timeouts()) {
        found.add(length.is_none(), &format!("spec.failover.{field}"), failover::DURATION_CURE);
    }
    found.add(
        spec.rollout.as_ref().is_some_and(|rollout| rollout.max_unavailable < 1),
        "spec.rollout.maxUnavailable",
        "must be 1 or more; to replace no pod, set spec.rollout.paused",
    );
    found.add(
        !(0..=limits::PODS).contains(&spec.replicas),
        "spec.replicas",
        &format!("must be from 0 to {}", limits::PODS),
    );
    found.add(
        !["", "Always", "IfNotPresent", "Never"].contains(&spec.image_pull_policy.as_str()),
        "spec.imagePullPolicy",
        "must be Always, IfNotPresent or Never",
    );
    found.add(
        spec.memcached()
            .is_some_and(|port| RESERVED_PORTS.contains(&port) || !(1..=65535).contains(&port)),
        "spec.memcachedPort",
        "must be a port other than 6379 and 9999, such as 11211",
    );
    found.add(
        spec.pdb
            .as_ref()
            .is_some_and(|pdb| pdb.min_available.is_some() && pdb.max_unavailable.is_some()),
        "spec.pdb",
        TWO_BUDGETS_CURE,
    );
    found.0
}

#[derive(Default)]
struct Findings(Vec<Problem>);

impl Findings {
    fn add(&mut self, wrong: bool, field: &str, cure: &str) {
        if wrong {
            self.0.push(Problem::invalid(field, cure));
        }
    }

    fn names(&mut self, name: &str, spec: &DragonflySpec) {
        if name.len() > LONGEST_NAME {
            let cure = format!(
                "has {} characters, but its pods' labels leave room for {LONGEST_NAME}; create \
                 the instance under a shorter name",
                name.len()
            );
            self.0.push(Problem { reason: "NameTooLong", field: "metadata.name".into(), cure });
        } else if name.contains('.') {
            self.add(
                true,
                "metadata.name",
                "a pod's host name cannot hold a dot; create the instance under another name",
            );
        } else {
            self.service_names(name, spec);
        }
    }

    fn service_names(&mut self, instance: &str, spec: &DragonflySpec) {
        let mut taken = Vec::new();
        for (field, name) in [
            ("spec.serviceSpec.name", Some(spec.service_name(instance).into())),
            ("spec.readService.name", spec.read_service_name(instance)),
            ("spec.headlessService.name", spec.headless_service_name(instance)),
        ] {
            let Some(name) = name else { continue };
            self.add(
                !is_service_name(&name),
                field,
                "the Service's name, by default made from the instance's, must start with a letter \
                 and have at most 63 lower-case letters, digits and inner dashes; set this field to \
                 such a name",
            );
            self.add(
                taken.contains(&name),
                field,
                "another of the instance's Services has this name; give each its own",
            );
            taken.push(name);
        }
    }

    fn labels(&mut self, spec: &DragonflySpec) {
        let has_role = |labels: &BTreeMap<String, String>| labels.contains_key(keys::ROLE);
        self.add(has_role(&spec.labels), "spec.labels", ROLE_CURE);
        self.add(
            spec.pod_metadata.as_ref().is_some_and(|pod| has_role(&pod.labels)),
            "spec.podMetadata.labels",
            ROLE_CURE,
        );
    }

    fn snapshot(&mut self, spec: &DragonflySpec) {
        let Some(snapshot) = &spec.snapshot else { return };
        let own_claims = snapshot.persistent_volume_claim_spec.is_some();
        let shared_claim = given(&snapshot.existing_persistent_volume_claim_name).is_some();
        self.add(own_claims && shared_claim, "spec.snapshot", TWO_CLAIMS_CURE);
        self.add(
            snapshot.keep.is_some() && given(&snapshot.dir).is_some_and(|dir| dir.contains("://")),
            "spec.snapshot.keep",
            "nothing is deleted from a bucket; remove this field, and give the bucket a lifecycle rule",
        );
        self.add(
            snapshot.keep.is_some_and(|keep| keep < 1),
            "spec.snapshot.keep",
            "must be 1 or more",
        );
        let nowhere = !own_claims && !shared_claim && given(&snapshot.dir).is_none();
        if let Some(hook) = &snapshot.velero_hook {
            let field = "spec.snapshot.veleroHook";
            self.add(
                failover::parse(&hook.timeout).is_none(),
                &format!("{field}.timeout"),
                failover::DURATION_CURE,
            );
            self.add(nowhere, field, &NO_STORAGE_CURE.replace("cron", "the hook"));
        }
        if let Some(cron) = given(&snapshot.cron) {
            self.add(nowhere, "spec.snapshot", NO_STORAGE_CURE);
            self.add(!cron::is_valid(cron), "spec.snapshot.cron", cron::CURE);
        }
    }

    fn service(&mut self, field: &str, service: &Option<ServiceSpec>) {
        let Some(service) = service else { return };
        let type_ = given(&service.type_).unwrap_or("ClusterIP");
        self.add(
            !["ClusterIP", "NodePort", "LoadBalancer"].contains(&type_),
            &format!("{field}.type"),
            "must be ClusterIP, NodePort or LoadBalancer",
        );
        self.add(
            type_ == "ClusterIP" && service.node_port.is_some_and(|port| port != 0),
            &format!("{field}.nodePort"),
            "a ClusterIP Service has no node port; set type to NodePort or LoadBalancer",
        );
    }

    fn security(&mut self, spec: &DragonflySpec) {
        let auth = spec.authentication.clone().unwrap_or_default();
        let needs_password = "there is no password; set spec.authentication.passwordFromSecret";
        for (field, is_set) in [
            ("protectAdminPort", auth.protect_admin_port),
            ("passwordOverlap", auth.password_overlap.is_some()),
        ] {
            self.add(
                is_set && auth.password_from_secret.is_none(),
                &format!("spec.authentication.{field}"),
                needs_password,
            );
        }
        self.add(
            auth.password_overlap.is_some() && auth.overlap().is_none(),
            "spec.authentication.passwordOverlap",
            failover::DURATION_CURE,
        );
        let is_admin_flag = |arg: &String| {
            ["admin_nopass", "no_tls_on_admin_port", "requirepass"]
                .iter()
                .any(|flag| arg.trim_start_matches('-').starts_with(flag))
        };
        self.add(
            auth.protect_admin_port && spec.args.iter().any(is_admin_flag),
            "spec.args",
            "--admin_nopass, --no_tls_on_admin_port and --requirepass undo protectAdminPort; remove them",
        );
        self.add(
            (auth.protect_admin_port || auth.restrict_commands) && spec.additional_containers.iter().any(|container| container.name == "dragonfly"),
            "spec.authentication",
            "protectAdminPort and restrictCommands need the operator's own container; remove dragonfly from spec.additionalContainers",
        );
        self.add(
            !spec.network_policy_enabled && spec.network_policy.is_some(),
            "spec.networkPolicy",
            "there is no policy to add to; remove this field, or set spec.networkPolicyEnabled",
        );
        let client_ca = auth.client_ca_cert_secret.is_some();
        let tls_by_hand =
            spec.args.iter().any(|arg| arg.trim_start_matches('-').starts_with("tls"))
                || spec.env.iter().any(|var| var.name == "DFLY_tls");
        self.add(
            client_ca && spec.tls_secret_ref.is_none() && !tls_by_hand,
            "spec.authentication.clientCaCertSecret",
            "client certificates need TLS; set spec.tlsSecretRef",
        );
    }
}

fn is_service_name(name: &str) -> bool {
    name.len() <= 63
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && !name.ends_with('-')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::validate;

    fn faulty_fields(name: &str, spec: Value) -> Vec<String> {
        let spec = serde_json::from_value(spec).unwrap();
        validate(name, &spec).into_iter().map(|problem| problem.field).collect()
    }

    #[test]
    fn names_the_one_field_at_fault() {
        let key = json!({"name": "s", "key": "k"});
        for (field, spec) in [
            ("spec.failover.hungTimeout", json!({"failover": {"hungTimeout": "15"}})),
            ("spec.replicas", json!({"replicas": -1})),
            ("spec.replicas", json!({"replicas": 65})),
            ("spec.imagePullPolicy", json!({"imagePullPolicy": "always"})),
            ("spec.memcachedPort", json!({"memcachedPort": 9999})),
            ("spec.labels", json!({"labels": {"role": "cache"}})),
            ("spec.podMetadata.labels", json!({"podMetadata": {"labels": {"role": "master"}}})),
            ("spec.pdb", json!({"pdb": {"minAvailable": 1, "maxUnavailable": "50%"}})),
            ("spec.snapshot", json!({"snapshot": {"cron": "* * * * *"}})),
            (
                "spec.snapshot",
                json!({"snapshot": {"persistentVolumeClaimSpec": {}, "existingPersistentVolumeClaimName": "c"}}),
            ),
            ("spec.snapshot.cron", json!({"snapshot": {"dir": "/d", "cron": "9-1 * * * *"}})),
            ("spec.serviceSpec.name", json!({"serviceSpec": {"name": "Cache"}})),
            (
                "spec.authentication.protectAdminPort",
                json!({"authentication": {"protectAdminPort": true}}),
            ),
            (
                "spec.args",
                json!({"args": ["--admin_nopass"], "authentication": {"protectAdminPort": true, "passwordFromSecret": key}}),
            ),
            ("spec.networkPolicy", json!({"networkPolicyEnabled": false, "networkPolicy": {}})),
            ("spec.snapshot.keep", json!({"snapshot": {"dir": "s3://b", "keep": 3}})),
            ("spec.snapshot.veleroHook", json!({"snapshot": {"veleroHook": {}}})),
            ("spec.readService.name", json!({"readService": {"name": "cache"}})),
            ("spec.readService.nodePort", json!({"readService": {"nodePort": 30000}})),
            ("spec.headlessService.name", json!({"headlessService": {"name": "a_b"}})),
            ("spec.rollout.maxUnavailable", json!({"rollout": {"maxUnavailable": 0}})),
            ("spec.serviceSpec.type", json!({"serviceSpec": {"type": "ExternalName"}})),
            ("spec.serviceSpec.nodePort", json!({"serviceSpec": {"nodePort": 30000}})),
            (
                "spec.authentication.clientCaCertSecret",
                json!({"authentication": {"clientCaCertSecret": key}}),
            ),
        ] {
            assert_eq!(faulty_fields("cache", spec), [field]);
        }
    }

    #[test]
    fn empty_strings_and_zeros_mean_unset() {
        let spec = json!({
            "memcachedPort": 0,
            "serviceSpec": {"name": "", "type": "", "nodePort": 0},
            "snapshot": {"cron": "", "persistentVolumeClaimSpec": {}, "existingPersistentVolumeClaimName": ""},
        });
        assert_eq!(faulty_fields("cache", spec), [""; 0]);
    }

    #[test]
    fn a_name_must_fit_pods_and_the_service() {
        assert_eq!(faulty_fields(&"a".repeat(52), json!({})), [""; 0]);
        assert_eq!(faulty_fields(&"a".repeat(53), json!({})), ["metadata.name"]);
        assert_eq!(faulty_fields("a.b", json!({})), ["metadata.name"]);
        assert_eq!(faulty_fields("1st", json!({})), ["spec.serviceSpec.name"]);
        assert_eq!(faulty_fields("1st", json!({"serviceSpec": {"name": "first"}})), [""; 0]);
    }
}
