//! Checks that need nothing but the resource. Some repeat rules of the CRD, because objects that
//! were stored before those rules existed were never held to them.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::{Value, json};

use crate::{DragonflySpec, ServiceSpec, cron, failover, given, keys, limits, quantity};

/// A pod's `controller-revision-hash` label is the name, a dash and up to 10 characters.
pub(crate) const LONGEST_NAME: usize = 63 - 11;
const RESERVED_PORTS: [i32; 2] = [6379, 9999];

pub(crate) const ROLE_CURE: &str =
    "the label role routes the Service and is set by the operator; use another key";
pub(crate) const TWO_CLAIMS_CURE: &str =
    "set either persistentVolumeClaimSpec or existingPersistentVolumeClaimName, not both";
pub(crate) const NO_STORAGE_CURE: &str = "cron needs a place to save to; set \
    persistentVolumeClaimSpec, existingPersistentVolumeClaimName or dir";
pub(crate) const REPLICAS_ONLY_CURE: &str = "enableOnReplicasOnly needs \
    persistentVolumeClaimSpec, since only the master saves to a shared place, and excludes \
    enableOnMasterOnly";
pub(crate) const TWO_BUDGETS_CURE: &str = "set either minAvailable or maxUnavailable, not both";

pub(crate) const ONE_PASSWORD_CURE: &str = "set either passwordFromSecret or generatePassword";
pub(crate) const HOST_NETWORK_CURE: &str = "hostNetwork is not supported: the admin port would \
    be open on the node, where no NetworkPolicy applies, and a pod's successor would have its \
    address. For clients outside the cluster, set serviceSpec.type to NodePort or LoadBalancer";
pub(crate) const HOOK_CURE: &str =
    "only exec and sleep can run beside the operator's own hook; use exec with a command";
pub(crate) const LOCAL_MASTER_CURE: &str =
    "Local would refuse every client that is not on the master's node; use Cluster";
/// The fields of a Service that take one of a few words.
pub(crate) const SERVICE_CHOICES: [(&str, &[&str]); 4] = [
    ("type", &["ClusterIP", "NodePort", "LoadBalancer"]),
    ("ipFamilyPolicy", &["SingleStack", "PreferDualStack", "RequireDualStack"]),
    ("externalTrafficPolicy", &["Cluster", "Local"]),
    ("internalTrafficPolicy", &["Cluster", "Local"]),
];
pub(crate) const DNS_POLICIES: &[&str] = &["ClusterFirst", "Default", "None"];

