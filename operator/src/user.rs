//! Keeps each `DragonflyUser`'s Secrets, and writes its status from what its instances report.

use std::collections::BTreeMap;
use std::time::Duration;

use dragonfly_api::{
    Binding, DragonflyUser, DragonflyUserStatus, Problem, UserOnInstance, condition, keys,
};
use futures::{Stream, StreamExt};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::core::Selector;
use kube::runtime::scheduler::{ScheduleRequest, scheduler};
use kube::{Resource, ResourceExt};
use tracing::warn;

use crate::build::Kind;
use crate::instance::resources::Failure;
use crate::instance::resources::credentials::{Credentials, connection_data};
use crate::instance::server_config::selects;
use crate::instance::state::reports::UserReport;
use crate::instance::state::{Context, references};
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
    let before = user.status.clone().unwrap_or_default();
    let (binding, problem) = match keep_secrets(context, key, user).await {
        Ok(binding) => (binding, None),
        Err(Failure::Problem(problem)) => (before.binding.clone(), Some(problem)),
        Err(Failure::Passing(error)) => return Err(error),
        Err(Failure::Remaking | Failure::Abandoned) => return Ok(()),
    };
    let Some(reports) = reports(context, key, user) else { return Ok(()) };
    let finding = match problem {
        Some(problem) => no(problem.reason, problem.to_string()),
        None => describe(user, &reports),
    };
    // That report is from before the password was generated.
    if user.spec.generate_password && finding.message.contains(references::ABSENT) {
        return Ok(());
    }
    let was = before.conditions.first();
    let is_news = was.is_none_or(|was| was.message != finding.message);
    let is_warning =
        !["AllPodsHaveIt", "PodsBehind", "NoInstance"].contains(&finding.reason.as_str());
    let event =
        (is_news && is_warning).then(|| events::warning(&finding.reason, finding.message.clone()));
    let status = DragonflyUserStatus {
        observed_generation: user.metadata.generation,
        binding,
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

fn selected(context: &Context, key: &Key, user: &DragonflyUser) -> Vec<Key> {
    let mut instances = context.instances.keys();
    instances.retain(|it| {
        it.namespace == key.namespace
            && context.instances.get(it, &it.name).is_some_and(|instance| selects(user, &instance))
    });
    instances
}

async fn keep_secrets(
    context: &Context,
    key: &Key,
    user: &DragonflyUser,
) -> Result<Option<Binding>, Failure> {
    let had = user.status.as_ref().and_then(|status| status.binding.clone());
    if user.problem().is_some() || user.metadata.deletion_timestamp.is_some() {
        return Ok(had);
    }
    let (instances, source) = (selected(context, key, user), user.password());
    let key = instances.first().unwrap_or(key);
    // A backup by label that has the user is to have its password too.
    let mut labels = user.labels().clone();
    labels.remove("app.kubernetes.io/instance");
    let credentials =
        Credentials { context, key, owner: user, labels, annotations: BTreeMap::new() };
    if user.spec.generate_password {
        credentials
            .generate_password(&source.name, "spec.generatePassword", !credentials.was_generated())
            .await?;
    }
    let wanted = user.spec.connection_secret.as_ref().map(|secret| secret.name(&user.name_any()));
    if let Some(name) = &wanted {
        let cluster_of = |key: &Key| {
            let name = context.instances.get(key, &key.name)?.labels().get(keys::CLUSTER)?.clone();
            Some(Key { name, ..key.clone() })
        };
        let reached = cluster_of(key).unwrap_or(key.clone());
        if instances.iter().any(|other| cluster_of(other).unwrap_or(other.clone()) != reached) {
            let cure =
                "it can lead to only one instance; select one, and make a user for each other";
            return Err(Failure::Problem(Problem::invalid("spec.connectionSecret", cure)));
        }
        let instance = context.instances.get(key, &key.name);
        let secret = references::secret(context, key, &source.name).await?;
        // The user's report has what is wrong with either.
        let Some((spec, password)) = (instance.as_ref().and_then(|it| it.spec.as_ref().ok()))
            .zip(references::password(secret.as_ref(), &source.name, &source.key, "").ok())
        else {
            return Ok(had);
        };
        // The Service of that name may be somebody else's.
        let services = context.owned_by(Kind::Service, key);
        if services.iter().all(|it| it.name_any() != spec.service_name(&key.name)) {
            return Ok(had);
        }
        let data = connection_data(context, &reached, spec, user.username(), &password).await?;
        credentials.keep_connection(name, data).await?;
    }
    credentials
        .remove_connection(had.as_ref().map(|it| it.name.as_str()), wanted.as_deref())
        .await?;
    Ok(wanted.map(|name| Binding { name }))
}

/// By instance. None until each that is selected has reported on this generation.
fn reports(
    context: &Context,
    key: &Key,
    user: &DragonflyUser,
) -> Option<BTreeMap<String, UserReport>> {
    let report = |key: Key| {
        let report = context.user_reports.get(&key, &user.uid()?)?;
        (report.generation == user.metadata.generation).then_some((key.name, report))
    };
    selected(context, key, user).into_iter().map(report).collect()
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
