//! Removes each guard in a copy of the sources, and expects the simulation to notice.
//! `guards [WORD]` tries only those whose names hold the word.

use std::collections::BTreeSet;
use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::{Command, Output};

const ELECTION: &str = "planner/src/master/election.rs";
const RANKING: &str = "planner/src/master/ranking.rs";
const CHANGE: &str = "planner/src/master/change.rs";
const DEMOTED: &str = "planner/src/demoted.rs";
const EVIDENCE: &str = "planner/src/master/evidence.rs";
const INCUMBENT: &str = "planner/src/master/incumbent.rs";
const OBSERVED: &str = "planner/src/observed.rs";
const REPLICATION: &str = "planner/src/replication.rs";
const RESYNCS: &str = "planner/src/resyncs.rs";
const ROLLOUT: &str = "planner/src/rollout/mod.rs";
const SCALING: &str = "planner/src/scaling.rs";
const DECIDE: &str = "planner/src/lib.rs";
const CLEARANCE: &str = "planner/src/cluster/clearance.rs";
const CLUSTER: &str = "planner/src/cluster/mod.rs";
const MIGRATION: &str = "planner/src/cluster/migration.rs";
const REBUILD: &str = "planner/src/cluster/rebuild.rs";
/// These stand for guards in the pass and the pod template, which the model mirrors.
const MODEL_OPERATOR: &str = "tests/simulation/src/operator/mod.rs";
const MODEL_CLUSTER: &str = "tests/simulation/src/cluster/operator.rs";
const MODEL_EFFECTS: &str = "tests/simulation/src/operator/effects.rs";
const MODEL_SERVER: &str = "tests/simulation/src/dragonfly.rs";

/// The name, the file, the text, and what takes its place.
type Guard = (&'static str, &'static str, &'static str, &'static str);

#[rustfmt::skip]
const GUARDS: &[Guard] = &[
    ("the furthest replica wins", RANKING, "writes_missed(seen, live.member).is_empty(),\n                offset: server.offset,", "true, offset: None,"),
    ("data beats no data", RANKING, "has_keys: server.keys > 0,", "has_keys: false,"),
    ("a fragment is not promoted", OBSERVED, "!self.loading && (self.is_master() || self.offset.is_some())", "!self.loading"),
    ("a load is waited for", ELECTION, "!loading.is_empty() && !current", "false"),
    ("an absent pod is waited for", ELECTION, "(!absent.is_empty() &&", "(false &&"),
    ("a pending REPLICAOF bars promotion", ELECTION, "if best.server.pending_follow.is_some()", "if false"),
    ("a new replid is a restart", INCUMBENT, "&& view.record.lineage.first() == Some(&live.server.replid)", ""),
    ("a restarted successor is not finished", INCUMBENT, ".filter(was_promoted)", ""),
    ("a routed successor is not dropped", INCUMBENT, "(successor.is_unreachable()", "(false"),
    ("the Service keeps a copy of the record", OBSERVED, "age(copy) > age(latest)", "false && age(copy) > age(latest)"),
    ("a sibling shows its successor's promotion", DECIDE, "handover::complete(view) {", "handover::complete(view).filter(|_| false) {"),
    ("rivals are fenced", CHANGE, "live.server.takes_clients()", "false && live.server.open"),
    ("a handover catches up", CHANGE, "if let Some(master) = from {", "if let Some(master) = from.filter(|_| false) {"),
    ("an unreachable old master is evicted", CHANGE, "member.is_unreachable() && !view.timers", "false && !view.timers"),
    ("the self-fence is armed", CHANGE, "guard = if seen.self_fence", "guard = if false"),
    ("a spare copy is kept aside", RESYNCS, "!has_synced &&", "false && !has_synced &&"),
    ("a stuck replica is restarted", REPLICATION, "if is_stuck(view, master, member)", "if false"),
    ("the budget guards a sole copy", REPLICATION, "let closed = others()", "let closed = false && others()"),
    ("a rollout waits for its replicas", ROLLOUT, "if replicas_are_available(view, master) && resyncs.due.is_empty()", "if true"),
    ("a rollout keeps to one zone", ROLLOUT, "pod.zone == first.zone", "true"),
    ("a rollout leaves a replica", ROLLOUT, "batch(seen, replicas().collect(), needed.saturating_sub(1))", "batch(seen, replicas().collect(), 9)"),
    ("a broken pod is replaced", ROLLOUT, "is_broken(view, pod) || is_flushed(pod)", "is_flushed(pod)"),
    ("a scale-down spares the master", SCALING, "master.ordinal < size &&", ""),
    ("a lone pod gets a partner for its first claim", SCALING, "|| lone.needs_partner", ""),
    ("a pause stops every step", DECIDE, "if seen.paused &&", "if false &&"),
    ("a refusal needs a second witness", EVIDENCE, "(lasted >= timeouts.unreachable && is_idle, true)", "(lasted >= timeouts.unreachable && is_idle, false)"),
    ("so does a master that was never reached", EVIDENCE, "has_fed || !member.was_reached", "has_fed"),
    ("a demoted pod's clients are closed", DEMOTED, "self.is_due &= server.has_clients;", "self.is_due = false;"),
    ("a damaged snapshot is not served", OBSERVED, "!self.damaged && ", ""),
    ("the master saves before it is stopped", CHANGE, "if stops_master &&", "if false && stops_master &&"),
    ("the door", MODEL_SERVER, "open: false,", "open: true,"),
    ("replicas break off from a restarted master", MODEL_SERVER, "peer.replid == upstream.replid {", "true {"),
    ("partial sync is off for a re-pointing", MODEL_EFFECTS, "process.partial_sync = false;", ""),
    ("links are closed before a demotion", MODEL_EFFECTS, "upstream.dropped = true", "upstream.dropped |= false"),
    ("only the master that was seen is followed", MODEL_EFFECTS, "if !self.still_answers(index, pass, master)", "if false"),
    ("a stale cache is not acted on", MODEL_OPERATOR, "has_effect && view != self.api", "false"),
];

