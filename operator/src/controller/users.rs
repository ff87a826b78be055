//! Writes each `DragonflyUser`'s status from what its instances report.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use dragonfly_api::{DragonflyUser, DragonflyUserStatus, UserOnInstance, UserOnPod, condition};
use kube::api::{Api, PostParams};
use kube::core::Selector;
use kube::{Resource, ResourceExt};
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::warn;

use super::access::selects;
use super::conditions::{Finding, list, no, yes};
use super::events::Events;
use super::notice::Notice;
use super::{Context, Key, status};
use crate::request::{self, PATIENT, within};
use crate::retry::Retry;

/// How far a user has come on one instance.
#[derive(Clone, PartialEq)]
pub(super) struct Arrival {
    pub generation: Option<i64>,
    pub pods: Vec<UserOnPod>,
    /// A reason and a message, if the input is at fault.
    pub fault: Option<(&'static str, String)>,
    pub warning: Option<String>,
}

#[derive(Default)]
pub(super) struct Board {
    state: Mutex<State>,
    posted: Notify,
}

#[derive(Default)]
struct State {
    /// By instance, then by the user's UID.
    arrivals: HashMap<Key, BTreeMap<String, Arrival>>,
    changed: BTreeSet<String>,
}

impl Board {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn post(&self, instance: &Key, arrivals: BTreeMap<String, Arrival>) {
        let mut state = self.lock();
        let before = state.arrivals.remove(instance).unwrap_or_default();
        let has_changed = before != arrivals;
        state.arrivals.extend((!arrivals.is_empty()).then(|| (instance.clone(), arrivals)));
        drop(state);
        if has_changed {
            self.review(&instance.namespace);
        }
    }

    pub(super) fn review(&self, namespace: &str) {
        self.lock().changed.insert(namespace.into());
        self.posted.notify_one();
    }
}

pub(super) async fn write_statuses(context: &Arc<Context>) {
    let mut retry = Retry::new(Duration::from_millis(50), Duration::from_secs(5));
    loop {
        context.board.posted.notified().await;
        let (namespaces, mut has_failed) =
            (std::mem::take(&mut context.board.lock().changed), false);
        for namespace in namespaces {
            let key = Key { namespace, name: String::new() };
            for user in context.users.of(&key) {
                let Err(error) = write(context, &key, &user).await else { continue };
                if !error.is_outdated() {
                    warn!(%error, user = user.name_any(), "cannot write a user's status; trying on");
                }
                context.board.review(&key.namespace);
                has_failed = true;
            }
        }
        if has_failed { sleep(retry.next_delay()).await } else { retry.reset() }
    }
}

async fn write(
    context: &Arc<Context>,
    key: &Key,
    user: &DragonflyUser,
) -> Result<(), request::Error> {
    let Some(arrivals) = arrivals(context, key, user) else { return Ok(()) };
    let before = user.status.clone().unwrap_or_default();
    let (finding, was) = (describe(user, &arrivals), before.conditions.first());
    let is_news = was.is_none_or(|was| was.message != finding.message);
    let is_warning =
        !["AllPodsHaveIt", "PodsBehind", "NoInstance"].contains(&finding.reason.as_str());
    let notice =
        (is_news && is_warning).then(|| Notice::warning(&finding.reason, finding.message.clone()));
    let status = DragonflyUserStatus {
        observed_generation: user.metadata.generation,
        conditions: vec![status::stamp(condition::READY, finding, was, user.metadata.generation)],
        instances: arrivals
            .into_iter()
            .map(|(name, arrival)| UserOnInstance { name, pods: arrival.pods })
            .collect(),
    };
    if status == before || !context.leadership.is_held() {
        return Ok(());
    }
    let (api, body) = (
        Api::<DragonflyUser>::namespaced(context.client.clone(), &key.namespace),
        DragonflyUser { status: Some(status), ..user.clone() },
    );
    let written =
        within(&PATIENT, api.replace_status(&user.name_any(), &PostParams::default(), &body))
            .await?;
    context.users.written(key, written);
    notice
        .into_iter()
        .for_each(|notice| Events::about(context, user.object_ref(&())).publish(notice));
    Ok(())
}

/// By instance. None until each that is selected has reported on this generation.
fn arrivals(
    context: &Context,
    key: &Key,
    user: &DragonflyUser,
) -> Option<BTreeMap<String, Arrival>> {
    let instances =
        context.instances.keys().into_iter().filter(|instance| instance.namespace == key.namespace);
    let selected: Vec<_> = instances
        .filter(|key| {
            context.instances.get(key, &key.name).is_some_and(|instance| selects(user, &instance))
        })
        .collect();
    let state = context.board.lock();
    let arrival = |key: Key| {
        let arrival = state.arrivals.get(&key)?.get(&user.uid()?)?;
        (arrival.generation == user.metadata.generation).then(|| (key.name, arrival.clone()))
    };
    selected.into_iter().map(arrival).collect()
}

fn describe(user: &DragonflyUser, arrivals: &BTreeMap<String, Arrival>) -> Finding {
    if let Err(error) = Selector::try_from(user.spec.instance_selector.clone()) {
        return no("InvalidSpec", format!("spec.instanceSelector: correct it: {error}"));
    }
    let own = user.problem().map(|problem| (problem.reason, problem.to_string()));
    if let Some((reason, message)) =
        own.or_else(|| arrivals.values().find_map(|arrival| arrival.fault.clone()))
    {
        return no(reason, message);
    }
    let pods = arrivals.values().flat_map(|arrival| &arrival.pods);
    let behind = list(pods.filter(|pod| !pod.applied).map(|pod| &pod.name), ", ");
    match arrivals.values().find_map(|arrival| arrival.warning.clone()) {
        _ if arrivals.is_empty() => no(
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
