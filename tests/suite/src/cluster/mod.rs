//! The lab's cluster, and the programs that drive it.

mod namespace;
mod release;

use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::repository;
pub use namespace::Namespace;
pub use release::Operator;

pub const OPERATOR_NAMESPACE: &str = "dragonfly-system";
pub const SMALL_SERVER: &str =
    "--admin_port=9999 --admin_nopass --proactor_threads=1 --maxmemory=300mb";
/// The lab's control machine, where the tests run.
pub const OWN_ADDRESS: &str = "10.77.0.1";
pub const LEASE: &str = "31079dea.dragonflydb.io";

/// Runs a program to its end, and gives its output.
pub async fn run(program: &str, args: &[&str], input: &str) -> Result<String> {
    let mut command = Command::new(program);
    let mut child = command
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    // A program that fails early may not read it.
    child.stdin.take().context("no input pipe")?.write_all(input.as_bytes()).await.ok();
    let output = child.wait_with_output().await?;
    ensure!(
        output.status.success(),
        "{program} {}: {}",
        args.first().unwrap_or(&""),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// Starts a program that ends when the handle is dropped.
pub fn spawn(program: &str, args: &[&str], env: &[(&str, &str)]) -> Result<Child> {
    let mut command = Command::new(program);
    command.args(args).envs(env.iter().copied()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command.kill_on_drop(true).spawn()?)
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

pub async fn lab(line: &str) -> Result<String> {
    run(&repository("tests/lab/lab"), &words(line), "").await
}

pub fn lab_state(path: &str) -> Result<PathBuf> {
    let dir = std::env::var("LAB_DIR").context("this runs in the lab: use ./dev")?;
    Ok([&dir, "state", path].iter().collect())
}

/// "the stand-in", or the path of the real server.
pub fn server_in_use() -> Result<String> {
    Ok(std::fs::read_to_string(lab_state("server")?)?.trim().into())
}

pub fn runs_real_server() -> Result<bool> {
    Ok(server_in_use()? != "the stand-in")
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
