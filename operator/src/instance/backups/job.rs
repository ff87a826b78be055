//! Runs one Job to its end.

use std::time::Duration;

use dragonfly_api::BackupStorage;
use dragonfly_api::job::{Action, Failure, Outcome, Report, Task};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::DeleteParams;
use tokio::time::{Instant, timeout};

use super::progress::Progress;
use super::{Backups, POLL, Stop};
use crate::build::job::{self, JobPlan, Place, SCRATCH, WORKER};
use crate::instance::state::runs::Run;
use crate::instance::state::{pods, references, snapshot_location};
use crate::k8s::request::APPLY;

/// How long a Job's pod may be absent or not running, as while its image is pulled.
const STARTING: Duration = Duration::from_secs(300);
/// How long it may be not Ready once it has run, which means that its node is lost.
const LOST: Duration = Duration::from_secs(30);
/// A test's server needs these to take what the instance's servers take.
const DATA_FLAGS: [&str; 4] = ["dbnum", "maxmemory", "proactor_threads", "force_epoll"];

impl Backups<'_> {
    /// `prefix` begins the names of the files, on the volume of the pod in the status.
    pub(super) async fn run_job<K: Run>(
        &self,
        run: &mut Progress<'_, K>,
        prefix: &str,
        action: Action,
    ) -> Result<Report, Stop> {
        let job = self.start_job(run, prefix, action).await?;
        let outcome = self.await_job(run, &job).await?;
        // A pod that has ended still keeps its PVC from being deleted.
        let (api, name) = (self.context.api::<Job>(self.key), job.name_any());
        match APPLY.write(api.delete(&name, &DeleteParams::background())).await {
            Err(error) if !error.is_stale_view() => Err(error.into()),
            _ => Ok(outcome?),
        }
    }

    /// Finds the one that an earlier operator has started.
    async fn start_job<K: Run>(
        &self,
        run: &Progress<'_, K>,
        prefix: &str,
        action: Action,
    ) -> Result<Job, Stop> {
        let verb = match action {
            Action::Upload(_) => "upload",
            Action::Download(_) => "download",
            Action::Test(_) => "test",
            Action::Clean(_) => "clean",
        };
        let (api, tag) = (self.context.api::<Job>(self.key), run.object.tag());
        let name = format!("{:.40}-{verb}-{tag}", self.key.name);
        let refused = |error: crate::k8s::request::Error| match error {
            error if error.is_refusal() => Stop::from(Failure::new(
                "JobRefused",
                format!("The cluster refuses the Job: {error}"),
            )),
            error => error.into(),
        };
        let found = APPLY.read(api.get_opt(&name)).await.map_err(refused)?;
        if let Some(job) = found.filter(|job| {
            job.owner_references().iter().any(|it| Some(&it.uid) == run.object.meta().uid.as_ref())
        }) {
            return Ok(job);
        }
        let cure =
            "The operator does not know its own image. Set its --job-image, as the chart does.";
        let image = self
            .context
            .settings
            .job_image
            .as_deref()
            .ok_or_else(|| Failure::new("NoJobImage", cure))?;
        let mut storage = run.status.storage.clone().unwrap_or_default();
        // Files must come off the volume even when the Secrets are what is wrong.
        if matches!(action, Action::Clean(None)) {
            (storage.credentials_secret, storage.ca_secret) = (None, None);
        }
        self.check_secrets(&storage).await?;
        let pod = self.await_pod(&run.pod()).await?;
        let (dir, place) = match (&action, snapshot_location::folder(&pod)) {
            (Action::Test(_), _) => (SCRATCH.into(), Place::Apart(self.trial_flags(&pod))),
            (_, Some((dir, mount))) => (dir, Place::Beside(mount.clone().into())),
            (_, None) => return Err(pod_gone(&run.pod()).into()),
        };
        let task = Task { storage, stem: format!("{dir}/{prefix}{tag}"), action };
        let owner = run.object.controller_owner_ref(&()).unwrap_or_default();
        let plan = JobPlan {
            name: &name,
            instance: &self.key.name,
            owner,
            image,
            task: &task,
            pod: &pod,
            place,
        };
        APPLY.write(api.create(&Default::default(), &job::job(plan))).await.map_err(refused)
    }

    /// Or the pod would wait for them, and tell only its events.
    pub(super) async fn check_secrets(&self, storage: &BackupStorage) -> Result<(), Stop> {
        let credentials =
            storage.credentials_secret.iter().map(|it| ("credentialsSecret", &it.name));
        let needed: Vec<_> =
            credentials.chain(storage.ca_secret.iter().map(|it| ("caSecret", &it.name))).collect();
        for (field, name) in needed {
            if references::secret(self.context, self.key, name).await?.is_none() {
                let message = format!(
                    "{field}: the Secret {name:?} does not exist in this namespace; create it, or correct this field."
                );
                return Err(Failure::new("SecretMissing", message).into());
            }
        }
        Ok(())
    }

    /// The cache lacks some of what a Job copies. A pod that is being replaced keeps its volume.
    async fn await_pod(&self, name: &str) -> Result<Pod, Stop> {
        let (began, mut changes) = (Instant::now(), self.changes.subscribe());
        while began.elapsed() < LOST {
            if self.context.pods.get(self.key, name).is_some_and(|pod| pods::node(&pod).is_some()) {
                return Ok(APPLY.read(self.context.api(self.key).get(name)).await?);
            }
            timeout(POLL, changes.changed()).await.ok();
        }
        Err(pod_gone(name).into())
    }

    fn trial_flags(&self, pod: &Pod) -> Vec<String> {
        let own = pods::flags(pod);
        let given = DATA_FLAGS.iter().filter_map(|flag| {
            let value =
                own.value(flag).filter(|value| !value.is_empty() && !value.contains(['$', '-']))?;
            Some(format!("--{flag}={value}"))
        });
        let most = self.maxmemory(&pod.name_any()).map(|bytes| format!("--maxmemory={bytes}"));
        given.chain(most).collect()
    }

    async fn await_job<K: Run>(
        &self,
        run: &mut Progress<'_, K>,
        job: &Job,
    ) -> Result<Outcome, Stop> {
        let (name, mut changes) = (job.name_any(), self.changes.subscribe());
        let interrupted = |why: &str| {
            Ok(Err(Failure::new(
                "JobInterrupted",
                format!("The Job {name} did not finish: {why}. Ask again."),
            )))
        };
        let node =
            job.spec.as_ref().and_then(|spec| spec.template.spec.as_ref()?.node_name.as_deref());
        let (mut was_seen, mut has_run, mut well) = (false, false, Instant::now());
        loop {
            let all = self.context.job_pods.of(self.key);
            let pod = all.iter().find(|pod| {
                pod.owner_references().iter().any(|it| Some(&it.uid) == job.metadata.uid.as_ref())
            });
            if let Some(outcome) = pod.and_then(|pod| outcome(pod)) {
                return outcome.map(Ok).unwrap_or_else(|why| interrupted(&why));
            }
            if pod.map_or(was_seen, |pod| pods::is_terminating(pod)) {
                return interrupted("its pod was deleted");
            }
            // The Job would keep the volume attached here, and the server from starting there.
            let server = self.context.pods.get(self.key, &run.pod());
            if node.zip(server.as_deref().and_then(pods::node)).is_some_and(|(own, now)| own != now)
            {
                return interrupted("the server's pod has moved to another node");
            }
            was_seen |= pod.is_some();
            if pod.is_some_and(|pod| pods::has_condition(pod, "Ready")) {
                (has_run, well) = (true, Instant::now());
            }
            if has_run && well.elapsed() > LOST {
                return interrupted("its node is lost");
            }
            let trouble = match pod {
                Some(pod) => pods::trouble(pod)
                    .filter(|why| !["ContainerCreating", "PodInitializing"].contains(&&**why)),
                None => (well.elapsed() > 5 * POLL)
                    .then(|| "it is not created; see the Job's events".into()),
            };
            if let Some(why) = trouble.as_ref().filter(|_| !run.status.is_finished()) {
                run.note(format!("Waiting for the pod of the Job {name}: {why}.")).await?;
            }
            if well.elapsed() > STARTING {
                let why = trouble.unwrap_or("see its events".into());
                let message = format!(
                    "The pod of the Job {name} did not start within 5 minutes: {why}. It needs the operator's image, and the instance's imagePullSecrets must be able to pull that."
                );
                return Ok(Err(Failure::new("JobNotStarted", message)));
            }
            timeout(POLL, changes.changed()).await.ok();
        }
    }
}

/// None while it runs. The error is Kubernetes' word for why it left no outcome.
fn outcome(pod: &Pod) -> Option<Result<Outcome, String>> {
    let status = pod.status.as_ref()?;
    let worker = status.container_statuses.iter().flatten().find(|it| it.name == WORKER);
    match worker.and_then(|worker| worker.state.as_ref()?.terminated.as_ref()) {
        Some(end) => {
            Some(serde_json::from_str(end.message.as_deref().unwrap_or_default()).map_err(|_| {
                format!(
                    "its process ended with code {} ({})",
                    end.exit_code,
                    end.reason.as_deref().unwrap_or_default()
                )
            }))
        }
        None => (status.phase.as_deref() == Some("Failed"))
            .then(|| Err(status.message.clone().unwrap_or("its pod has failed".into()))),
    }
}

fn pod_gone(name: &str) -> Failure {
    Failure::new(
        "PodGone",
        format!("The pod {name}, whose volume has the files, is gone. Ask again."),
    )
}
