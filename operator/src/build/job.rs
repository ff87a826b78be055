//! The Jobs that move backups. Each takes after the server's pod whose volume it mounts, so that the
//! cluster admits it and it can read that server's files.

use dragonfly_api::job::{CA_VARIABLE, Task};
use dragonfly_api::{given, keys};
use dragonfly_server::ADMIN_PORT;
use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{
    Affinity, Capabilities, Container, EnvFromSource, Pod, PodSpec, PodTemplateSpec,
    ResourceRequirements, SeccompProfile, SecretEnvSource, SecurityContext, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::json;

use super::metadata::{NO_BACKUP, map};
use super::parts::{mount, secret_variable, volume};
use super::platform::IMAGE_USER;
use super::pod::CONTAINER;

/// The container that runs the [`Task`].
pub const WORKER: &str = "backup";
/// Where a test keeps the files.
pub const SCRATCH: &str = "/backup";
/// The operator deletes a Job once it has the outcome. This is for when it cannot.
const KEPT_SECONDS: i32 = 24 * 3600;

pub struct JobPlan<'a> {
    pub name: &'a str,
    pub instance: &'a str,
    pub owner: OwnerReference,
    pub image: &'a str,
    pub task: &'a Task,
    /// The server's, as the API server has it.
    pub pod: &'a Pod,
    pub place: Place,
}

pub enum Place {
    /// On that pod's node, with its volume.
    Beside(Box<VolumeMount>),
    /// On any node, with a server of its own that has these flags.
    Apart(Vec<String>),
}

pub fn job(JobPlan { name, instance, owner, image, task, pod, place }: JobPlan) -> Job {
    let (like, options) =
        (pod.spec.clone().unwrap_or_default(), task.storage.job.clone().unwrap_or_default());
    let server =
        like.containers.iter().find(|it| it.name == CONTAINER).cloned().unwrap_or_default();
    let security = security(&like, &server);
    let credentials = task.storage.credentials_secret.clone().map(|secret| EnvFromSource {
        secret_ref: Some(SecretEnvSource { name: secret.name, optional: None }),
        ..Default::default()
    });
    let mut worker = Container {
        name: WORKER.into(),
        image: Some(image.into()),
        command: Some(vec!["/dragonfly-backup".into()]),
        // Or kubelet would expand $(NAME) in the user's text.
        args: Some(vec![json!(task).to_string().replace('$', r"\u0024")]),
        env: task.storage.ca_secret.clone().map(|key| vec![secret_variable(CA_VARIABLE, key)]),
        env_from: credentials.map(|source| vec![source]),
        resources: Some(options.resources.unwrap_or_else(resources)),
        security_context: Some(SecurityContext {
            read_only_root_filesystem: Some(true),
            ..security.clone()
        }),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        ..Default::default()
    };
    let mut spec = PodSpec {
        restart_policy: Some("Never".into()),
        termination_grace_period_seconds: Some(1),
        enable_service_links: Some(false),
        automount_service_account_token: Some(false),
        service_account_name: given(&options.service_account_name)
            .map(String::from)
            .or(like.service_account_name),
        image_pull_secrets: like.image_pull_secrets,
        security_context: like.security_context,
        tolerations: like.tolerations,
        priority_class_name: like.priority_class_name,
        dns_policy: like.dns_policy,
        dns_config: like.dns_config,
        host_aliases: like.host_aliases,
        ..Default::default()
    };
    match place {
        Place::Beside(mount) => {
            spec.node_name = like.node_name;
            spec.volumes = like
                .volumes
                .map(|all| all.into_iter().filter(|it| it.name == mount.name).collect());
            worker.volume_mounts = Some(vec![*mount]);
        }
        Place::Apart(flags) => {
            let node_affinity = like.affinity.and_then(|affinity| affinity.node_affinity);
            spec.affinity = Some(Affinity { node_affinity, ..Default::default() });
            (spec.node_selector, spec.runtime_class_name) =
                (like.node_selector, like.runtime_class_name);
            spec.volumes =
                Some(vec![Volume { empty_dir: Some(Default::default()), ..volume(WORKER) }]);
            worker.volume_mounts = Some(vec![mount(WORKER, SCRATCH)]);
            spec.init_containers = Some(vec![trial_server(server, flags, security)]);
        }
    }
    spec.containers = vec![worker];
    let own = map([(keys::JOB_OF, instance), (NO_BACKUP, "true")]);
    // A mesh's proxy would keep the pod from ending.
    let (istio, linkerd) =
        (map([("sidecar.istio.io/inject", "false")]), map([("linkerd.io/inject", "disabled")]));
    let labels = istio.into_iter().chain(options.labels).chain(own.clone()).collect();
    let of_pod =
        ObjectMeta { labels: Some(labels), annotations: Some(linkerd), ..Default::default() };
    Job {
        metadata: ObjectMeta {
            name: Some(name.into()),
            labels: Some(own),
            owner_references: Some(vec![owner]),
            ..Default::default()
        },
        spec: Some(JobSpec {
            backoff_limit: Some(0),
            ttl_seconds_after_finished: Some(KEPT_SECONDS),
            template: PodTemplateSpec { metadata: Some(of_pod), spec: Some(spec) },
            ..Default::default()
        }),
        status: None,
    }
}

/// Only the server's user may read its snapshots. The rest is the restricted profile.
fn security(pod: &PodSpec, server: &Container) -> SecurityContext {
    let (pod, own) = (
        pod.security_context.clone().unwrap_or_default(),
        server.security_context.clone().unwrap_or_default(),
    );
    let user = own.run_as_user.or(pod.run_as_user);
    let seccomp = SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None };
    SecurityContext {
        run_as_user: user.or(Some(IMAGE_USER)),
        run_as_group: own
            .run_as_group
            .or(pod.run_as_group)
            .or(user.is_none().then_some(IMAGE_USER)),
        run_as_non_root: Some(user != Some(0)),
        se_linux_options: own.se_linux_options,
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { add: None, drop: Some(vec!["ALL".into()]) }),
        seccomp_profile: Some(seccomp),
        ..Default::default()
    }
}

fn resources() -> ResourceRequirements {
    let amount = |name: &str, amount: &str| (name.into(), Quantity(amount.into()));
    ResourceRequirements {
        requests: Some([amount("cpu", "100m"), amount("memory", "64Mi")].into()),
        limits: Some([amount("memory", "256Mi")].into()),
        claims: None,
    }
}

/// A sidecar, so that it ends with the worker. Only its own pod can reach it.
fn trial_server(server: Container, flags: Vec<String>, security: SecurityContext) -> Container {
    let own =
        ["--bind=127.0.0.1", "--admin_bind=127.0.0.1", "--version_check=false", "--dbfilename="];
    let port = format!("--admin_port={ADMIN_PORT}");
    Container {
        name: CONTAINER.into(),
        image: server.image,
        image_pull_policy: server.image_pull_policy,
        args: Some(own.map(String::from).into_iter().chain([port]).chain(flags).collect()),
        resources: server.resources,
        restart_policy: Some("Always".into()),
        security_context: Some(security),
        volume_mounts: Some(vec![mount(WORKER, SCRATCH)]),
        ..Default::default()
    }
}
