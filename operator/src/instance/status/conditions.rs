//! Each condition's reason and message. No message holds a number that moves by itself.

use dragonfly_api::{condition, given, keys};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::Facts;
use super::sizing::mebibytes;
use crate::build::{self, pod::SNAPSHOT_VOLUME, usable};
use crate::instance::state::pods;
use crate::k8s::condition::{Finding, finding, list, no, yes};
use dragonfly_planner::{Member, Report, SyncState, Verdict, Wait};
use dragonfly_server::{CLIENT_PORT, ENDS_ON_FAILED_LOAD, OLDEST_VERSION, SHOWS_OFFSET};

pub const ROLLING_OUT: &str = "RollingOut";
const OPEN_THE_PORT: &str = "Let the operator reach port 9999 of the pods: look at the NetworkPolicies of both namespaces, and at any service mesh.";

fn how_to_elect(facts: &Facts) -> String {
    let (name, epoch) = (&facts.seen.name, facts.seen.latest_record().epoch);
    let namespace = facts.state.resource.namespace().unwrap_or_default();
    format!(
        "kubectl -n {namespace} annotate --overwrite dragonfly {name} {}=<pod>@{epoch}",
        keys::ELECT
    )
}

/// Why clients get nothing from the master, though the Service leads to it.
fn unusable(facts: &Facts) -> Option<String> {
    let Verdict::Master { pod, .. } = &facts.plan.verdict else { return None };
    let (spec, server) = (facts.state.resource.spec.as_ref().ok()?, facts.servers.get(&pod.uid)?);
    let cure = match server.port {
        _ if server.lacks_slots => {
            "with --cluster_mode=yes it refuses every key until it is given slots; remove that flag, or use --cluster_mode=emulated"
        }
        Some(port) if port != CLIENT_PORT && !usable::has_proxy(spec) => usable::WRONG_PORT,
        _ => usable::obstacle(spec, &pods::flags(facts.state.pod(&pod.uid)?))?,
    };
    Some(format!("Clients cannot use {}: {cure}.", pod.name))
}

pub fn available(facts: &Facts) -> Finding {
    if let Some(why) = unusable(facts) {
        return no("ServiceUnusable", why);
    }
    let problem = facts.applied.and_then(|applied| applied.problems.first());
    match (&facts.plan.verdict, problem) {
        (Verdict::Master { pod, routed: true, .. }, _) => match facts.seen.member(pod) {
            Some(master) if master.ready || master.terminating => {
                yes("MasterServing", format!("{} takes writes.", pod.name))
            }
            _ => no(
                "MasterNotReady",
                format!(
                    "{} is the master, but the Service leaves it out until its pod is Ready.",
                    pod.name
                ),
            ),
        },
        (Verdict::Master { .. }, Some(problem)) if facts.seen.routes.is_empty() => {
            no(problem.reason, problem.to_string())
        }
        (Verdict::Master { pod, .. }, _) => {
            no("Routing", format!("The Service is being pointed at {}.", pod.name))
        }
        (Verdict::Standby { source, .. }, _) => no(
            "Standby",
            format!(
                "The instance follows {source}, and serves only reads. Remove spec.replicaOf to promote it."
            ),
        ),
        (Verdict::Promoting(pod), _) => {
            no("FailingOver", format!("{} is being promoted.", pod.name))
        }
        (Verdict::Waiting(_), Some(problem)) if facts.seen.members.is_empty() => {
            no(problem.reason, problem.to_string())
        }
        (Verdict::Waiting(_), _) if facts.seen.wanted == 0 => {
            no("ScaledToZero", "spec.replicas is 0.")
        }
        (Verdict::Waiting(wait), _) => waiting(facts, wait),
    }
}