/// Only a simulation of the operator's own pass can notice these.
#[rustfmt::skip]
const IN_THE_PASS: &[Guard] = &[
    ("pass: a command is not as old as its connection", "server/src/clients.rs", r#"self.field("idle")"#, r#"self.field("age")"#),
    ("pass: a refusal alone is no death", "server/src/heartbeat.rs", "Refused)) if has_ended", "Refused)) if has_ended || true"),
    ("pass: a partial sync needs its proof", "server/src/handover.rs", "await? != offsets {", "await? != offsets && false {"),
    ("pass: a late watch ends no heartbeat", "operator/src/instance/reconcile/observe.rs", "        for (_, pod) in &state.pods {", "self.keep(&[state]); for (_, pod) in &state.pods {"),
];

#[rustfmt::skip]
const IN_A_CLUSTER: &[Guard] = &[
    ("cluster: the target is held", MODEL_CLUSTER, "node.is_held = is_incoming;", ""),
    ("cluster: the copy is secured first", MIGRATION, "_ if memory.secured != Some(map.epoch) => Some(Step::Secure),", ""),
    ("cluster: leftover keys are deleted first", MIGRATION, "(None, None, Some(1..)) =>", "(None, None, Some(1..)) => Some(Step::OpenTarget), _ if false =>"),
    ("cluster: a second attempt is cancelled", MIGRATION, "&& has_begun {", "&& has_begun && false {"),
    ("cluster: a cancellation holds the target first", MIGRATION, "true if !target.server.is_held => go_on([Step::Hold(true)]),", "true if !target.server.is_held => cancel(view, migration, Cancellation::NotFinalized),"),
    ("cluster: no new master in the last step", CLEARANCE, ".is_some_and(Phase::is_undecided)", ".is_some_and(|_| false)"),
    ("cluster: a decision needs a copy", CLEARANCE, "seen.latest_copy());", "None);"),
    ("cluster: a new master has its slots", CLEARANCE, "server.slots == Some(map.slots_of(shard)) &&", ""),
    ("cluster: a shard with slots is kept", CLUSTER, " || latest.is_some_and(has)", " || latest.is_some_and(|map| has(map) && false)"),
    ("cluster: a lost map is no guess", REBUILD, "all.offer(&both(&claims, &|_| &claimed - &disputed));", "all.fill(seen.wanted);"),
];

fn simulate(copy: &Path, histories: &[&str]) -> std::io::Result<Output> {
    Command::new("cargo")
        .args(["run", "--quiet", "--offline", "--package=dragonfly-simulation", "--bin=simulate"])
        .args((!histories.contains(&"--pass")).then_some("--no-default-features"))
        .arg("--")
        .args(histories)
        .env("CARGO_TARGET_DIR", copy.join("target"))
        .current_dir(copy)
        .output()
}

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let copy = root.join("target/guards");
    fs::create_dir_all(&copy)?;
    let sources = [
        "Cargo.toml",
        "Cargo.lock",
        "api",
        "backup",
        "docs",
        "node-agent",
        "operator",
        "planner",
        "server",
        "tests",
    ];
    Command::new("cp").arg("-a").args(sources).arg(&copy).current_dir(&root).status()?;

    let word = std::env::args().nth(1).unwrap_or_default();
    let (mut missed, mut controlled) = (0, BTreeSet::new());
    let planner = GUARDS.iter().map(|guard| (guard, &["40000"][..]));
    let all = planner.chain(IN_A_CLUSTER.iter().map(|guard| (guard, &["--cluster", "20000"][..])));
    let all = all.chain(IN_THE_PASS.iter().map(|guard| (guard, &["--pass", "300"][..])));
    for ((name, file, text, stand_in), histories) in
        all.filter(|((name, ..), _)| name.contains(&word))
    {
        let source = fs::read_to_string(root.join(file))?;
        if source.matches(text).count() != 1 {
            return Err(format!("\"{name}\": {file} must hold `{text}` exactly once").into());
        }
        // Or a failure that no guard causes would pass for every one's.
        if controlled.insert(histories) && !simulate(&copy, histories)?.status.success() {
            return Err(format!("{histories:?} fails with every guard in place").into());
        }
        fs::write(copy.join(file), source.replace(text, stand_in))?;
        let output = simulate(&copy, histories)?;
        fs::write(copy.join(file), source)?;
        match String::from_utf8(output.stdout)?.lines().find(|line| line.starts_with("seed ")) {
            Some(verdict) => println!("caught  {name}: {verdict:.90}"),
            None if output.status.success() => {
                println!("MISSED  {name}");
                missed += 1;
            }
            None => return Err(String::from_utf8(output.stderr)?.into()),
        }
    }
    if missed == 0 {
        Ok(())
    } else {
        Err(format!("{missed} guards can be removed unnoticed").into())
    }
}
