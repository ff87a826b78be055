//! Which image an instance that names none runs, and whether it may go to the one that it names.

use dragonfly_api::{Problem, given, keys};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::build::arguments::Flags;
use crate::build::pod::CONTAINER;
use crate::build::{Blueprint, DEFAULT_IMAGE, image};
use crate::instance::state::{KubeState, pods};

fn of_pod(pod: &Pod) -> Option<&str> {
    pods::container(pod)?.image.as_deref()
}

fn of_template(set: &StatefulSet) -> Option<&str> {
    let containers = &set.spec.as_ref()?.template.spec.as_ref()?.containers;
    containers.iter().find(|container| container.name == CONTAINER)?.image.as_deref()
}

pub fn is_given(blueprint: Blueprint) -> bool {
    given(&blueprint.spec.image).is_some()
        || blueprint.default_image != DEFAULT_IMAGE
        || blueprint.spec.replaces_container()
}

/// An instance keeps the default that it began with, so a new operator upgrades no server.
pub fn default(
    blueprint: Blueprint,
    flags: &Flags,
    state: &KubeState,
    set: Option<&StatefulSet>,
) -> String {
    let kept = match set {
        Some(set) if set.annotations().contains_key(keys::IMAGE_GIVEN) => None,
        Some(set) => of_template(set),
        // The StatefulSet is being made again, or a restore has brought the pods first.
        None => state.pods.iter().find_map(|(_, pod)| of_pod(pod)),
    };
    match is_given(blueprint) {
        true => blueprint.default_image,
        false => kept.unwrap_or_else(|| image::for_new_instance(flags)),
    }
    .into()
}

pub fn check(
    blueprint: Blueprint,
    flags: &Flags,
    state: &KubeState,
    set: Option<&StatefulSet>,
) -> Result<(), Problem> {
    if blueprint.spec.replaces_container() {
        return Ok(());
    }
    let next = image::of(blueprint);
    image::check_arguments(next, flags)?;
    let master = state.resource.status.record.as_ref().and_then(|record| record.master.as_ref());
    let running = master.and_then(|master| match state.pod(&master.uid) {
        Some(pod) => of_pod(pod),
        // With no pod, only snapshots carry data.
        None => set.filter(|_| state.next_place().is_some()).and_then(of_template),
    });
    let allowed = state.resource.annotations().get(keys::ALLOW_DOWNGRADE);
    running
        .map_or(Ok(()), |running| image::check_change(running, next, allowed.map(String::as_str)))
}
