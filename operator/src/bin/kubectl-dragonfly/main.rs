//! `kubectl dragonfly`. It reaches the cluster only through kubectl, so contexts, credentials and
//! proxies work as they do there.

mod backups;
mod cluster;
mod completion;
mod doctor;
mod instance;
mod kubectl;
mod preflight;
mod reading;
mod report;
mod requests;
mod shell;
mod status;
mod table;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};

use kubectl::Kubectl;
use requests::Waiting;

/// Looks after Dragonfly instances.
#[derive(Parser)]
#[command(name = "kubectl-dragonfly", bin_name = "kubectl dragonfly", version)]
enum Command {
    /// Show the pods' roles, zones, lag, keys and memory, and the last changes of master.
    Status(status::Options),
    /// Explain why an instance does not serve or is not Ready, and how to fix that.
    Doctor {
        /// Unset: every instance in the namespace.
        name: Option<String>,
    },
    /// Say what a move from the Go operator would change, and what would hinder it. It changes nothing.
    Preflight(preflight::Options),
    /// Write an archive for a bug report, with no secret and none of the data in it.
    Report(report::Options),
    /// Hand the master's role to a replica, without losing a write.
    Switchover {
        name: String,
        /// Unset: the best replica.
        pod: Option<String>,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Replace every pod: the replicas first, and the master after a handover.
    Restart {
        name: String,
        /// Go ahead even if that empties the instance.
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Have the master save a snapshot.
    Snapshot {
        name: String,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Back an instance up to its bucket.
    Backup {
        name: String,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// List backups.
    Backups {
        /// Unset: those of every instance in the namespace.
        name: Option<String>,
    },
    /// Replace an instance's data with a backup's, after a safety backup.
    Restore(backups::RestoreOptions),
    /// Change the number of a DragonflyCluster's shards, even out their memory, or pause that.
    Reshard(cluster::ReshardOptions),
    /// Run redis-cli on the master, logged in.
    Cli(shell::Options),
    /// Print the script that lets kubectl complete this plugin's commands.
    ///
    /// Save it on your PATH as kubectl_complete-dragonfly, and make it executable.
    Completion,
}

fn interface() -> clap::Command {
    Command::command().args(kubectl::flags())
}

/// Prints a line of the result. What comes from the cluster must not steer the terminal.
fn say(text: impl ToString) -> Result<()> {
    let text = text.to_string().replace(|c: char| c.is_control() && c != '\n', " ");
    Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?)
}

async fn run() -> Result<ExitCode> {
    let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
    if let [_, first, typed @ ..] = &words[..]
        && *first == completion::REQUEST
    {
        return completion::answer(typed).await.map(|()| ExitCode::SUCCESS);
    }
    let matches = match interface().try_get_matches() {
        Ok(matches) => matches,
        // Unlike clap, kubectl gives 1 for a wrong command line too.
        Err(error) => return Ok(error.print().map(|()| u8::from(error.use_stderr()).into())?),
    };
    let kubectl = &Kubectl::new(&matches);
    match Command::from_arg_matches(&matches)? {
        Command::Status(options) => status::show(kubectl, options).await?,
        Command::Doctor { name } => return doctor::examine(kubectl, name.as_deref()).await,
        Command::Preflight(options) => return preflight::run(kubectl, options).await,
        Command::Report(options) => report::write(kubectl, options).await?,
        Command::Switchover { name, pod, waiting } => {
            requests::switchover(kubectl, &name, pod, waiting).await?
        }
        Command::Restart { name, force, waiting } => {
            match cluster::chosen(kubectl, Some(&name)).await.first() {
                Some(found) => cluster::restart(kubectl, found, force, waiting).await?,
                None => requests::restart(kubectl, &name, force, waiting).await?,
            }
        }
        Command::Snapshot { name, waiting } => requests::snapshot(kubectl, &name, waiting).await?,
        Command::Backup { name, waiting } => backups::back_up(kubectl, &name, waiting).await?,
        Command::Backups { name } => backups::list(kubectl, name.as_deref()).await?,
        Command::Restore(options) => backups::restore(kubectl, options).await?,
        Command::Reshard(options) => cluster::reshard(kubectl, options).await?,
        Command::Cli(options) => return shell::open(kubectl, options).await,
        Command::Completion => say(completion::SCRIPT)?,
    }
    Ok(ExitCode::SUCCESS)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run().await.unwrap_or_else(|error| {
        let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
        match error.downcast_ref::<kubectl::Refusal>() {
            _ if kind == Some(ErrorKind::BrokenPipe) => {}
            Some(refusal) => eprintln!("{refusal}"),
            None => eprintln!("error: {error:#}"),
        }
        ExitCode::FAILURE
    })
}
