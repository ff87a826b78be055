//! The CEL rules that refuse a spec at `kubectl apply`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, ValidationRule,
};

use crate::{Failover, cron, failover, validation};

pub(super) fn add(root: &mut JSONSchemaProps) {
    let is_set = |field: &str| format!("has(VALUE.{field}) && size(VALUE.{field}) > 0");
    let own_claims = "has(VALUE.persistentVolumeClaimSpec)";
    let shared_claim = is_set("existingPersistentVolumeClaimName");
    let faults = [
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
    let timeouts =
        Failover::default().timeouts().map(|(field, _)| format!("spec.failover.{field}"));
    for path in timeouts
        .iter()
        .map(String::as_str)
        .chain(["spec.snapshot.veleroHook.timeout", "spec.authentication.passwordOverlap"])
    {
        let rule = format!(
            "self != '' && self.matches('{}') && duration(self) >= duration('1s')",
            failover::DURATION_PATTERN
        );
        push(root, path, rule, failover::DURATION_CURE);
    }
    let unchanged = "(oldSelf.hasValue() && oldSelf.value() == self)";
    push(
        root,
        "spec.snapshot.cron",
        format!("{unchanged} || self.matches('{}')", cron::pattern()),
        cron::CURE,
    );
}

fn push(root: &mut JSONSchemaProps, path: &str, rule: String, cure: &str) {
    if let Some(schema) = super::field(root, path) {
        schema.x_kubernetes_validations.get_or_insert_default().push(ValidationRule {
            optional_old_self: rule.contains("oldSelf").then_some(true),
            rule,
            message: Some(cure.into()),
            ..Default::default()
        });
    }
}
