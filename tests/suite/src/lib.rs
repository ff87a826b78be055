//! What the tests, the demo and the benchmark share: the lab's cluster, used as a person would use it.

pub mod backups;
pub mod bucket_proxy;
pub mod cluster;
pub mod faults;
pub mod instance;
pub mod load;
pub mod pki;
pub mod plugin;
pub mod s3;
pub mod server;
pub mod sharded;
pub mod upstream;
pub mod velero;

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, sleep, timeout};

/// Far longer than anything should take. Deadlines end a hung test; they do not measure speed.
pub const DEADLINE: Duration = Duration::from_secs(90);
const SHORTEST_POLL: Duration = Duration::from_millis(50);

/// Polls until `check` passes, and otherwise fails with its last error.
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match timeout(DEADLINE, check()).await.unwrap_or_else(|_| Err(anyhow!("no answer"))) {
            Ok(value) => return Ok(value),
            Err(error) if started.elapsed() > DEADLINE => {
                return Err(error.context(format!("gave up waiting until {what}")));
            }
            // Ever less often, or the polling would itself slow a busy cluster down.
            Err(_) => sleep((started.elapsed() / 20).clamp(SHORTEST_POLL, 5 * SHORTEST_POLL)).await,
        }
    }
}

/// Fails as soon as `check` does, for things that must not happen.
pub async fn throughout(
    period: Duration,
    mut check: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    let started = Instant::now();
    while started.elapsed() < period {
        check().await?;
        sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}

/// Prints past the test runner's capture.
pub fn announce(line: impl std::fmt::Display) {
    std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes()).ok();
}

/// A path in the repository.
pub fn repository(path: &str) -> String {
    format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))
}

/// A path in cargo's target folder.
pub fn build_path(path: &str) -> String {
    format!("{}/{path}", std::env::var("CARGO_TARGET_DIR").unwrap_or(repository("target")))
}
