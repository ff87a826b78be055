//! Random faults and planned changes on the cluster, under a write load, with the guarantees checked
//! throughout.
//!
//! `soak [MINUTES [SEED [WORD...]]]`. The seed gives the order of the events, but not their timing.
//! Words choose the events whose names hold one.

mod events;
mod ledger;
mod sentries;
mod shards;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dragonfly_suite::cluster::{Namespace, Operator, server_in_use};
use dragonfly_suite::faults::{await_current_routes, await_no_strays};
use dragonfly_suite::instance::{Instance, claim, user_manifest};
use dragonfly_suite::load::{Load, Target};
use dragonfly_suite::{eventually, throughout};
use serde_json::json;
use tokio::time::{Instant, sleep};

use events::{EVENTS, Event, Stage};
use ledger::Ledger;
use shards::Shards;

/// Kubelet waits up to five minutes before it restarts a process that keeps ending.
const RECOVERY: Duration = Duration::from_secs(400);
const PATIENCE: Duration = Duration::from_secs(2);
const QUIET: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Row {
    runs: usize,
    longest_gap: Duration,
    writes: usize,
    lost: usize,
}

async fn stage() -> Result<Stage> {
    let namespace = Namespace::create("soak").await?;
    namespace.secret("app", json!({"password": "0"})).await?;
    let user = json!({"instanceSelector": {}, "passwordFromSecret": {"name": "app", "key": "password"}, "rules": ["~*", "+@all"]});
    namespace.apply(user_manifest("app", user)).await?;
    let spec = json!({"replicas": 3, "snapshot": {"persistentVolumeClaimSpec": claim(), "cron": "* * * * *"}});
    let cache = Instance::with_keys(&namespace, spec).await?;
    Ok(Stage {
        cache,
        shards: Shards::create().await?,
        operator: Operator::installed().await?,
        password: 0,
    })
}

async fn play(
    mut stage: Stage,
    events: &[Event],
    length: Duration,
    seed: u64,
    proof: &AtomicU64,
) -> Result<()> {
    let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
    let (mut ledger, mut rows, mut deck) =
        (Ledger::default(), BTreeMap::<_, Row>::new(), Vec::new());
    while began.elapsed() < length {
        // Like cards, so that even a short run has every kind.
        if deck.is_empty() {
            deck.extend_from_slice(events);
            random.shuffle(&mut deck);
        }
        let event = deck.pop().context("no event has such a name")?;
        // After an outage Kubernetes' watches wait up to a minute, which would add to the next pause.
        let late = await_current_routes(&stage.cache).await?;
        println!("{:>5}s {event:?}, after {late:.1?} for the routes", began.elapsed().as_secs());
        let before = (stage.cache.master().await?, stage.cache.uids().await?);
        let load = Load::start(Target::Address(stage.cache.cluster_ip().await?), PATIENCE).await?;
        let sharded_load = stage.shards.load().await?;
        // What every pod has by now must outlast any fault.
        let replicated = load.tally().acknowledged;
        stage.cache.await_keys(replicated.iter().copied()).await?;
        sleep(Duration::from_millis(random.u64(..1500))).await;

        stage.play(event, &mut random.fork()).await?;
        stage.cache.whole_within(RECOVERY).await.context("Always routed is broken")?;
        let recovered = load.tally().acknowledged.len();
        stage.shards.settle(sharded_load).await?;
        let tally = load.finish().await?;
        check_pause(event, tally.longest_gap)?;
        let after = (stage.cache.master().await?, stage.cache.uids().await?);
        ensure!(
            !event.is_harmless() || before == after,
            "Does no harm is broken: {before:?} became {after:?}"
        );
        await_no_strays(&stage.cache).await.context("Always routed is broken")?;
        let at_risk = if event.is_planned() { 0..0 } else { replicated.len()..recovered };
        let lost = ledger.settle(&stage.cache, &tally.acknowledged, at_risk).await?;
        proof.store(*tally.acknowledged.last().context("nothing was written")?, Ordering::Relaxed);
        stage.check_user().await.context("Every pod is broken")?;

        let row = rows.entry(event).or_default();
        (row.runs, row.writes, row.lost) =
            (row.runs + 1, row.writes + tally.acknowledged.len(), row.lost + lost);
        row.longest_gap = row.longest_gap.max(tally.longest_gap);
    }
    ledger.audit(&stage.cache, 1).await?;
    for namespace in [&stage.cache.namespace, &stage.shards.cluster.namespace] {
        check_quiet(namespace).await.context("Quiet and true is broken")?;
    }
    println!(
        "\n| Event | Runs | Longest time without writes | Limit | Writes | Lost |\n|---|--:|--:|--:|--:|--:|"
    );
    for (event, Row { runs, longest_gap, writes, lost }) in rows {
        println!(
            "| {event:?} | {runs} | {:.2} s | {} s | {writes} | {lost} |",
            longest_gap.as_secs_f64(),
            event.pause_limit().as_secs()
        );
    }
    let Shards { cluster, tally, reshardings, .. } = stage.shards;
    println!(
        "\nThe cluster was resharded {reshardings} times. It has its {} confirmed keys, and none of the {} deleted ones.",
        tally.written.len(),
        tally.deleted.len()
    );
    cluster.namespace.remove().await?;
    stage.cache.namespace.remove().await
}

fn check_pause(event: Event, pause: Duration) -> Result<()> {
    let limit = event.pause_limit();
    ensure!(pause <= limit, "{event:?} stopped writes for {pause:.1?}, and its limit is {limit:?}");
    Ok(())
}

/// Each scheduled snapshot changes the status, so the quiet is sought between two.
async fn check_quiet(namespace: &Namespace) -> Result<()> {
    eventually("the operator writes nothing", async || {
        let before = namespace.operator_writes()?.len();
        throughout(QUIET, async || {
            let writes = namespace.operator_writes()?;
            ensure!(writes.len() == before, "it wrote {:?}", writes.last());
            Ok(())
        })
        .await
    })
    .await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut numbers = std::env::args()
        .skip(1)
        .map(|word| word.parse::<u64>().context("usage: soak [MINUTES [SEED [WORD...]]]"));
    let minutes = numbers.next().unwrap_or(Ok(30))?;
    let seed = numbers.next().unwrap_or(Ok(fastrand::u64(..1_000_000)))?;
    let words: Vec<_> = std::env::args().skip(3).collect();
    let mut events = EVENTS.to_vec();
    events.retain(|event| {
        words.is_empty() || words.iter().any(|word| format!("{event:?}").contains(word))
    });
    println!("The server is {}, and the seed {seed}.", server_in_use()?);
    let (stage, proof) = (stage().await?, AtomicU64::new(0));
    let (cache, big) = (stage.cache.clone(), stage.shards.cluster.clone());
    let outcome = tokio::select! {
        outcome = play(stage, &events, Duration::from_secs(60 * minutes), seed, &proof) => outcome,
        broken = sentries::one_endpoint(&cache) => broken.context("One writer is broken"),
        broken = sentries::never_emptier(&cache, &proof) => broken.context("Never emptier is broken"),
    };
    if outcome.is_err() {
        cache.namespace.explain().await;
        big.namespace.explain().await;
    }
    outcome.with_context(|| format!("with the seed {seed}"))
}
