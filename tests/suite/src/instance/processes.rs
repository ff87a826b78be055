//! Signals to an instance's servers.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::Instance;
use crate::cluster::run;
use crate::eventually;

impl Instance {
    pub async fn process(&self, pod: &str) -> Result<String> {
        self.namespace.process(pod, "dragonfly").await
    }

    pub async fn signal(&self, pod: &str, name: &str) -> Result<()> {
        signal(&self.process(pod).await?, name).await
    }

    /// Waits until another pod than `old` is the master, and gives it.
    pub async fn await_successor(&self, old: &str) -> Result<String> {
        eventually(&format!("{old} is replaced"), async || {
            let master = self.master().await?;
            ensure!(
                master != old && self.endpoints().await? == [master.clone()],
                "{master} is the master"
            );
            Ok(master)
        })
        .await
    }

    /// Kills the master's process, and checks that a replica takes over with these keys.
    pub async fn survive_a_crash(&self, numbers: Range<u64>) -> Result<()> {
        let old = self.whole().await?;
        self.signal(&old, "KILL").await?;
        let new = self.await_successor(&old).await?;
        eventually("the successor answers", async || self.admin(&new).await)
            .await?
            .check_keys(numbers.clone())
            .await?;
        ensure!(self.whole().await? == new, "the master changed again");
        self.await_keys(numbers).await
    }
}

pub async fn signal(pid: &str, name: &str) -> Result<()> {
    run("sh", &["-c", r#"kill -s "$0" -- "$1""#, name, pid], "").await.map(drop)
}
