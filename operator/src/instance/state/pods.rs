//! What a Pod object says about its server.

use std::net::IpAddr;

use dragonfly_api::{PodId, keys};
use dragonfly_server::{Door, Protection};
use k8s_openapi::api::core::v1::{
    Container, ContainerStateTerminated, ContainerStatus, Pod, PodCondition,
};
use kube::ResourceExt;

use crate::build::admin_port::{NEEDS_VARIABLE, PASSWORD_VARIABLE};
use crate::build::arguments::{DEFAULT_MAX_CLIENTS, Flags, resource_variables};
use crate::build::hooks::KEEPER;
use crate::build::pod::CONTAINER;

#[derive(Debug, PartialEq)]
pub enum Membership {
    /// The instance's StatefulSet owns it, or will adopt it. With its ordinal.
    Member(u32),
    /// A StatefulSet of the instance's name owns it, but not the one that we know.
    Unsure,
    /// The same, and it is terminating: what is left of a deleted instance of this name.
    Former,
    Foreign,
}

/// Empties the large parts of a pod that the operator never reads.
pub fn drop_unread(pod: &mut Pod) {
    pod.annotations_mut().retain(|key, _| !key.contains("velero.io/"));
    let Some(spec) = &mut pod.spec else { return };
    (spec.affinity, spec.tolerations, spec.topology_spread_constraints) = (None, None, None);
    spec.containers.retain(|container| container.name == CONTAINER);
    for server in &mut spec.containers {
        (server.liveness_probe, server.readiness_probe, server.startup_probe) = (None, None, None);
        server.ports = None;
        let Some(hooks) = &mut server.lifecycle else { continue };
        hooks.pre_stop = None;
        let command =
            hooks.post_start.as_mut().and_then(|hook| hook.exec.as_mut()?.command.as_mut());
        command.into_iter().for_each(|words| words.retain(|word| word == KEEPER));
    }
    spec.volumes.iter_mut().for_each(|volumes| volumes.retain(|volume| volume.projected.is_none()));
    for status in pod.status.iter_mut().flat_map(|status| &mut status.container_statuses).flatten()
    {
        (status.volume_mounts, status.allocated_resources) = (None, None);
    }
}

/// The number in a name of the form `<stem>-<number>`.
pub fn ordinal(name: &str, stem: &str) -> Option<u32> {
    let text = name.strip_prefix(stem)?.strip_prefix('-')?;
    text.parse().ok().filter(|ordinal: &u32| ordinal.to_string() == text)
}

/// For a pod that has the labels which the instance's Services share.
pub fn membership(pod: &Pod, instance: &str, stateful_set_uid: Option<&str>) -> Membership {
    let is_selected = pod.labels().get(keys::PART_OF).is_some_and(|part| part == "dragonfly");
    let Some(ordinal) = ordinal(&pod.name_any(), instance).filter(|_| is_selected) else {
        return Membership::Foreign;
    };
    match pod.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        None => Membership::Member(ordinal),
        Some(owner) if Some(owner.uid.as_str()) == stateful_set_uid => Membership::Member(ordinal),
        Some(owner) if owner.kind == "StatefulSet" && owner.name == instance => {
            if is_terminating(pod) { Membership::Former } else { Membership::Unsure }
        }
        Some(_) => Membership::Foreign,
    }
}

pub fn id(pod: &Pod) -> PodId {
    PodId { name: pod.name_any(), uid: pod.uid().unwrap_or_default() }
}

