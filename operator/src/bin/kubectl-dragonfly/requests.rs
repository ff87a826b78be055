//! `switchover`, `restart` and `snapshot`. Each sets an annotation, and follows what comes of it.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ArgAction;
use dragonfly_api::{Request, condition, keys};
use dragonfly_operator::instance::state::pods;
use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use crate::instance::{Instance, KIND};
use crate::kubectl::Kubectl;
use crate::say;

const POLL: Duration = Duration::from_millis(500);
const EVENT_POLLS: u32 = 20;

#[derive(clap::Args)]
pub struct Waiting {
    /// Wait until it is done.
    #[arg(long, default_value = "true", num_args = 0..=1, require_equals = true, default_missing_value = "true", action = ArgAction::Set)]
    wait: bool,
    /// How long to wait, such as 90s or 1h. 0 means no limit.
    #[arg(long, default_value = "30m", value_parser = length)]
    timeout: Duration,
}

impl Waiting {
    /// None with `--wait=false`.
    pub fn begin(&self) -> Option<Watch> {
        self.wait.then(|| Watch {
            began: Instant::now(),
            timeout: self.timeout,
            told: String::new(),
        })
    }
}

/// Progress goes to the error stream, and the result alone to the output.
pub struct Watch {
    began: Instant,
    timeout: Duration,
    told: String,
}

impl Watch {
    /// Tells what is new, and pauses. False once the time is up.
    pub async fn go_on(&mut self, news: &str) -> bool {
        if news != self.told {
            eprintln!(
                "[{:>3}s] {}",
                self.began.elapsed().as_secs(),
                news.trim_end().replace(char::is_control, " ")
            );
            self.told = news.into();
        }
        sleep(POLL).await;
        self.timeout.is_zero() || self.began.elapsed() < self.timeout
    }
}

fn length(text: &str) -> Result<Duration, &'static str> {
    let length = text.parse::<SignedDuration>().ok().and_then(|length| length.try_into().ok());
    length
        .or((text == "0").then_some(Duration::ZERO))
        .ok_or("give a number and a unit, such as 90s")
}