fn waiting(facts: &Facts, wait: &Wait) -> Finding {
    let or_choose = |reason, text: String| {
        no(reason, format!("{text} To go on without waiting: {}", how_to_elect(facts)))
    };
    match wait {
        Wait::Adoption => no("Adopting", "The instance's objects are being taken over."),
        Wait::Bootstrap => super::backups::bootstrap(facts),
        Wait::Unpausing => {
            no("Paused", "No master serves, and none is elected until spec.paused is unset.")
        }
        Wait::Pods if facts.seen.members.iter().any(|pod| is_blocked(facts, pod)) => no(
            "AdminPortBlocked",
            format!("No pod answers: {}. {OPEN_THE_PORT}", list(shortfalls(facts), "; ")),
        ),
        Wait::Pods => {
            no("NoPodRunning", format!("No pod answers: {}.", list(shortfalls(facts), "; ")))
        }
        Wait::Unanswered(pod) => finding(
            None,
            "MasterNotAnswering",
            format!("{pod} does not answer. It is replaced if that lasts."),
        ),
        Wait::Blocked(pod) => finding(
            None,
            "AdminPortBlocked",
            format!(
                "{pod} does not answer on port 9999, but its pod is Ready and nothing else says that it has failed, so it stays the master. {OPEN_THE_PORT}"
            ),
        ),
        Wait::OnlyDamaged(pods) => or_choose(
            "SnapshotDamaged",
            format!(
                "The only data is a damaged snapshot that lacks a shard's file, on {}. Put the file back, or move the snapshot away so that an older one is loaded, and delete the pod. Going on serves only some of the keys.",
                list(pods, ", ")
            ),
        ),
        Wait::Loading(pods) => or_choose(
            "WaitingForLoad",
            format!("Still loading, and may hold the best data: {}.", list(pods, ", ")),
        ),
        Wait::Restoring(pods) => or_choose(
            "WaitingForRestore",
            format!("Velero is still filling the volumes of {}.", list(pods, ", ")),
        ),
        Wait::UnprovenEmptiness => or_choose(
            "NoSafeSuccessor",
            format!(
                "Every pod is empty, and a server before {ENDS_ON_FAILED_LOAD} starts so when it cannot read its bucket. Look at their logs, and delete them to load again."
            ),
        ),
        Wait::Absent(pods) => or_choose(
            "WaitingForPods",
            format!(
                "Waiting up to {:?} for pods that may hold the best data: {}.",
                facts.seen.timeouts.cold_start,
                list(pods, ", ")
            ),
        ),
        Wait::OnlyOlderCopies(pod) => or_choose(
            "NoSafeSuccessor",
            format!("The master {pod} cannot be reached, and every pod that can has older data."),
        ),
        Wait::PendingFollow(pod) => or_choose(
            "NoSafeSuccessor",
            format!(
                "{pod} has the best data, but a REPLICAOF that may yet empty it has not returned."
            ),
        ),
        Wait::OnlyFragments(pods) => or_choose(
            "NoSafeSuccessor",
            format!(
                "The master was lost during a full sync. What is left may be partial, or not its data: {}. A pod that is deleted loads its own snapshot, if it has one.",
                list(pods, ", ")
            ),
        ),
    }
}

/// Whether kubelet sees its server run, while the operator has no way to it.
fn is_blocked(facts: &Facts, member: &Member) -> bool {
    let runs = facts.state.pod(&member.id.uid).is_some_and(pods::is_running);
    match member.report {
        Report::Blocked(_) => runs,
        Report::Silent(_) => runs && !member.was_reached,
        _ => false,
    }
}

/// What keeps each wanted pod from counting.
fn shortfalls<'a>(facts: &'a Facts) -> impl Iterator<Item = String> + 'a {
    (0..facts.seen.wanted).filter_map(|ordinal| {
        let state = match facts.members().find(|(member, _)| member.ordinal == ordinal) {
            Some((member, state)) => shortfall(facts, member, state)?,
            None => "has not been created (see the StatefulSet's events)".into(),
        };
        Some(format!("{}-{ordinal} {state}", facts.seen.name))
    })
}

