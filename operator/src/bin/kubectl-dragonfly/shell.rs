//! `cli`: redis-cli inside the master's pod.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::{Context, Result};
use dragonfly_operator::build::pod::CONTAINER;
use dragonfly_operator::instance::state::pods;
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::instance::Instance;
use crate::kubectl::Kubectl;

const SCRIPT: &str = include_str!("shell.sh");
const PUT_PASSWORD: &str = r#"umask 077 && set -C && cat >"$0""#;

#[derive(clap::Args)]
pub struct Options {
    name: String,
    /// Another pod than the master.
    #[arg(long)]
    pod: Option<String>,
    /// Use the admin port. A handover does not close it, so a write there can be lost.
    #[arg(long)]
    admin: bool,
    /// A command, or flags for redis-cli.
    #[arg(last = true)]
    words: Vec<String>,
}

pub async fn open(kubectl: &Kubectl, options: Options) -> Result<ExitCode> {
    let instance = Instance::named(kubectl, &options.name).await?;
    let pod = target(&instance, options.pod.as_ref())?;
    let (name, flags) = (pod.name_any(), pods::flags(pod));
    let (port, has_tls) = match options.admin {
        true => ("9999", pods::protection(pod).tls),
        false => (flags.value("port").unwrap_or("6379"), flags.value("tls_cert_file").is_some()),
    };
    // An argument would show in the audit log, and the input is the user's, so it goes by a file.
    let mut file = String::new();
    if !options.admin
        && let Some(password) = password(kubectl, &instance).await?
    {
        file = format!("/dev/shm/cli-{}", Timestamp::now().as_nanosecond());
        let put = ["exec", &name, "-i", "-c", CONTAINER, "--", "sh", "-c", PUT_PASSWORD, &file];
        kubectl.run(&put, &password).await?;
    }
    let is_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    let (input, tls) = (if is_terminal { "-it" } else { "-i" }, if has_tls { "tls" } else { "" });
    let exec =
        ["exec", &name, input, "-c", CONTAINER, "--", "sh", "-c", SCRIPT, "cli", port, tls, &file];
    let ended = kubectl.command(&exec).args(options.words).status().await?;
    Ok(ended
        .code()
        .and_then(|code| u8::try_from(code).ok())
        .map_or(ExitCode::FAILURE, ExitCode::from))
}

fn target<'a>(instance: &'a Instance, asked: Option<&String>) -> Result<&'a Pod> {
    let Instance { name, pods, resource } = instance;
    match asked.or(resource.status.master.as_ref()) {
        Some(wanted) => pods
            .iter()
            .find(|pod| pod.name_any() == *wanted)
            .with_context(|| format!("{name} has no pod {wanted:?}")),
        None => instance.labelled_master().with_context(|| {
            format!("{name} has no master; run kubectl dragonfly doctor {name}, or name a --pod")
        }),
    }
}

/// The pod's own variable still has the one that it started with.
async fn password(kubectl: &Kubectl, instance: &Instance) -> Result<Option<Vec<u8>>> {
    let Some(source) = instance.spec().and_then(|spec| spec.password(&instance.name)) else {
        return Ok(None);
    };
    let secret = kubectl.get::<Secret>(&[&format!("secrets/{}", source.name)]).await;
    let secret = if source.optional == Some(true) { secret.unwrap_or_default() } else { secret? };
    Ok(secret.data.and_then(|mut data| data.remove(&source.key)).map(|password| password.0))
}
