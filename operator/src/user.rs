//! Writes each `DragonflyUser`'s status from what its instances report.

use std::collections::BTreeMap;
use std::time::Duration;

use dragonfly_api::{DragonflyUser, DragonflyUserStatus, UserOnInstance, condition};
use futures::{Stream, StreamExt};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::core::Selector;
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use kube::{Resource, ResourceExt};
use tracing::warn;

use crate::instance::server_config::selects;
use crate::instance::state::Context;
use crate::instance::state::reports::UserReport;
use crate::k8s::condition::{Finding, list, no, stamp, yes};
use crate::k8s::request::{self, APPLY};
use crate::k8s::retry::Retry;
use crate::k8s::{Key, events};

/// `due` gives the namespaces to look at.
pub async fn write_statuses(context: &Context, due: impl Stream<Item = ScheduleRequest<String>>) {
    let mut retry = Retry::new(Duration::from_millis(50), Duration::from_secs(5));
    let mut due = std::pin::pin!(scheduler(due));
    while let Some(namespace) = due.next().await {
        let (key, mut has_failed) = (Key { namespace, name: String::new() }, false);
        for user in context.users.of(&key) {
            let Err(error) = write(context, &key, &user).await else { continue };
            if !error.is_stale_view() {
                warn!(%error, user = user.name_any(), "cannot write a user's status; trying on");
            }
            has_failed = true;
        }
        match has_failed {
            true => context.user_reports.enqueue(&key.namespace, retry.next_delay()),
            false => retry.reset(),
        }
    }
}

async fn write(context: &Context, key: &Key, user: &DragonflyUser) -> Result<(), request::Error> {
    let Some(reports) = reports(context, key, user) else { return Ok(()) };
    let before = user.status.clone().unwrap_or_default();
    let (finding, was) = (describe(user, &reports), before.conditions.first());
    let is_news = was.is_none_or(|was| was.message != finding.message);
    let is_warning =
        !["AllPodsHaveIt", "PodsBehind", "NoInstance"].contains(&finding.reason.as_str());
    let event =
        (is_news && is_warning).then(|| events::warning(&finding.reason, finding.message.clone()));
    let status = DragonflyUserStatus {
        observed_generation: user.metadata.generation,
        conditions: vec![stamp(
            condition::READY,
            finding,
            was,
            user.metadata.generation,
            Timestamp::now(),
        )],
        instances: reports
            .into_iter()
            .map(|(name, report)| UserOnInstance { name, pods: report.pods })
            .collect(),
    };
    if status == before || !context.leadership.is_held() {
        return Ok(());
    }
    let (api, body) =
        (context.api::<DragonflyUser>(key), DragonflyUser { status: Some(status), ..user.clone() });
    let written =
        APPLY.write(api.replace_status(&user.name_any(), &PostParams::default(), &body)).await?;
    context.users.written(key, written);
    event.into_iter().for_each(|event| context.events.publish(&user.object_ref(&()), event));
    Ok(())
}

/// By instance. None until each that is selected has reported on this generation.
fn reports(
    context: &Context,
    key: &Key,
    user: &DragonflyUser,
) -> Option<BTreeMap<String, UserReport>> {
    let instances =
        context.instances.keys().into_iter().filter(|instance| instance.namespace == key.namespace);
    let selected: Vec<_> = instances
        .filter(|key| {
            context.instances.get(key, &key.name).is_some_and(|instance| selects(user, &instance))
        })
        .collect();
    let report = |key: Key| {
        let report = context.user_reports.get(&key, &user.uid()?)?;
        (report.generation == user.metadata.generation).then_some((key.name, report))
    };
    selected.into_iter().map(report).collect()
}

fn describe(user: &DragonflyUser, reports: &BTreeMap<String, UserReport>) -> Finding {
    if let Err(error) = Selector::try_from(user.spec.instance_selector.clone()) {
        return no("InvalidSpec", format!("spec.instanceSelector: correct it: {error}"));
    }
    let own = user.problem().map(|problem| (problem.reason, problem.to_string()));
    if let Some((reason, message)) =
        own.or_else(|| reports.values().find_map(|report| report.fault.clone()))
    {
        return no(reason, message);
    }
    let pods = reports.values().flat_map(|report| &report.pods);
    let behind = list(pods.filter(|pod| !pod.applied).map(|pod| &pod.name), ", ");
    match reports.values().find_map(|report| report.warning.clone()) {
        _ if reports.is_empty() => no(
            "NoInstance",
            "spec.instanceSelector matches the labels of no Dragonfly in this namespace.",
        ),
        _ if !behind.is_empty() => {
            no("PodsBehind", format!("Not yet on {behind}. status.instances says why."))
        }
        Some(warning) => yes("PasswordEndsInNewline", warning),
        None => yes("AllPodsHaveIt", "Every pod that runs has the user."),
    }
}