pub fn is_terminating(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

/// A pod that has ended keeps its address in its status, but another pod may have it by now.
pub fn ip(pod: &Pod) -> Option<IpAddr> {
    let status = pod
        .status
        .as_ref()
        .filter(|status| !matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")))?;
    status.pod_ip.as_ref()?.parse().ok()
}

pub fn protection(pod: &Pod) -> Protection {
    let variable =
        |name| container(pod)?.env.as_ref()?.iter().rfind(|variable| variable.name == name);
    let Some(needs) = variable(NEEDS_VARIABLE) else { return Protection::default() };
    let source = variable(PASSWORD_VARIABLE)
        .and_then(|password| password.value_from.as_ref()?.secret_key_ref.as_ref());
    Protection {
        password_key: source.map(|source| source.key.clone()),
        tls: needs.value.as_deref() == Some("tls"),
    }
}

pub fn server_status(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|status| status.name == CONTAINER)
}

pub fn is_running(pod: &Pod) -> bool {
    server_status(pod).and_then(|status| status.state.as_ref()?.running.as_ref()).is_some()
}

/// Whether kubelet has seen the server's process end, and has not started another.
pub fn has_ended(pod: &Pod) -> bool {
    let state = server_status(pod).and_then(|status| status.state.as_ref());
    state.is_some_and(|state| {
        state.terminated.is_some()
            || state
                .waiting
                .as_ref()
                .is_some_and(|waiting| waiting.reason.as_deref() == Some("CrashLoopBackOff"))
    })
}

pub fn has_condition(pod: &Pod, type_: &str) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == type_ && condition.status == "True")
}

pub fn container(pod: &Pod) -> Option<&Container> {
    pod.spec.as_ref()?.containers.iter().find(|container| container.name == CONTAINER)
}

pub fn flags(pod: &Pod) -> Flags {
    let server = container(pod);
    let words: Vec<_> = server
        .iter()
        .flat_map(|server| server.command.iter().chain(&server.args).flatten())
        .cloned()
        .collect();
    let env = server.and_then(|server| server.env.as_deref()).unwrap_or_default();
    // A bucket path that holds the namespace is another one in a clone.
    let namespace = env.iter().filter_map(|variable| {
        let field = variable.value_from.as_ref()?.field_ref.as_ref()?;
        Some((
            variable.name.clone(),
            pod.namespace().filter(|_| field.field_path == "metadata.namespace")?,
        ))
    });
    let mut known = resource_variables(env, server.and_then(|server| server.resources.as_ref()));
    known.extend(namespace);
    Flags::new(&words, env, &known)
}

/// None for a pod whose server container is not this operator's.
pub fn scripts_version(pod: &Pod) -> Option<u32> {
    let stated = pod.annotations().get(keys::SCRIPTS_VERSION).and_then(|text| text.parse().ok());
    stated.or(pod.annotations().contains_key(keys::MAX_CLIENTS).then_some(1))
}

/// Whether a script in it will tell how old its snapshot is.
pub fn dates_snapshot(pod: &Pod) -> bool {
    let hook = container(pod).and_then(|server| {
        server.lifecycle.as_ref()?.post_start.as_ref()?.exec.as_ref()?.command.as_ref()
    });
    hook.is_some_and(|command| command.iter().any(|word| word == KEEPER))
}

/// How the server's last process ended.
pub fn last_end(pod: &Pod) -> Option<&ContainerStateTerminated> {
    let server = server_status(pod)?;
    [&server.state, &server.last_state].into_iter().find_map(|it| it.as_ref()?.terminated.as_ref())
}

/// The end of the log of the server's last process, if that gave up. It is not for the status.
pub fn last_words(pod: &Pod) -> Option<&str> {
    last_end(pod).filter(|end| end.exit_code == 1)?.message.as_deref()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoadFailure {
    Unreadable,
    TooLarge,
    Damaged,
}

/// Why the server's last process could not load its snapshot.
pub fn load_failure(pod: &Pod) -> Option<LoadFailure> {
    let log = last_words(pod)?;
    // A damaged summary ends the process with no word after the one that it is loading.
    let is_damaged = log.contains("Rdb load failed")
        || log.contains("Failed to load snapshot")
        || log.lines().last().is_some_and(|line| line.contains("] Loading "));
    match () {
        () if log.contains("its used memory is") => Some(LoadFailure::TooLarge),
        () if log.contains("Failed to load snapshot with error") => Some(LoadFailure::Unreadable),
        () => is_damaged.then_some(LoadFailure::Damaged),
    }
}

/// The scheduler's verdict, while it finds no node.
pub fn unscheduled(pod: &Pod) -> Option<&PodCondition> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False")
}

