//! The schema of a cluster's template, and the cluster's CEL rules.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;

use super::rules::push;
use crate::cluster::NOT_IN_TEMPLATE;

/// A shard's name is the cluster's with up to three more characters.
const LONGEST_NAME: usize = crate::validation::LONGEST_NAME - 3;

pub(super) fn add(root: &mut JSONSchemaProps) {
    let mut instance = super::definition().spec.versions.into_iter();
    let instance = instance.find_map(|version| version.schema?.open_api_v3_schema);
    let spec = instance.and_then(|root| root.properties?.remove("spec"));
    if let Some((template, spec)) = super::field(root, "spec.template").zip(spec) {
        *template = JSONSchemaProps { description: template.description.take(), ..spec };
    }
    super::field(root, "spec").into_iter().for_each(|it| it.required = Some(vec!["shards".into()]));
    for (field, cure) in NOT_IN_TEMPLATE {
        push(root, &format!("spec.template.{field}"), "false".into(), cure);
    }
    let first = |object| format!("(has({object}.firstShard) ? {object}.firstShard : '')");
    let rule = format!("!oldSelf.hasValue() || {} == {}", first("self"), first("oldSelf.value()"));
    push(root, "spec", rule, "firstShard is the name of shard 0, and cannot be changed");
    let name = "self.metadata.name";
    let of_root = [
        (
            format!("size({name}) <= {LONGEST_NAME} && {name}.matches('^[a-z][-a-z0-9]*$')"),
            format!("the name is a Service's, so it must begin with a letter, and have no dot and at most {LONGEST_NAME} characters"),
        ),
        (
            format!("!has(self.spec.firstShard) || !({name} == self.spec.firstShard || (self.spec.firstShard.startsWith({name} + '-') && self.spec.firstShard.matches('-[1-9][0-9]?$')))"),
            "spec.firstShard has a name that this cluster needs for its Service or for a shard; give the cluster another name".into(),
        ),
    ];
    of_root.into_iter().for_each(|(rule, cure)| super::rules::attach(root, rule, &cure));
}
