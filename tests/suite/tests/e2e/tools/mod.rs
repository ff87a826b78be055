//! With other projects' real programs, which `tests/tools/install` builds: `./dev try-tools`.

mod cert_manager;
mod gitops;
mod prometheus;
mod velero;

use anyhow::Result;
use dragonfly_suite::cluster::{Namespace, lab, lab_state};
use tokio::process::{Child, Command};

/// A path in a module that was built.
fn built(path: &str) -> Result<String> {
    Ok(lab_state(&format!("../others/{path}"))?.display().to_string())
}

async fn install_crds(namespace: &Namespace, paths: &[&str]) -> Result<()> {
    for path in paths {
        namespace.kubectl(&format!("apply --server-side --filename={}", built(path)?)).await?;
    }
    namespace.kubectl("wait --for=condition=Established crds --all").await.map(drop)
}

/// Runs a controller beside the control plane until it is dropped, with its log among theirs.
fn start(name: &str, line: &str, env: &[(&str, &str)]) -> Result<Child> {
    let log = std::fs::File::create(lab_state(&format!("control/log/{name}.log"))?)?;
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).envs(env.iter().copied()).stdout(log.try_clone()?).stderr(log);
    Ok(command.kill_on_drop(true).spawn()?)
}

/// Makes the image `lab/NAME:1` of busybox and these programs, each with its place.
async fn image(name: &str, programs: &[(&str, &str)], entrypoint: &str) -> Result<()> {
    let root = lab_state(&format!("rootfs/{name}"))?.display().to_string();
    let base = lab_state("rootfs/busybox")?.display().to_string();
    dragonfly_suite::cluster::run("cp", &["-aT", &base, &root], "").await?;
    for (program, place) in programs {
        lab(&format!("copy-bin {root} {program} {place}")).await?;
    }
    lab(&format!("image lab/{name}:1 {root} {entrypoint}")).await.map(drop)
}
