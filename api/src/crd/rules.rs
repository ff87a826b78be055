//! The CEL rules that refuse a spec at `kubectl apply`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrBool, ValidationRule,
};

use crate::{Failover, cron, failover, quantity, validation};

const GENERATES: &str = "has(VALUE.generatePassword) && VALUE.generatePassword";
/// Kubernetes prices a rule by how often it could run, so what holds quantities needs a bound.
const MOST_RESOURCES: i64 = 10;

pub(super) fn add_for_user(root: &mut JSONSchemaProps) {
    let rule = format!("({GENERATES}) != has(VALUE.passwordFromSecret)").replace("VALUE", "self");
    push(root, "spec", rule, validation::ONE_PASSWORD_CURE);
}

/// A pattern would be shown to the user as it is. In lists any rule costs too much, so the
/// operator checks those.
pub(super) fn add_for_quantities(schema: &mut JSONSchemaProps, path: &str) {
    let lists = ["spec.initContainers", "spec.additionalContainers", "spec.additionalVolumes"];
    if lists.iter().any(|list| path.starts_with(list)) {
        return;
    }
    let Some(JSONSchemaPropsOrBool::Schema(each)) = &mut schema.additional_properties else {
        return;
    };
    if path.ends_with(".limits") || path.ends_with(".requests") {
        attach(each, "type(self) == int || isQuantity(self)".into(), quantity::CURE);
        schema.max_properties = Some(MOST_RESOURCES);
    }
    if path.ends_with(".limits") {
        // Kubernetes itself writes 1.2Gi as 1288490188800m.
        let is_tiny = "type(self.memory) == int ? self.memory > 0 && self.memory < 1000000 : self.memory.endsWith('m') && size(self.memory) < 10";
        attach(schema, format!("!(has(self.memory) && ({is_tiny}))"), quantity::TOO_SMALL_CURE);
    }
}

pub(super) fn add(root: &mut JSONSchemaProps) {
    let is_set = |field: &str| format!("has(VALUE.{field}) && size(VALUE.{field}) > 0");
    let own_claims = "has(VALUE.persistentVolumeClaimSpec)";
    let shared_claim = is_set("existingPersistentVolumeClaimName");
    let other_hook = "has(VALUE.httpGet) || has(VALUE.tcpSocket)";
    let faults = [
        ("spec.hostNetwork", "VALUE".into(), validation::HOST_NETWORK_CURE),
        ("spec.lifecycle.postStart", other_hook.into(), validation::HOOK_CURE),
        ("spec.lifecycle.preStop", other_hook.into(), validation::HOOK_CURE),
        (
            "spec.serviceSpec.internalTrafficPolicy",
            "VALUE == 'Local'".into(),
            validation::LOCAL_MASTER_CURE,
        ),
        (
            "spec.authentication",
            format!("{GENERATES} && has(VALUE.passwordFromSecret)"),
            validation::ONE_PASSWORD_CURE,
        ),
        ("spec.labels", "'role' in VALUE".into(), validation::ROLE_CURE),
        ("spec.podMetadata.labels", "'role' in VALUE".into(), validation::ROLE_CURE),
        (
            "spec.pdb",
            "has(VALUE.minAvailable) && has(VALUE.maxUnavailable)".into(),
            validation::TWO_BUDGETS_CURE,
        ),
        ("spec.snapshot", format!("{own_claims} && {shared_claim}"), validation::TWO_CLAIMS_CURE),
        (
            "spec.snapshot",
            format!("{} && !({own_claims} || {shared_claim} || {})", is_set("cron"), is_set("dir")),
            validation::NO_STORAGE_CURE,
        ),
    ];
    for (path, fault, cure) in faults {
        // A fault that is already stored passes, so that the rest of the object stays editable.
        let (now, before) =
            (fault.replace("VALUE", "self"), fault.replace("VALUE", "oldSelf.value()"));
        push(root, path, format!("!({now}) || (oldSelf.hasValue() && {before})"), cure);
    }
    let of_services = ["serviceSpec", "readService"].into_iter().flat_map(|service| {
        validation::SERVICE_CHOICES.map(|(name, words)| (format!("spec.{service}.{name}"), words))
    });
    for (path, words) in of_services.chain([("spec.dnsPolicy".into(), validation::DNS_POLICIES)]) {
        push(root, &path, format!("self == '' || self in {words:?}"), &validation::one_of(words));
    }
    let timeouts =
        Failover::default().timeouts().map(|(field, _)| format!("spec.failover.{field}"));
    for path in timeouts.iter().map(String::as_str).chain([
        "spec.snapshot.veleroHook.timeout",
        "spec.authentication.passwordOverlap",
        "spec.failover.lostVolumeTimeout",
    ]) {
        let rule = format!(
            "self != '' && self.matches('{}') && duration(self) >= duration('1s')",
            failover::DURATION_PATTERN
        );
        push(root, path, rule, failover::DURATION_CURE);
    }
    let rule = format!(
        "self != '' && self.matches('{}') && duration(self) <= duration('5s')",
        failover::DURATION_PATTERN
    );
    push(root, "spec.failover.handoverDelay", rule, failover::DELAY_CURE);
    let is_on = |field| format!("has(self.{field}) && self.{field}");
    let rule = format!(
        "!({}) || (has(self.persistentVolumeClaimSpec) && !({}))",
        is_on("enableOnReplicasOnly"),
        is_on("enableOnMasterOnly")
    );
    push(root, "spec.snapshot", rule, validation::REPLICAS_ONLY_CURE);
    let unchanged = "(oldSelf.hasValue() && oldSelf.value() == self)";
    push(
        root,
        "spec.snapshot.cron",
        format!("{unchanged} || self.matches('{}')", cron::pattern()),
        cron::CURE,
    );
}

pub(super) fn push(root: &mut JSONSchemaProps, path: &str, rule: String, cure: &str) {
    if let Some(schema) = super::field(root, path) {
        attach(schema, rule, cure);
    }
}

pub(super) fn attach(schema: &mut JSONSchemaProps, rule: String, cure: &str) {
    schema.x_kubernetes_validations.get_or_insert_default().push(ValidationRule {
        optional_old_self: rule.contains("oldSelf").then_some(true),
        rule,
        message: Some(cure.into()),
        ..Default::default()
    });
}
