//! Why a pod is missing, does not run, or has no copy of the data.

use dragonfly_api::condition;
use dragonfly_operator::build::pod::CONTAINER;
use dragonfly_operator::instance::state::pods;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{Evidence, Fault, fault, placement};
use crate::reading::{NO_REPLY, Reading};

/// A server that is back has been OOM-killed lately, and will be again.
const LATELY: SignedDuration = SignedDuration::from_mins(10);

/// Pods that have one fault are named together.
pub fn all(evidence: &Evidence) -> Vec<Fault> {
    let mut groups = Vec::<(Vec<String>, Fault)>::new();
    for (pod, reading) in evidence.servers() {
        let found = placement::fault_of(evidence, pod)
            .or_else(|| not_running(evidence, pod))
            .or_else(|| not_serving(evidence, pod, reading));
        let Some(found) = found else { continue };
        match groups.iter_mut().find(|(_, known)| known.what == found.what) {
            Some((names, _)) => names.push(pod.name_any()),
            None => groups.push((vec![pod.name_any()], found)),
        }
    }
    let named = |(names, found): (Vec<String>, Fault)| Fault {
        what: format!("{}: {}", names.join(", "), found.what),
        ..found
    };
    missing(evidence).into_iter().chain(groups.into_iter().map(named)).collect()
}

fn missing(evidence: &Evidence) -> Option<Fault> {
    let (name, found) = (&evidence.instance.name, evidence.instance.pods.len());
    let wanted = usize::try_from(evidence.instance.spec()?.replicas)
        .ok()
        .filter(|wanted| found < *wanted)?;
    let what = format!("Only {found} of {wanted} pods exist");
    Some(match evidence.warning(name, None, &["FailedCreate"]) {
        _ if !evidence.has_stateful_set => fault(
            format!("{what}: there is no StatefulSet."),
            "A running operator makes it; its log says why not.",
        )
        .effect(),
        Some(refusal) => fault(
            format!("{what}: the cluster refuses the others."),
            "Correct the quota, policy or field that this names.",
        )
        .shown_by(refusal)
        .unless(&["PodRefused"]),
        None => fault(
            format!("{what}."),
            format!("If that lasts: {}", evidence.kubectl(format!("describe statefulset {name}"))),
        )
        .effect(),
    })
}

fn not_running(evidence: &Evidence, pod: &Pod) -> Option<Fault> {
    let status = pod.status.as_ref()?;
    let mut containers =
        status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    containers.find_map(|container| waiting(evidence, pod, container))
}

fn waiting(evidence: &Evidence, pod: &Pod, container: &ContainerStatus) -> Option<Fault> {
    let (name, state) = (pod.name_any(), container.state.as_ref()?);
    let end = [&container.state, &container.last_state]
        .into_iter()
        .find_map(|it| it.as_ref()?.terminated.as_ref());
    let is_recent = |end: &ContainerStateTerminated| {
        end.finished_at.as_ref().is_some_and(|at| Timestamp::now().duration_since(at.0) < LATELY)
    };
    let failed = end.filter(|end| match state.running {
        Some(_) => end.reason.as_deref() == Some("OOMKilled") && is_recent(end),
        None => (end.exit_code != 0 || state.waiting.is_some()) && !pods::is_terminating(pod),
    });
    let waiting = state.waiting.clone().unwrap_or_default();
    let (reason, message) =
        (waiting.reason.unwrap_or_default(), waiting.message.unwrap_or_default());
    let warning = |reasons| evidence.warning(&name, pod.uid(), reasons);
    let has_own_hook = evidence.instance.spec().is_some_and(|spec| spec.lifecycle.is_some());
    let references = &["SecretMissing", "ConfigMapMissing", "InvalidPassword"];
    Some(match (reason.as_str(), failed) {
        ("ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull", _) => {
            fault(
                format!("the image {} cannot be pulled.", container.image),
                "Correct spec.image, or name the registry's credentials in spec.imagePullSecrets.",
            )
            .shown_by(message)
        }
        ("CreateContainerConfigError" | "CreateContainerError" | "RunContainerError", _) => fault(
            format!("the container {} cannot be started.", container.name),
            "Create what this names, or correct the spec.",
        )
        .shown_by(message)
        .unless(references),
        // A server that ends at once fails the hook too.
        (_, Some(end))
            if end.exit_code != 1
                && has_own_hook
                && warning(&["FailedPostStartHook"]).is_some() =>
        {
            fault(
                "the postStart hook fails, so kubelet ends the container.",
                "Correct spec.lifecycle.postStart.",
            )
            .shown_by("kubelet reports FailedPostStartHook.")
        }
        (_, Some(end)) => ended(evidence, pod, &container.name, end),
        ("", None) => return None,
        (_, None) => {
            match warning(&["FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"]) {
                Some(why) => fault(
                    "kubelet cannot set up its volumes or its sandbox.",
                    "Create what this names, or correct the spec.",
                )
                .shown_by(why)
                .unless(references),
                None => fault(
                    format!("it is starting ({reason})."),
                    format!("If that lasts: {}", evidence.kubectl(format!("describe pod {name}"))),
                )
                .effect(),
            }
        }
    })
}