pub(crate) fn one_of(words: &[&str]) -> String {
    format!("must be one of {}", words.join(", "))
}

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
    found.security(name, spec);
    found.pod(spec);
    for (field, value) in [
        ("resources", json!(spec.resources)),
        ("env", json!(spec.env)),
        ("initContainers", json!(spec.init_containers)),
        ("additionalContainers", json!(spec.additional_containers)),
        ("additionalVolumes", json!(spec.additional_volumes)),
    ] {
        found.quantities(&format!("spec.{field}"), &value);
    }
    let lost = spec.failover.as_ref().filter(|failover| failover.lost_volume_timeout.is_some());
    found.add(
        lost.is_some_and(|failover| failover.lost_volume().is_none()),
        "spec.failover.lostVolumeTimeout",
        failover::DURATION_CURE,
    );
    found.add(
        spec.service_spec
            .as_ref()
            .is_some_and(|it| given(&it.internal_traffic_policy) == Some("Local")),
        "spec.serviceSpec.internalTrafficPolicy",
        LOCAL_MASTER_CURE,
    );
    found.add(
        spec.failover.as_ref().is_some_and(|failover| failover.delay().is_none()),
        "spec.failover.handoverDelay",
        failover::DELAY_CURE,
    );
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
        self.add(
            snapshot.enable_on_replicas_only
                && (snapshot.enable_on_master_only
                    || snapshot.persistent_volume_claim_spec.is_none()),
            "spec.snapshot",
            REPLICAS_ONLY_CURE,
        );
        if let Some(cron) = snapshot.schedule() {
            self.add(nowhere, "spec.snapshot", NO_STORAGE_CURE);
            self.add(!cron::is_valid(cron), "spec.snapshot.cron", cron::CURE);
        }
    }

    fn service(&mut self, field: &str, service: &Option<ServiceSpec>) {
        let Some(service) = service else { return };
        let type_ = given(&service.type_).unwrap_or("ClusterIP");
        let fields = json!(service);
        for (name, words) in SERVICE_CHOICES {
            let word = fields.get(name).and_then(Value::as_str).filter(|word| !word.is_empty());
            let is_wrong = word.is_some_and(|word| !words.contains(&word));
            self.add(is_wrong, &format!("{field}.{name}"), &one_of(words));
        }
        for name in ["loadBalancerSourceRanges", "loadBalancerClass"] {
            self.add(
                type_ != "LoadBalancer" && fields.get(name).is_some(),
                &format!("{field}.{name}"),
                "only a load balancer has this; set type to LoadBalancer, or remove it",
            );
        }
        self.add(
            type_ == "ClusterIP" && given(&service.external_traffic_policy).is_some(),
            &format!("{field}.externalTrafficPolicy"),
            "a ClusterIP Service has no outside clients; set type to NodePort or LoadBalancer",
        );
        self.add(
            type_ == "ClusterIP" && service.node_port.is_some_and(|port| port != 0),
            &format!("{field}.nodePort"),
            "a ClusterIP Service has no node port; set type to NodePort or LoadBalancer",
        );
    }

    fn pod(&mut self, spec: &DragonflySpec) {
        self.add(spec.host_network, "spec.hostNetwork", HOST_NETWORK_CURE);
        let is_wrong = given(&spec.dns_policy).is_some_and(|word| !DNS_POLICIES.contains(&word));
        self.add(is_wrong, "spec.dnsPolicy", &one_of(DNS_POLICIES));
        let hooks = spec.lifecycle.clone().unwrap_or_default();
        for (name, hook) in [("postStart", hooks.post_start), ("preStop", hooks.pre_stop)] {
            let Some(hook) = hook else { continue };
            let runs = hook.exec.and_then(|exec| exec.command).is_some_and(|all| !all.is_empty());
            let is_other = hook.http_get.is_some() || hook.tcp_socket.is_some();
            let field = format!("spec.lifecycle.{name}");
            self.add(is_other || runs == hook.sleep.is_some(), &field, HOOK_CURE);
        }
        self.add(
            hooks.stop_signal.is_some(),
            "spec.lifecycle.stopSignal",
            "the server saves its last snapshot on the default signal; remove this field",
        );
        let replaces = spec.replaces_container();
        for (field, is_set) in [
            ("spec.envFrom", !spec.env_from.is_empty()),
            ("spec.additionalVolumeMounts", !spec.additional_volume_mounts.is_empty()),
            ("spec.lifecycle", spec.lifecycle.is_some()),
        ] {
            let cure = "it is for the operator's own container; remove dragonfly from spec.additionalContainers";
            self.add(is_set && replaces, field, cure);
        }
    }

    /// The schema cannot check them all, within the cost that Kubernetes allows its rules.
    fn quantities(&mut self, path: &str, value: &Value) {
        let is_quantity =
            ["resources.limits.", "resources.requests.", "emptyDir.sizeLimit", "Ref.divisor"]
                .iter()
                .any(|part| path.contains(part));
        match value {
            Value::Object(fields) => {
                for (name, field) in fields {
                    self.quantities(&format!("{path}.{name}"), field);
                }
            }
            Value::Array(items) => {
                for (at, item) in items.iter().enumerate() {
                    self.quantities(&format!("{path}[{at}]"), item);
                }
            }
            Value::String(text) if is_quantity => {
                let amount = quantity::value(text);
                self.add(amount.is_none(), path, quantity::CURE);
                let is_tiny = amount.is_some_and(|bytes| bytes > 0.0 && bytes < 1_000_000.0);
                self.add(
                    is_tiny && path.ends_with(".limits.memory"),
                    path,
                    quantity::TOO_SMALL_CURE,
                );
            }
            _ => {}
        }
    }

    fn security(&mut self, name: &str, spec: &DragonflySpec) {
        let auth = spec.authentication.clone().unwrap_or_default();
        self.add(
            auth.generate_password && auth.password_from_secret.is_some(),
            "spec.authentication",
            ONE_PASSWORD_CURE,
        );
        let needs_password =
            "there is no password; set spec.authentication.passwordFromSecret or generatePassword";
        for (field, is_set) in [
            ("protectAdminPort", auth.protect_admin_port),
            ("passwordOverlap", auth.password_overlap.is_some()),
        ] {
            self.add(
                is_set && spec.password(name).is_none(),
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
            (auth.protect_admin_port || auth.restrict_commands) && spec.replaces_container(),
            "spec.authentication",
            "protectAdminPort and restrictCommands need the operator's own container; remove dragonfly from spec.additionalContainers",
        );
        self.add(
            !spec.network_policy_enabled && spec.network_policy.is_some(),
            "spec.networkPolicy",
            "there is no policy to add to; remove this field, or set spec.networkPolicyEnabled",
        );
        self.add(
            spec.replica_of.as_ref().is_some_and(|source| source.tls) && spec.tls_secret_ref.is_none(),
            "spec.replicaOf.tls",
            "the server makes no TLS connection without a certificate of its own; set spec.tlsSecretRef",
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
            ("spec.replicaOf.tls", json!({"replicaOf": {"host": "old", "tls": true}})),
            ("spec.hostNetwork", json!({"hostNetwork": true})),
            ("spec.dnsPolicy", json!({"dnsPolicy": "none"})),
            ("spec.lifecycle.preStop", json!({"lifecycle": {"preStop": {"httpGet": {"port": 1}}}})),
            ("spec.resources.limits.memory", json!({"resources": {"limits": {"memory": "512m"}}})),
            ("spec.resources.limits.cpu", json!({"resources": {"limits": {"cpu": "2 cores"}}})),
            (
                "spec.additionalVolumes[0].emptyDir.sizeLimit",
                json!({"additionalVolumes": [{"emptyDir": {"sizeLimit": "1GB"}}]}),
            ),
            (
                "spec.authentication",
                json!({"authentication": {"generatePassword": true, "passwordFromSecret": key}}),
            ),
            (
                "spec.serviceSpec.loadBalancerClass",
                json!({"serviceSpec": {"loadBalancerClass": "a/b"}}),
            ),
            (
                "spec.serviceSpec.internalTrafficPolicy",
                json!({"serviceSpec": {"internalTrafficPolicy": "Local"}}),
            ),
            ("spec.failover.lostVolumeTimeout", json!({"failover": {"lostVolumeTimeout": "5"}})),
            ("spec.failover.handoverDelay", json!({"failover": {"handoverDelay": "6s"}})),
            ("spec.snapshot", json!({"snapshot": {"dir": "/d", "enableOnReplicasOnly": true}})),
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
