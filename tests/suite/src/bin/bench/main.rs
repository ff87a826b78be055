//! The benchmarks. Failovers are measured beside the floor, Sentinel and the Go operator.
//!
//! `bench [WORD...]` runs the rows whose names hold one of the words. `RUNS` sets the runs per row.

mod backups;
mod clients;
mod clients_running;
mod fleet;
mod headroom;
mod live;
mod others;
mod ours;
mod overhead;
mod planned;
mod process;
mod report;
mod shards;
mod stalls;
mod startup;

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Result;
use dragonfly_suite::cluster::{Namespace, Operator, runs_real_server, server_in_use};
use dragonfly_suite::load::{HASTY, Load, Target};
use dragonfly_suite::server::Connection;
use dragonfly_suite::{repository, upstream};
use report::{Row, Run};

/// kube-proxy holds a change back if there was another in the last second.
const CALM: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Floor,
    Killed,
    PowerLoss,
    PowerLossWithLeader,
    Hung,
    Sentinel { millis: u32 },
    GoOperator,
}

const CASES: [(&str, Case); 8] = [
    ("Floor: one selector patch, no operator", Case::Floor),
    ("Master process killed", Case::Killed),
    ("Master's node loses power", Case::PowerLoss),
    ("The same, with the leading operator on it", Case::PowerLossWithLeader),
    ("Master hung (15 s timeout)", Case::Hung),
    ("Sentinel at 1 s, master killed", Case::Sentinel { millis: 1000 }),
    ("Sentinel at 5 s, master killed", Case::Sentinel { millis: 5000 }),
    ("Go operator, master killed", Case::GoOperator),
];

/// Writes through `target` from before the fault until writes flow again.
async fn measure(target: Target, fault: impl AsyncFnOnce() -> Result<()>) -> Result<Run> {
    let load = Load::start(target.clone(), HASTY).await?;
    tokio::time::sleep(CALM).await;
    fault().await?;
    let tally = load.finish().await?;
    let lost = Connection::open(&target.address().await?, 6379)
        .await?
        .missing(&tally.acknowledged)
        .await?;
    Ok(Run { gap: tally.longest_gap, lost })
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let count =
        std::env::var("RUNS").map_or(Ok(10), |count| count.parse().map(NonZeroUsize::get))?;
    println!("The server is {}.", server_in_use()?);
    // Without its changes, kube-proxy's wait of up to a second does not hide the operator's own time.
    Namespace::existing("kube-system")
        .await?
        .kubectl("delete service busy --ignore-not-found")
        .await?;
    let is_wanted = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    if is_wanted("Start-up") {
        println!("\n{}", startup::table(count).await?);
    }
    if is_wanted("Live changes") {
        println!("\n{}", live::table(count).await?);
    }
    // The stand-in can neither fill itself nor hold that much.
    let amounts = |title| {
        let is_named = |(data, _): &planned::Amount| is_wanted(&format!("{title}, {data}"));
        planned::AMOUNTS.into_iter().filter(is_named).collect::<Vec<_>>()
    };
    let (handovers, cold_starts) = (amounts("Handovers"), amounts("Cold start"));
    if !runs_real_server()? && handovers.len() + cold_starts.len() > 0 {
        println!("SKIPPED handovers and cold starts: they need the real server (DRAGONFLY_BIN)");
    } else {
        print!("{}", planned::handovers(&handovers, count).await?);
        print!("{}", planned::cold_starts(&cold_starts, count.div_ceil(2)).await?);
    }
    match is_wanted("Reads") {
        true if runs_real_server()? => print!("{}", planned::reads(count.div_ceil(2)).await?),
        true => println!("SKIPPED the reads: they need the real server (DRAGONFLY_BIN)"),
        false => {}
    }
    match is_wanted("Backups") {
        true if runs_real_server()? => println!("\n{}", backups::table(count.div_ceil(3)).await?),
        true => println!("SKIPPED the backups: they need the real server (DRAGONFLY_BIN)"),
        false => {}
    }
    shards::print(is_wanted, count).await?;
    if is_wanted("Stalls") {
        println!("\n{}", stalls::table(count).await?);
    }
    match is_wanted("Headroom") {
        true if runs_real_server()? => println!("\n{}", headroom::table().await?),
        true => println!("SKIPPED the headroom: it needs the real server (DRAGONFLY_BIN)"),
        false => {}
    }
    if is_wanted("Probes") {
        println!("\n{}", overhead::table().await?);
    }
    for (name, is_cluster, fault) in
        clients::FAULTS.into_iter().filter(|(name, ..)| is_wanted(name))
    {
        println!("\n{name}, {count} runs:\n\n{}", clients::table(is_cluster, fault, count).await?);
    }
    let cases: Vec<_> = CASES.into_iter().filter(|(name, _)| is_wanted(name)).collect();
    if !cases.is_empty() {
        failovers(&cases, count).await?;
    }
    if is_wanted("Fleet") {
        println!("\n{}", fleet::table(count).await?);
    }
    Ok(())
}

async fn failovers(cases: &[(&'static str, Case)], count: usize) -> Result<()> {
    let (go_operator, operator) = (upstream::program(), Operator::installed().await?);
    let mut rows = Vec::new();
    for &(name, case) in cases {
        let namespace = Namespace::create("bench").await?;
        let runs = match (case, &go_operator) {
            (Case::Floor, _) => others::floor(&namespace, count).await?,
            (Case::Sentinel { millis }, _) => others::sentinel(&namespace, millis, count).await?,
            (Case::GoOperator, Some(program)) => {
                others::go_operator(&namespace, &operator, program, count).await?
            }
            (Case::GoOperator, None) => Vec::new(),
            _ => ours::runs(&namespace, &operator, case, count).await?,
        };
        namespace.kubectl(&format!("delete namespace {}", namespace.name)).await?;
        if runs.is_empty() {
            println!("SKIPPED {name}: UPSTREAM_OPERATOR_BIN is not set");
            continue;
        }
        println!("{name}: {:.3?}", runs.iter().map(|run| run.gap).collect::<Vec<_>>());
        rows.push(Row {
            name,
            runs,
            is_ours: !matches!(case, Case::Floor | Case::Sentinel { .. } | Case::GoOperator),
        });
    }
    println!("\n{}", report::table(&rows));
    // Only a whole run on the real server is fit for the docs.
    let chart = if cases.len() == CASES.len() && runs_real_server()? {
        "docs/failover.svg"
    } else {
        "target/failover.svg"
    };
    std::fs::write(repository(chart), report::chart(&rows))?;
    println!("The chart is in {chart}.");
    Ok(())
}