fn ended(evidence: &Evidence, pod: &Pod, container: &str, end: &ContainerStateTerminated) -> Fault {
    let log = end.message.as_deref().unwrap_or_default();
    let is_complaint = |line: &&str| {
        ["its used memory is", "ERROR", "Error", "nknown ", "Check failed"]
            .iter()
            .any(|words| line.contains(words))
            || (line.starts_with(['E', 'F']) && line.contains("] "))
    };
    let line = log.lines().find(is_complaint).or(log.lines().rfind(|line| !line.trim().is_empty()));
    let shown = match line {
        Some(line) => format!("Exit code {}, after: {line}", end.exit_code),
        None => format!(
            "Exit code {} ({}).",
            end.exit_code,
            end.reason.as_deref().unwrap_or("no reason")
        ),
    };
    let whole_log = evidence.kubectl(format!("logs {} -c {container} --previous", pod.name_any()));
    let snapshots =
        evidence.instance.condition(condition::SNAPSHOTS).filter(|it| it.status == "False");
    let is_flag = ["command line flag", "nknown environment variable", "specified for flag"]
        .iter()
        .any(|words| log.contains(words));
    let found = match pods::trouble(pod).filter(|_| log.contains(" threads, so ")) {
        _ if end.reason.as_deref() == Some("OOMKilled") => {
            let fix = "Raise spec.resources.limits.memory. If maxmemory is set, lower it, or remove it to have it derived.";
            return fault(format!("the container {container} ran out of memory."), fix)
                .shown_by("Its last process ended as OOMKilled.");
        }
        _ if container != CONTAINER => fault(
            format!("the container {container} keeps ending."),
            format!(
                "Correct it in spec.initContainers or spec.additionalContainers. Its log: {whole_log}"
            ),
        ),
        Some(fix) => fault("the server has too little memory for its threads.", fix),
        None if is_flag => fault(
            "the server refuses a flag.",
            "Correct or remove that flag in spec.args or spec.env.",
        ),
        None if pods::load_failure(pod).is_some() => fault(
            "the server cannot load its snapshot.",
            snapshots.map_or(format!("Keep the files, and read the log: {whole_log}"), |it| {
                it.message.clone()
            }),
        )
        .explains(&["SnapshotDamaged", "SnapshotTooLarge", "StorageUnreadable"]),
        None => {
            fault("the server keeps ending.", format!("Correct what the log says: {whole_log}"))
        }
    };
    found.shown_by(shown)
}

fn not_serving(
    evidence: &Evidence,
    pod: &Pod,
    reading: Result<&Reading, &String>,
) -> Option<Fault> {
    let name = pod.name_any();
    let server = match reading {
        Ok(server) => server,
        Err(why) if why == NO_REPLY => {
            let fix = "The operator replaces a master that hangs, if it has a replica. Otherwise wait for a long command to end: deleting the only pod loses the writes since its last snapshot.";
            return Some(
                fault("the server hangs.", fix)
                    .shown_by("It runs, but gave no reply inside its own pod, twice."),
            );
        }
        Err(_) => return None,
    };
    // A table that must grow is refused well before the limit.
    let full = if server.has_refused { 80 } else { 99 };
    let memory =
        server.memory.zip(server.max_memory).filter(|(used, most)| *used >= most / 100 * full);
    // The operator's two connections and ours are on the admin port, and have no limit.
    let clients = server.clients.filter(|(has, most)| server.is_open && *has >= most + 3);
    let probe = evidence.warning(&name, pod.uid(), &["Unhealthy"]);
    Some(match (memory, clients) {
        _ if server.is_loading => fault("it is loading its data.", "Wait until it has.").effect(),
        _ if !server.is_master && !server.is_linked => fault(
            "it is a replica with no link to a master.",
            "A running operator points it at the master. If it has, let the pods reach one another on port 9999.",
        )
        .effect(),
        _ if !server.is_open => fault(
            "it takes no clients: it has restarted or was fenced, and only the operator opens it.",
            "Bring the operator back, or read its log.",
        )
        .effect(),
        (Some((used, most)), _) if server.is_master && !server.evicts => fault(
            "its memory is full, so it refuses writes.",
            "Raise spec.resources.limits.memory, and maxmemory if it is set; or delete keys; or let it evict with --cache_mode.",
        )
        .shown_by(format!("It uses {} MiB, with a maxmemory of {} MiB.", used >> 20, most >> 20)),
        (_, Some((has, most))) => fault("it refuses new clients.", "Raise spec.config.maxclients, or find the client that leaks connections.")
            .shown_by(format!("It has {has} connections, with a maxclients of {most}.")),
        _ if !pods::has_condition(pod, "Ready") && evidence.instance.spec()?.custom_readiness_probe_config_map.is_some() => {
            fault("the server is well, but its readiness probe fails.", "Correct the script of spec.customReadinessProbeConfigMap.").shown_by(probe?)
        }
        _ => return None,
    })
}
