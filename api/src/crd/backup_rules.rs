//! The CEL rules of backups and restores.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;

use super::rules::push;
use crate::cron;

pub(super) fn add_for_instance(root: &mut JSONSchemaProps) {
    for field in ["backup", "bootstrap"] {
        let rule = format!(
            "!has(self.{field}) || (has(self.snapshot) && has(self.snapshot.persistentVolumeClaimSpec))"
        );
        let cure = format!(
            "spec.{field} needs a volume for each pod, through which the files pass; set spec.snapshot.persistentVolumeClaimSpec"
        );
        push(root, "spec", rule, &cure);
    }
    let rule = "!has(self.bootstrap) || !has(self.replicaOf)";
    push(root, "spec", rule.into(), "set either bootstrap or replicaOf, not both");
    let rule = "!has(self.bootstrap) || has(self.bootstrap.backup) || has(self.bootstrap.rdb)";
    push(root, "spec", rule.into(), "spec.bootstrap needs a source; set its backup or rdb");
    for field in ["schedule", "testSchedule"] {
        let rule = format!("self.matches('{}')", cron::pattern());
        push(root, &format!("spec.backup.{field}"), rule, cron::CURE);
    }
    push(
        root,
        "spec.backup.retention.maxAge",
        "self.matches('^[1-9][0-9]*[hdw]$')".into(),
        "must be a whole number of hours, days or weeks, such as 12h, 30d or 8w",
    );
    add_for_storage(root, "spec.backup.storage");
    add_for_source(root, "spec.bootstrap");
}

pub(super) fn add_for_run(root: &mut JSONSchemaProps) {
    let rule = "!oldSelf.hasValue() || self == oldSelf.value()";
    push(root, "spec", rule.into(), "it runs once, and cannot be changed; create another");
}

pub(super) fn add_for_restore(root: &mut JSONSchemaProps) {
    add_for_run(root);
    push(
        root,
        "spec",
        "(has(self.test) && self.test) || (has(self.confirm) && self.confirm == self.instance)"
            .into(),
        "this replaces all of the instance's data; to go ahead, set spec.confirm to the instance's name",
    );
    add_for_source(root, "spec.from");
}

fn add_for_source(root: &mut JSONSchemaProps, path: &str) {
    let rule = "!has(self.backup) || !has(self.rdb)";
    push(root, path, rule.into(), "set either backup or rdb, not both");
    push(
        root,
        &format!("{path}.backup"),
        "!has(self.name) || !(has(self.storage) || has(self.instance) || has(self.id) || has(self.before))".into(),
        "name says which backup it is, and where; remove storage, instance, id and before",
    );
    push(
        root,
        &format!("{path}.backup.before"),
        "timestamp(self) < timestamp('9000-01-01T00:00:00Z')".into(),
        "must be a time with its zone, such as 2026-03-01T12:00:00Z",
    );
    add_for_storage(root, &format!("{path}.backup.storage"));
    add_for_storage(root, &format!("{path}.rdb"));
}

fn add_for_storage(root: &mut JSONSchemaProps, path: &str) {
    push(
        root,
        &format!("{path}.url"),
        "self.matches('^(s3|gs|az)://[A-Za-z0-9._@-]+(/[^?]*)?$')".into(),
        "must be s3://bucket/path, gs://bucket/path or az://container/path, with no login or query; a server's address goes in endpoint",
    );
    push(
        root,
        &format!("{path}.endpoint"),
        "self.matches('^https?://[^@? ]+$')".into(),
        "must begin with https:// or http://, and have no login or query",
    );
}
