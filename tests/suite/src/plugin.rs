//! `kubectl dragonfly`, found and run by kubectl.

use std::process::Stdio;

use anyhow::{Result, ensure};
use tokio::process::Command;

use crate::build_path;
use crate::cluster::Namespace;

pub fn kubectl(line: &str) -> Result<Command> {
    let mut command = Command::new("kubectl");
    command.env("PATH", format!("{}:{}", build_path("debug"), std::env::var("PATH")?));
    command.args(line.split(' ')).stdin(Stdio::null()).kill_on_drop(true);
    Ok(command)
}

/// Fails unless it exits with `code`. Gives its output, and then its errors.
pub async fn plugin(namespace: &Namespace, line: &str, code: i32) -> Result<String> {
    let output = kubectl(&format!("dragonfly -n {} {line}", namespace.name))?.output().await?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.code() == Some(code), "{line}: {}: {text}", output.status);
    Ok(text)
}

pub async fn says(namespace: &Namespace, line: &str, code: i32, words: &[&str]) -> Result<()> {
    let text = plugin(namespace, line, code).await?;
    ensure!(words.iter().all(|word| text.contains(word)), "{line}: {text}");
    Ok(())
}
