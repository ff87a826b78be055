//! Which image an instance that names none runs, and whether it may go to the one that it names.

use dragonfly_api::{Problem, given, keys};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::DynamicObject;

use crate::controller::pods;
use crate::controller::snapshot::Snapshot;
use crate::objects::pod::{CONTAINER, replaces_container};
use crate::objects::{Blueprint, DEFAULT_IMAGE, image};

fn of_pod(pod: &Pod) -> Option<&str> {
    pods::container(pod)?.image.as_deref()
}

fn of_template(set: &DynamicObject) -> Option<&str> {
    let containers = set.data.pointer("/spec/template/spec/containers")?.as_array()?;
    containers.iter().find(|container| container["name"] == CONTAINER)?.get("image")?.as_str()
}

pub(super) fn is_given(blueprint: Blueprint) -> bool {
    given(&blueprint.spec.image).is_some()
        || blueprint.default_image != DEFAULT_IMAGE
        || replaces_container(blueprint.spec)
}

/// An instance keeps the default that it began with, so a new operator upgrades no server.
pub(super) fn default(
    blueprint: Blueprint,
    snapshot: &Snapshot,
    set: Option<&DynamicObject>,
) -> String {
    let kept = match set {
        Some(set) if set.annotations().contains_key(keys::IMAGE_GIVEN) => None,
        Some(set) => of_template(set),
        // The StatefulSet is being made again, or a restore has brought the pods first.
        None => snapshot.pods.iter().find_map(|(_, pod)| of_pod(pod)),
    };
    match is_given(blueprint) {
        true => blueprint.default_image,
        false => kept.unwrap_or_else(|| image::for_new_instance(blueprint.spec)),
    }
    .into()
}

pub(super) fn check(
    blueprint: Blueprint,
    snapshot: &Snapshot,
    set: Option<&DynamicObject>,
) -> Result<(), Problem> {
    if replaces_container(blueprint.spec) {
        return Ok(());
    }
    let next = image::of(blueprint);
    image::check_arguments(next, blueprint.spec)?;
    let master = snapshot.resource.status.record.as_ref().and_then(|record| record.master.as_ref());
    let running = master.and_then(|master| match snapshot.pod(&master.uid) {
        Some(pod) => of_pod(pod),
        // With no pod, only snapshots carry data.
        None => set.filter(|_| snapshot.next_place().is_some()).and_then(of_template),
    });
    let allowed = snapshot.resource.annotations().get(keys::ALLOW_DOWNGRADE);
    running
        .map_or(Ok(()), |running| image::check_change(running, next, allowed.map(String::as_str)))
}