fn shortfall(facts: &Facts, member: &Member, state: SyncState) -> Option<String> {
    let because =
        |text: &str, why: Option<String>| why.map_or(text.into(), |why| format!("{text} ({why})"));
    let uid = &member.id.uid;
    Some(match state {
        _ if member.terminating => "is terminating".into(),
        _ if member.restoring => "waits for Velero to fill its volume".into(),
        SyncState::Synced
            if member.ready
                && member.marks.role.is_some()
                && member.server().is_some_and(|server| server.open) =>
        {
            return None;
        }
        SyncState::Synced => "is not Ready".into(),
        SyncState::Syncing => "is syncing".into(),
        SyncState::Disconnected => "has no link to the master".into(),
        SyncState::Detached if facts.servers.get(uid).is_some_and(|server| server.cannot_follow) => {
            "cannot connect to its master (a NetworkPolicy must allow its egress to that port, 9999 within an instance)".into()
        }
        SyncState::Detached => "does not follow the master yet".into(),
        SyncState::Loading => "is loading its snapshot".into(),
        SyncState::Down => {
            let pod = facts.state.pod(uid);
            because("is not running", pod.and_then(|pod| lost_volume(facts, pod).or(pods::trouble(pod))))
        }
        SyncState::Unreachable if is_blocked(facts, member) => {
            "runs, but its port 9999 is blocked for the operator".into()
        }
        SyncState::Unreachable => because(
            "does not answer on port 9999",
            facts.servers.get(uid).and_then(|server| server.complaint.clone()),
        ),
    })
}

/// Advice that deletes data is given only while a master has it.
fn lost_volume(facts: &Facts, pod: &Pod) -> Option<String> {
    let pvcs = list(pods::own_pvcs(pod).map(|pvc| format!("pvc/{pvc}")), " ");
    let stuck = format!("Unschedulable: no node that it may run on has the volume of {pvcs}");
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let is_spare = matches!(facts.plan.verdict, Verdict::Master { .. })
        && !facts.seen.latest_record().passed_over.contains(&name);
    (pods::is_kept_by_volume(pod) && !pvcs.is_empty()).then(|| match is_spare {
        true => format!("{stuck}. If that node is gone for good, set spec.failover.lostVolumeTimeout, or run: kubectl -n {namespace} delete {pvcs} pod/{name}"),
        false => format!("{stuck}, which may have the best data. Bring its node back"),
    })
}

pub fn ready(facts: &Facts, available: &Finding) -> Finding {
    let surplus = facts.seen.members.iter().filter(|member| member.ordinal >= facts.seen.wanted);
    let describe_surplus =
        |member: &Member| match facts.seen.latest_record().passed_over.contains(&member.id.name) {
            true => format!(
                "{} stays, as it may have better data; to give that up, name the master in {}",
                member.id.name,
                how_to_elect(facts)
            ),
            false => format!("{} is being removed", member.id.name),
        };
    let unfinished = list(shortfalls(facts).chain(surplus.map(describe_surplus)), "; ");
    match &facts.plan.verdict {
        Verdict::Waiting(Wait::Pods) if facts.seen.wanted == 0 && unfinished.is_empty() => {
            yes("ScaledToZero", "No pod is wanted.")
        }
        Verdict::Standby { source, .. } if unfinished.is_empty() => {
            yes("StandbySynced", format!("Every pod is synced with {source}."))
        }
        Verdict::Standby { source, .. } => no(
            "StandbyNotSynced",
            format!(
                "{unfinished}. If that lasts, check that the pods can reach and log in to {source}, and that it is no Redis whose RDB format is later than 12; their logs have the cause."
            ),
        ),
        _ if available.holds != Some(true) => Finding { holds: Some(false), ..available.clone() },
        Verdict::Master { held_aside, .. } if !held_aside.is_empty() => {
            let (pods, how) = (list(held_aside, ", "), how_to_elect(facts));
            no(
                "DataHeldAside",
                format!(
                    "{pods} came late, with data that may be better than what the master started from. Name the pod whose data is to be kept; the other's is overwritten: {how}"
                ),
            )
        }
        _ if !unfinished.is_empty() => no("ReplicasNotReady", format!("{unfinished}.")),
        _ => yes("AllSynced", "The master serves, and every replica is synced."),
    }
}