enum Progress {
    Waiting(String),
    Done(String),
    /// With the reason of the event that says why.
    Refused(&'static str),
}

impl Progress {
    fn waiting_for(instance: &Instance, type_: &str) -> Self {
        Self::Waiting(instance.condition(type_).map(|it| it.message.clone()).unwrap_or_default())
    }
}

/// A request that cannot run now would run at some later time, when nobody expects it.
pub async fn able(kubectl: &Kubectl, name: &str) -> Result<Instance> {
    let instance = Instance::named(kubectl, name).await?;
    ensure!(
        instance.is_managed(),
        "this operator does not manage {name}; run kubectl dragonfly doctor {name}"
    );
    ensure!(instance.spec().is_none_or(|spec| !spec.paused), "spec.paused is set; unset it first");
    Ok(instance)
}

fn outcome(last: Option<&Request>, value: &str) -> Option<bool> {
    last.filter(|last| last.request == value).map(|last| last.done)
}

pub async fn switchover(
    kubectl: &Kubectl,
    name: &str,
    pod: Option<String>,
    waiting: Waiting,
) -> Result<()> {
    let instance = able(kubectl, name).await?;
    let names: Vec<_> = instance.pods.iter().map(ResourceExt::name_any).collect();
    if let Some(pod) = pod.as_ref().filter(|pod| !names.contains(pod)) {
        bail!("{name} has no pod {pod:?}; name one of {}", names.join(", "));
    }
    ensure!(
        instance.spec().is_none_or(|spec| spec.replica_of.is_none()),
        "a standby has no master; remove spec.replicaOf to promote it"
    );
    let value = format!("{}@{:.3}", pod.as_deref().unwrap_or("best"), Timestamp::now());
    follow(kubectl, name, keys::SWITCHOVER, &value, waiting, |instance| {
        let status = &instance.resource.status;
        let record = status.record.as_ref();
        let named = record.and_then(|record| record.master.as_ref()).map(|pod| &pod.name);
        let serving = named
            .filter(|_| named == status.master.as_ref() && instance.holds(condition::AVAILABLE));
        match (outcome(record.and_then(|record| record.switchover.as_ref()), &value), serving) {
            (Some(true), Some(master)) => Progress::Done(format!("{master} is the master")),
            (Some(false), _) => Progress::Refused("SwitchoverRefused"),
            (None, _) if instance.holds(condition::READY) => {
                Progress::Waiting("Waiting for the handover.".into())
            }
            _ => Progress::waiting_for(instance, condition::READY),
        }
    })
    .await
}

pub async fn restart(kubectl: &Kubectl, name: &str, force: bool, waiting: Waiting) -> Result<()> {
    let instance = able(kubectl, name).await?;
    if let Some(shard) = instance.spec().and_then(|spec| spec.shard_of.as_ref()) {
        bail!("{name} is a shard; restart its cluster, {}", shard.cluster);
    }
    ensure!(
        force || !instance.is_emptied_by_restart(),
        "{name} has one pod and no PVC, so a restart empties it; set spec.replicas to 2 first, or add --force"
    );
    let value = format!("{:.3}", Timestamp::now());
    follow(kubectl, name, keys::RESTART, &value, waiting, |instance| {
        let new =
            instance.pods.iter().filter(|pod| pod.annotations().get(keys::RESTART) == Some(&value));
        let (done, all) =
            (new.filter(|pod| pods::has_condition(pod, "Ready")).count(), instance.pods.len());
        let is_whole =
            instance.spec().is_some_and(|spec| usize::try_from(spec.replicas) == Ok(all));
        let unmet = [condition::UP_TO_DATE, condition::READY]
            .into_iter()
            .find(|type_| !instance.holds(type_));
        match unmet.and_then(|type_| instance.condition(type_)) {
            None if done == all && is_whole => {
                Progress::Done(format!("{all} of {all} pods restarted"))
            }
            unmet => Progress::Waiting(format!(
                "{done} of {all} pods restarted. {}",
                unmet.map_or("", |it| &it.message)
            )),
        }
    })
    .await
}

pub async fn snapshot(kubectl: &Kubectl, name: &str, waiting: Waiting) -> Result<()> {
    able(kubectl, name).await?;
    let value = format!("{:.3}", Timestamp::now());
    follow(kubectl, name, keys::SNAPSHOT, &value, waiting, |instance| {
        let status = &instance.resource.status;
        match (outcome(status.snapshot_request.as_ref(), &value), &status.last_snapshot) {
            (Some(true), Some(last)) => Progress::Done(format!("{} saved {}", last.pod, last.file)),
            (Some(true), None) => Progress::Done("saved".into()),
            (Some(false), _) => Progress::Refused("SnapshotFailed"),
            (None, _) if instance.holds(condition::AVAILABLE) => {
                Progress::Waiting("Saving.".into())
            }
            (None, _) => Progress::waiting_for(instance, condition::AVAILABLE),
        }
    })
    .await
}

async fn follow(
    kubectl: &Kubectl,
    name: &str,
    key: &str,
    value: &str,
    waiting: Waiting,
    look: impl Fn(&Instance) -> Progress,
) -> Result<()> {
    let earlier = Instance::warnings(kubectl, "Dragonfly", name).await.unwrap_or_default();
    kubectl
        .run(
            &["annotate", "--overwrite", &format!("{KIND}/{name}"), &format!("{key}={value}")],
            b"",
        )
        .await?;
    let Some(mut watch) = waiting.begin() else {
        return say(format!("dragonfly/{name}: requested"));
    };
    loop {
        let instance = Instance::named(kubectl, name).await?;
        let news = match look(&instance) {
            Progress::Done(result) => return say(format!("dragonfly/{name}: {result}")),
            Progress::Refused(reason) => bail!(why(kubectl, name, reason, &earlier).await),
            Progress::Waiting(news) => news,
        };
        let stands = instance.resource.annotations().get(key).is_some_and(|now| now == value);
        ensure!(stands, "something else has changed the annotation {key}; ask again");
        ensure!(
            watch.go_on(&news).await,
            "timed out; the request stands until you remove the annotation {key}, and kubectl dragonfly doctor {name} says what it waits for"
        );
    }
}

/// The message of the new event with this reason, which may come a little after the status.
async fn why(kubectl: &Kubectl, name: &str, reason: &str, earlier: &[Event]) -> String {
    for _ in 0..EVENT_POLLS {
        let events = Instance::warnings(kubectl, "Dragonfly", name).await.unwrap_or_default();
        let is_new =
            |event: &Event| event.reason.as_deref() == Some(reason) && !earlier.contains(event);
        if let Some(message) = events.into_iter().rfind(is_new).and_then(|event| event.message) {
            return message;
        }
        sleep(POLL).await;
    }
    format!("{reason}: see kubectl describe dragonfly {name}")
}
