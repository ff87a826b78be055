//! Every write that the instance must still have.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use dragonfly_suite::eventually;
use dragonfly_suite::instance::Instance;

/// Between events, one in this many of the earlier writes is looked for. Data goes in runs.
const SAMPLE: usize = 100;

#[derive(Default)]
pub struct Ledger(Vec<u64>);

impl Ledger {
    /// Takes in one event's writes. Only those at the positions `at_risk` may be lost, and it gives
    /// how many were.
    pub async fn settle(
        &mut self,
        cache: &Instance,
        writes: &[u64],
        at_risk: Range<usize>,
    ) -> Result<usize> {
        let rule = if at_risk.is_empty() { "Lossless when planned" } else { "Never emptier" };
        // A replica that has the last write has all that it will ever get.
        cache.await_keys(writes.last().copied().into_iter()).await?;
        let absent = eventually("the master is searched", async || {
            cache.connect().await?.absent(writes).await
        })
        .await?;
        let is_excused = |number: &u64| writes[at_risk.clone()].binary_search(number).is_ok();
        ensure!(
            absent.iter().all(is_excused),
            "{rule} is broken: {} of {} writes are lost",
            absent.len(),
            writes.len()
        );
        let kept: Vec<_> =
            writes.iter().copied().filter(|number| absent.binary_search(number).is_err()).collect();
        cache
            .await_keys(kept.iter().copied())
            .await
            .context("a replica differs from its master")?;
        self.audit(cache, SAMPLE).await?;
        self.0.extend(kept);
        Ok(absent.len())
    }

    pub async fn audit(&self, cache: &Instance, step: usize) -> Result<()> {
        cache
            .await_keys(self.0.iter().copied().step_by(step))
            .await
            .context("Never emptier is broken")
    }
}