pub fn spec_applied(facts: &Facts) -> Finding {
    let resource = &facts.state.resource;
    if facts.seen.paused {
        return finding(
            None,
            "Paused",
            "spec.paused is set: nothing is changed, and nothing fails over.",
        );
    }
    let Some(applied) = facts.applied.filter(|applied| applied.is_for(resource)) else {
        // A new leader has yet to check what the last one found.
        let known = resource
            .status
            .condition(condition::SPEC_APPLIED)
            .filter(|known| known.observed_generation == resource.metadata.generation);
        return match known.filter(|known| known.status != "Unknown") {
            Some(known) => finding(Some(known.status == "True"), &known.reason, &known.message),
            None => finding(None, "Applying", "The spec is being applied."),
        };
    };
    if facts.seen.source.is_some() && matches!(facts.plan.verdict, Verdict::Master { .. }) {
        return no(
            "HasOwnData",
            "spec.replicaOf: following would erase this instance's data. Remove the field, or empty the instance with FLUSHALL.",
        );
    }
    if let Some((pod, error)) = facts.failed_save {
        let give_up = match facts.seen.wanted {
            0 => format!("scale statefulset {} --replicas=0", facts.seen.name),
            _ => format!("delete pod {pod}"),
        };
        return no(
            "SaveFailed",
            format!(
                "spec.snapshot: the change is held, since {pod} cannot save and would lose its writes: {error}. Free or enlarge the volume, and it goes on. Or set spec.replicas to 2, so that a replica carries the data. To lose those writes: kubectl -n {} {give_up}",
                resource.namespace().unwrap_or_default()
            ),
        );
    }
    if let Some(most) = facts.too_small.filter(|_| applied.problems.is_empty()) {
        return no(
            "DataDoesNotFit",
            format!(
                "spec.resources.limits.memory: the change is held, since a new pod could load only {} and the master holds more. Raise the limit or maxmemory, or delete keys, and it goes on.",
                mebibytes(most)
            ),
        );
    }
    match applied.problems.first() {
        Some(first) => no(first.reason, list(&applied.problems, ". ")),
        None => yes(
            "Applied",
            format!("The objects are as the spec asks.{}", caveats(facts).unwrap_or_default()),
        ),
    }
}

fn caveats(facts: &Facts) -> Option<String> {
    let spec = facts.state.resource.spec.as_ref().ok()?;
    let mut caveats = String::new();
    let ignored = build::ignored_labels(&facts.seen.name, spec);
    if !ignored.is_empty() {
        caveats += &format!(
            " On the pods, {} keep the values that the selectors need.",
            list(ignored, ", ")
        );
    }
    let claim =
        spec.snapshot.as_ref().and_then(|snapshot| snapshot.persistent_volume_claim_spec.as_ref());
    let asked = claim.and_then(|claim| claim.storage_class_name.as_deref());
    let mut classes = facts
        .state
        .pvcs_for(SNAPSHOT_VOLUME)
        .filter_map(|(_, pvc)| pvc.spec.as_ref()?.storage_class_name.as_deref());
    if let Some(class) = classes.find(|class| asked.is_some_and(|asked| asked != *class)) {
        caveats += &format!(
            " Existing PVCs keep the storage class {class}; if a restore mapped it, name it in spec.snapshot.persistentVolumeClaimSpec too."
        );
    }
    let admits_outside =
        spec.network_policy.iter().flat_map(|it| &it.clients).any(|it| it.ip_block.is_some());
    let is_shut_out = spec.service_spec.iter().chain(&spec.read_service).any(|service| {
        let keeps_address = given(&service.external_traffic_policy) == Some("Local");
        given(&service.type_).is_some_and(|type_| type_ != "ClusterIP")
            && (service.load_balancer_source_ranges.is_empty() || !keeps_address)
    });
    if spec.network_policy_enabled && is_shut_out && !admits_outside {
        caveats += " The NetworkPolicy may keep out clients from outside the cluster; add an ipBlock to spec.networkPolicy.clients.";
    }
    Some(caveats)
}

fn pods_where(facts: &Facts, test: impl Fn(&Member, &Pod) -> bool) -> Option<String> {
    let matches =
        |member: &&Member| facts.state.pod(&member.id.uid).is_some_and(|pod| test(member, pod));
    Some(list(facts.seen.members.iter().filter(matches).map(|member| &member.id.name), ", "))
        .filter(|names| !names.is_empty())
}

