//! Runs kubectl, with the connection flags that the plugin was given.

use std::process::Stdio;

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, ArgMatches};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

const FLAGS: [(&str, Option<char>, &str); 17] = [
    ("namespace", Some('n'), "The instance's namespace"),
    ("context", None, "The kubeconfig context"),
    ("kubeconfig", None, "The kubeconfig file. kubectl's other connection flags work too"),
    ("as", None, ""),
    ("as-group", None, ""),
    ("as-uid", None, ""),
    ("cache-dir", None, ""),
    ("certificate-authority", None, ""),
    ("client-certificate", None, ""),
    ("client-key", None, ""),
    ("cluster", None, ""),
    (SKIP_VERIFY, None, ""),
    ("request-timeout", None, ""),
    ("server", Some('s'), ""),
    ("tls-server-name", None, ""),
    ("token", None, ""),
    ("user", None, ""),
];
const SKIP_VERIFY: &str = "insecure-skip-tls-verify";

pub fn flags() -> [Arg; FLAGS.len()] {
    FLAGS.map(|(name, short, help)| {
        let flag = Arg::new(name).long(name).short(short).help(help).hide(help.is_empty());
        let flag = flag.global(true).action(ArgAction::Append).help_heading("As for kubectl");
        match name {
            SKIP_VERIFY => flag.num_args(0..=1).require_equals(true).default_missing_value("true"),
            _ => flag,
        }
    })
}

/// What kubectl said when it failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

pub struct Kubectl(Vec<String>);

impl Kubectl {
    pub fn new(matches: &ArgMatches) -> Self {
        let given = |(name, ..): (&'static str, _, _)| {
            let values = matches.get_many::<String>(name).into_iter().flatten();
            values.map(move |value| format!("--{name}={value}"))
        };
        Self(FLAGS.into_iter().flat_map(given).collect())
    }

    /// The flag that widens a list to every namespace, unless one was named.
    pub fn every_namespace(&self) -> String {
        format!("--all-namespaces={}", !self.0.iter().any(|flag| flag.starts_with("--namespace=")))
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("kubectl");
        command.args(&self.0).args(args).kill_on_drop(true);
        command
    }

    pub async fn run(&self, args: &[&str], input: &[u8]) -> Result<String> {
        let mut command = self.command(args);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().context("cannot run kubectl; put it on your PATH")?;
        if let Some(mut pipe) = child.stdin.take() {
            // If it ends without reading, its own error says more.
            pipe.write_all(input).await.ok();
        }
        let output = child.wait_with_output().await?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into()),
            false => Err(Refusal(String::from_utf8_lossy(&output.stderr).trim().into()).into()),
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, args: &[&str]) -> Result<T> {
        let json = self.run(&[&["get", "--output=json"], args].concat(), b"").await?;
        serde_json::from_str(&json).context("kubectl's answer cannot be read")
    }

    pub async fn list<T: DeserializeOwned>(&self, args: &[&str]) -> Result<Vec<T>> {
        #[derive(Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }
        Ok(self.get::<List<T>>(args).await?.items)
    }
}
