//! From 2 shards to 6 to 3 under writes, again and again. A lost key ends it with an error.

use std::time::Duration;

use anyhow::Result;
use dragonfly_api::MigrationPhase;
use dragonfly_suite::cluster::{Namespace, Operator};
use dragonfly_suite::instance::signal;
use dragonfly_suite::sharded::{Load, MIGRATION_MILLIS, Sharded, Tally};
use serde_json::json;
use tokio::time::{Instant, sleep};

const PAUSE: Duration = Duration::from_millis(5);

/// With kills, only what `WAIT` has confirmed counts.
async fn row(rounds: usize, kills: bool) -> Result<String> {
    let (namespace, operator) = (Namespace::create("bench").await?, Operator::installed().await?);
    let big =
        Sharded::with_keys(&namespace, json!({"shards": 2, "template": {"replicas": 2}})).await?;
    let (mut tally, mut random) = (Tally::of(0..300), fastrand::Rng::new());
    let (mut failed, mut longest, mut masters, mut operators) = (0, Duration::ZERO, 0, 0);
    for round in 0..rounds {
        let (began, load) =
            (Instant::now(), Load::start(big.client().await?, tally, kills, PAUSE).await?);
        for shards in [6, 3, 2] {
            big.edit(json!({"shards": shards})).await?;
            if kills && shards != 2 && random.u8(..4) > 0 {
                big.kill_a_migrating_master(&mut random).await?;
                masters += 1;
            } else if kills && shards != 2 {
                let process = operator.leaders_process().await?;
                big.await_phase(MigrationPhase::Copying).await?;
                sleep(Duration::from_millis(random.u64(..MIGRATION_MILLIS))).await;
                signal(&process, "KILL").await?;
                operators += 1;
                operator.restart().await?;
            }
            big.await_spread(shards).await?;
        }
        tally = load.finish().await?;
        big.check_keys(&tally).await?;
        (failed, longest) = (failed + tally.failed, longest.max(tally.longest_gap));
        eprintln!(
            "round {round}, kills {kills}: {:.0?}, {} failed, {:.2?}",
            began.elapsed(),
            tally.failed,
            tally.longest_gap
        );
    }
    big.whole().await?;
    namespace.remove().await?;
    let (kept, deleted, longest) =
        (tally.written.len(), tally.deleted.len(), longest.as_secs_f64());
    Ok(format!(
        "| {rounds} | {masters} | {operators} | {kept} | {deleted} | {failed} | {longest:.2} s |\n"
    ))
}

/// Both clusters run at once, so the first also has the operator's deaths.
pub async fn table(rounds: usize) -> Result<String> {
    let head = "| Rounds | Masters killed | Operators killed | Keys, all kept | Deleted, none back | Commands that failed | Longest without writes |\n|--:|--:|--:|--:|--:|--:|--:|";
    let (calm, with_kills) = tokio::try_join!(row(rounds, false), row(rounds, true))?;
    Ok(format!("{head}\n{calm}{with_kills}"))
}
