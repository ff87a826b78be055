//! The scripts that run when a pod starts, stops and is backed up.

use dragonfly_api::{DragonflySpec, given};
use k8s_openapi::api::core::v1::{ExecAction, Lifecycle, LifecycleHandler};
use serde_json::json;

use super::Blueprint;
use super::pod::CONTAINER;

/// Raised with each change to a script. Pods carry it as an annotation, and those that were made
/// before there was one have version 1. No pod is restarted for it.
pub const SCRIPTS_VERSION: u32 = 3;
/// Defines `ask`, which sends commands to the pod's own admin port.
pub const ADMIN: &str = include_str!("scripts/admin.sh");
const HOLD: &str = include_str!("scripts/snapshot-hold.sh");
const CLIENT_CA: &str = include_str!("scripts/client-ca.sh");
const KEEP_RUNNING: &str = include_str!("scripts/keep-running.sh");
const DOOR: &str = include_str!("scripts/door.sh");
const SELF_FENCE: &str = include_str!("scripts/self-fence.sh");
const SNAPSHOTS: &str = include_str!("scripts/snapshots.sh");
const PRE_STOP: &str = include_str!("scripts/pre-stop.sh");
const BACKUP: &str = include_str!("scripts/backup-hook.sh");
/// In seconds. With no operator, every deletion of a master takes this long.
const LONGEST_HOLD: i64 = 60;
/// The `$0` of a `postStart` hook that reports the age of the pod's snapshot.
pub const KEEPER: &str = "snapshot-keeper";

fn shell(scripts: &[&str], name: &str, argument: impl ToString) -> Vec<String> {
    let script = ADMIN.to_owned() + &scripts.concat();
    ["/bin/sh", "-c", &script, name, &argument.to_string()].map(String::from).into()
}

/// A pod ends as soon as it has saved, so a long period costs nothing.
pub(super) fn grace_period(spec: &DragonflySpec, saves: bool) -> i64 {
    spec.termination_grace_period_seconds.unwrap_or(if saves { 600 } else { 30 })
}

pub(super) fn lifecycle(Blueprint { spec, service, .. }: Blueprint, saves: bool) -> Lifecycle {
    let keep = spec.snapshot.as_ref().and_then(|snapshot| snapshot.keep).unwrap_or(0);
    let has_authority =
        spec.authentication.as_ref().is_some_and(|auth| auth.client_ca_cert_secret.is_some());
    let authority = if has_authority { CLIENT_CA } else { "" };
    let post_start = match saves {
        true => shell(&[HOLD, DOOR, KEEP_RUNNING, SELF_FENCE, authority, SNAPSHOTS], KEEPER, keep),
        false => shell(&[HOLD, DOOR, KEEP_RUNNING, SELF_FENCE, authority], "self-fence", ""),
    };
    // The final snapshot needs the rest.
    let hold = (grace_period(spec, saves) / 3).min(LONGEST_HOLD);
    let mut pre_stop = shell(&[HOLD, DOOR, PRE_STOP], "pre-stop", hold);
    pre_stop.push(service.into());
    let own = spec.lifecycle.clone().unwrap_or_default();
    let post_start = beside(post_start, own.post_start, "");
    let pre_stop = beside(pre_stop, own.pre_stop, &format!("timeout -s KILL {hold}"));
    let run = |command| {
        let exec = Some(ExecAction { command: Some(command) });
        Some(LifecycleHandler { exec, ..Default::default() })
    };
    Lifecycle { post_start: run(post_start), pre_stop: run(pre_stop), stop_signal: None }
}

/// Runs the user's hook at the same time as ours, and ends as theirs does. Its words stay arguments.
fn beside(mut ours: Vec<String>, theirs: Option<LifecycleHandler>, limit: &str) -> Vec<String> {
    let Some(theirs) = theirs else { return ours };
    let sleep = theirs.sleep.map(|sleep| vec!["sleep".into(), sleep.seconds.to_string()]);
    let words = theirs.exec.and_then(|exec| exec.command).or(sleep).unwrap_or_default();
    if let [_, _, script, _, arguments @ ..] = &mut ours[..] {
        let count = arguments.len();
        *script = format!("(shift {count} && exec {limit} \"$@\") &\n(\n{script})\nwait $!\n");
    }
    [ours, words].concat()
}

pub(super) fn velero_annotations(spec: &DragonflySpec) -> Vec<(String, String)> {
    let snapshot = spec.snapshot.clone().unwrap_or_default();
    let Some(hook) = snapshot.velero_hook else { return Vec::new() };
    let is_shared = given(&snapshot.existing_persistent_volume_claim_name).is_some()
        || given(&snapshot.dir).is_some_and(|dir| dir.contains("://"));
    let command = shell(&[HOLD, BACKUP], "backup-hook", if is_shared { "shared" } else { "own" });
    [
        ("container", CONTAINER.into()),
        ("command", json!(command).to_string()),
        ("timeout", hook.timeout),
    ]
    .map(|(key, value)| (format!("pre.hook.backup.velero.io/{key}"), value))
    .into()
}