pub fn up_to_date(facts: &Facts) -> Finding {
    let seen = facts.seen;
    if facts.state.revision.is_none() {
        return finding(None, "InvalidSpec", "The spec cannot be read.");
    }
    let Some(outdated) =
        pods_where(facts, |member, _| member.outdated || facts.is_resizing(member))
    else {
        let is_older = |version| version < build::hooks::SCRIPTS_VERSION;
        let older = pods_where(facts, |_, pod| pods::scripts_version(pod).is_some_and(is_older));
        let note = older.map(|pods| {
            format!(
                " These keep an older operator's probes and hooks until they are replaced: {pods}."
            )
        });
        return yes(
            "PodsCurrent",
            format!("Every pod was made from the current spec.{}", note.unwrap_or_default()),
        );
    };
    let waits = |reason, why: &str| no(reason, format!("Outdated: {outdated}. {why}."));
    let unfinished = list(shortfalls(facts), "; ");
    match facts.applied.filter(|applied| applied.is_for(&facts.state.resource)) {
        _ if seen.paused => waits("RolloutPaused", "Unset spec.paused to go on"),
        _ if seen.rollout.paused => waits("RolloutPaused", "Unset spec.rollout.paused to go on"),
        Some(applied)
            if applied.pods_held_back
                || facts.failed_save.is_some()
                || facts.too_small.is_some() =>
        {
            waits("RolloutBlocked", "The spec is not applied: see the SpecApplied condition")
        }
        _ if seen.members.iter().all(|member| !member.outdated) => {
            waits("Resizing", "They are resized in place, the master last")
        }
        _ if !unfinished.is_empty() => waits(ROLLING_OUT, &format!("Waiting, since {unfinished}")),
        _ => waits(ROLLING_OUT, "Replicas go first, and the master after a handover"),
    }
}

pub fn protected(facts: &Facts) -> Finding {
    if !facts.state.foreign_pods.is_empty() {
        let pods = list(facts.state.foreign_pods.iter().map(|pod| pod.name_any()), ", ");
        return no(
            "StrangerPods",
            format!(
                "These pods carry this instance's labels but are not its own: {pods}. They are left alone, and kept out of its Services. Change their label app."
            ),
        );
    }
    let version =
        |member: &Member| facts.servers.get(&member.id.uid).and_then(|server| server.version);
    if let Some(pods) = pods_where(facts, |member, _| {
        version(member).is_some_and(|version| version < OLDEST_VERSION)
    }) {
        let oldest = facts.seen.members.iter().filter_map(version).min();
        let risk = match oldest < Some(SHOWS_OFFSET) {
            true => "failover may pick a worse copy or none",
            false => "a second failure during a failover can leave a worse copy as the master",
        };
        return no(
            "ServerTooOld",
            format!(
                "spec.image: the server is older than {OLDEST_VERSION} on {pods}, so {risk}; use {OLDEST_VERSION} or later."
            ),
        );
    }
    if let Some(pods) = pods_where(facts, |member, _| !member.has_door) {
        let lack = "take clients as soon as they start, so a restarted master can serve an empty copy, and they have no hook that waits for a handover";
        return no(
            "NoDoor",
            format!(
                "These pods {lack}: {pods}. Their dragonfly container is not this operator's: remove it from spec.additionalContainers if it is there, or else ask for a restart with the annotation {}.",
                keys::RESTART
            ),
        );
    }
    let custom = facts
        .state
        .resource
        .spec
        .as_ref()
        .ok()
        .and_then(|spec| spec.custom_readiness_probe_config_map.as_ref());
    if custom.is_some_and(|map| !map.name.is_empty())
        && facts.seen.members.iter().any(|member| member.marks.gate.is_none())
    {
        return no(
            "CustomReadinessProbe",
            "spec.customReadinessProbeConfigMap: a pod may be Ready before it is synced, so a drain can take the only complete copy; set spec.enableReplicationReadinessGate.",
        );
    }
    let spec = facts.state.resource.spec.as_ref();
    let has_read_service = spec.is_ok_and(|it| it.read_service.is_some() && it.shard_of.is_none());
    if has_read_service && facts.servers.values().any(|server| server.is_clustered) {
        return no(
            "ReadServiceInClusterMode",
            "spec.readService: with --cluster_mode=emulated, a replica sends cluster clients to the master's admin port 9999. Let those start from the master's Service, which names the replicas too, and remove this field.",
        );
    }
    yes("Protected", "The pods have all that the guarantees need.")
}