/// Whether the scheduler says that some node would do, but for where the pod's volume is.
pub fn is_kept_by_volume(pod: &Pod) -> bool {
    unscheduled(pod).and_then(|verdict| verdict.message.as_deref()).is_some_and(|message| {
        ["volume node affinity conflict", "PersistentVolume's node affinity"]
            .iter()
            .any(|words| message.contains(words))
    })
}

/// The PVCs that the StatefulSet made for this pod alone.
pub fn own_pvcs(pod: &Pod) -> impl Iterator<Item = &str> {
    let name = pod.name_any();
    pvcs(pod).filter(move |(volume, pvc)| *pvc == format!("{volume}-{name}")).map(|(_, pvc)| pvc)
}

pub fn door(pod: &Pod) -> Door {
    let flags = flags(pod);
    let stated = pod
        .annotations()
        .get(keys::MAX_CLIENTS)
        .map(String::as_str)
        .or_else(|| flags.value("maxclients"));
    Door {
        max_clients: stated
            .and_then(|limit| limit.parse().ok())
            .filter(|limit| *limit > 0)
            .unwrap_or(DEFAULT_MAX_CLIENTS),
        partial_sync: !flags.is_switched_off("replica_partial_sync"),
    }
}

/// Each PVC's name, after its volume's.
pub fn pvcs(pod: &Pod) -> impl Iterator<Item = (&str, &str)> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes.filter_map(|volume| {
        Some((&*volume.name, &*volume.persistent_volume_claim.as_ref()?.claim_name))
    })
}

/// Velero's init container stays in the spec after it has finished.
pub fn is_restoring(pod: &Pod) -> bool {
    let statuses =
        || pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
    let has_finished = |name: &str| {
        let mut ends = statuses()
            .filter(|status| status.name == name)
            .filter_map(|status| status.state.as_ref()?.terminated.as_ref());
        ends.any(|end| end.exit_code == 0)
    };
    let mut first = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten());
    first.any(|container| {
        ["restore-wait", "restic-wait"].contains(&&*container.name)
            && !has_finished(&container.name)
    })
}

pub fn node(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

/// Kubernetes' word for why the pod does not run, such as `ImagePullBackOff`.
pub fn trouble(pod: &Pod) -> Option<String> {
    let threads = last_words(pod)
        .and_then(|log| log.split_once(" threads, so ")?.0.rsplit(' ').next()?.parse::<u32>().ok());
    if let Some(threads) = threads {
        let needed = threads.saturating_mul(256);
        return Some(format!(
            "its {threads} threads need a maxmemory of {needed} MiB; raise that, or lower --proactor_threads in spec.args"
        ));
    }
    let status = pod.status.as_ref()?;
    let mut containers =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let waiting =
        containers.find_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.clone());
    unscheduled(pod).and_then(|condition| condition.reason.clone()).or(waiting)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn membership_of(name: &str, owner: Option<(&str, &str, &str)>) -> Membership {
        let owners: Vec<Value> = owner.iter().map(|(kind, name, uid)| json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true})).collect();
        let pod =
            serde_json::from_value(json!({"metadata": {"name": name, "labels": {keys::PART_OF: "dragonfly"}, "ownerReferences": owners}}))
                .unwrap();
        membership(&pod, "cache", Some("ours"))
    }

    #[test]
    fn labels_alone_do_not_make_a_member() {
        assert_eq!(
            membership_of("cache-2", Some(("StatefulSet", "cache", "ours"))),
            Membership::Member(2)
        );
        assert_eq!(membership_of("cache-2", None), Membership::Member(2));
        assert_eq!(
            membership_of("cache-2", Some(("StatefulSet", "cache", "former"))),
            Membership::Unsure
        );
        assert_eq!(
            membership_of("cache-2", Some(("ReplicaSet", "cache", "other"))),
            Membership::Foreign
        );
        for name in ["cache-debug", "cache-1-0", "cache-02", "cache"] {
            assert_eq!(membership_of(name, None), Membership::Foreign, "{name}");
        }
    }
}
