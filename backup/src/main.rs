//! The program of the Jobs that move backups between a pod's volume and a bucket. Its one argument
//! is a [`Task`], and its termination message the [`Outcome`].

mod bucket;
mod catalog;
mod download;
mod errors;
mod load;
mod manifest;
mod prune;
mod rdb;
mod staged;
#[cfg(test)]
mod tests;
mod upload;

use std::process::ExitCode;

use anyhow::{Context, Result};
use dragonfly_api::job::{Action, Outcome, Report, Task};

use bucket::Bucket;
use staged::Staged;

/// Kubernetes keeps 4,096 bytes of a termination message.
const LONGEST_MAP: usize = 2500;

async fn run(Task { storage, stem, action }: Task) -> Result<Report> {
    let (staged, bucket) = (Staged(stem), || Bucket::open(&storage, &std::env::vars().collect()));
    let mut backup = match action {
        Action::Upload(backup) => upload::run(&bucket()?, &staged, backup).await?,
        Action::Download(wanted) => download::run(&bucket()?, &staged, &wanted).await?,
        Action::Test(wanted) => {
            load::run(&staged, download::run(&bucket()?, &staged, &wanted).await?).await?
        }
        Action::Clean(prune) => {
            // What others left may be why this one had no room.
            staged.remove_all()?;
            let Some(prune) = prune else { return Ok(Report::default()) };
            let now = k8s_openapi::jiff::Timestamp::now();
            return Ok(Report { backup: None, pruned: prune::run(&bucket()?, &prune, now).await? });
        }
    };
    if serde_json::to_string(&backup.slots)?.len() > LONGEST_MAP {
        backup.slots.clear();
    }
    Ok(Report { backup: Some(backup), pruned: Vec::new() })
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<ExitCode> {
    let task = std::env::args().nth(1).context("the operator runs this, with a task as JSON")?;
    let task =
        serde_json::from_str(&task).context("the task; is this the operator's own image?")?;
    dragonfly_server::tls::provider().install_default().ok();
    let outcome: Outcome =
        run(task).await.map_err(|error| errors::explain(&error, &std::env::vars().collect()));
    let message = serde_json::to_string(&outcome)?;
    println!("{message}");
    std::fs::write("/dev/termination-log", message)?;
    Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
