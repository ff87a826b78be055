//! The CustomResourceDefinitions and the field reference, all made from the types.

mod backup_rules;
mod cluster_rules;
mod embedded;
mod reference;
mod rules;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition, JSON, JSONSchemaProps,
};
use kube::CustomResourceExt;

pub use reference::field_reference;

use crate::{Dragonfly, DragonflyBackup, DragonflyCluster, DragonflyRestore, DragonflyUser};

/// The CRD to install. `Dragonfly::crd()` alone lacks the rules, and is too large for
/// `kubectl apply`.
pub fn definition() -> CustomResourceDefinition {
    let mut crd = with_rules(Dragonfly::crd(), |root| {
        rules::add(root);
        backup_rules::add_for_instance(root);
        // A resource with no spec is valid, and gets the defaults.
        root.required = None;
        if let Some(spec) = field(root, "spec") {
            spec.default = Some(JSON(serde_json::json!({})));
        }
    });
    crd.spec.versions.iter_mut().for_each(|it| it.additional_printer_columns = Some(columns()));
    crd
}

/// The CRD of `DragonflyUser`.
pub fn user_definition() -> CustomResourceDefinition {
    with_rules(DragonflyUser::crd(), rules::add_for_user)
}

/// Every CRD, the instance's first.
pub fn all() -> [CustomResourceDefinition; 5] {
    [
        definition(),
        user_definition(),
        with_rules(DragonflyBackup::crd(), backup_rules::add_for_run),
        with_rules(DragonflyRestore::crd(), backup_rules::add_for_restore),
        with_rules(DragonflyCluster::crd(), cluster_rules::add),
    ]
}

fn with_rules(
    mut crd: CustomResourceDefinition,
    add: fn(&mut JSONSchemaProps),
) -> CustomResourceDefinition {
    let roots = crd
        .spec
        .versions
        .iter_mut()
        .filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut());
    for root in roots {
        embedded::tidy(root);
        add(root);
    }
    crd
}

fn field<'a>(root: &'a mut JSONSchemaProps, path: &str) -> Option<&'a mut JSONSchemaProps> {
    path.split('.').try_fold(root, |schema, name| schema.properties.as_mut()?.get_mut(name))
}

fn columns() -> Vec<CustomResourceColumnDefinition> {
    [
        ("Phase", "string", ".status.phase", 0),
        ("Master", "string", ".status.master", 0),
        ("Ready", "integer", ".status.readyReplicas", 0),
        ("Replicas", "integer", ".spec.replicas", 0),
        ("Available", "string", r#".status.conditions[?(@.type=="Available")].status"#, 0),
        ("Spec", "string", r#".status.conditions[?(@.type=="SpecApplied")].reason"#, 0),
        ("Age", "date", ".metadata.creationTimestamp", 0),
        ("Message", "string", r#".status.conditions[?(@.type=="Ready")].message"#, 1),
    ]
    .into_iter()
    .map(|(name, type_, path, priority)| CustomResourceColumnDefinition {
        name: name.into(),
        type_: type_.into(),
        json_path: path.into(),
        priority: (priority > 0).then_some(priority),
        ..Default::default()
    })
    .collect()
}
