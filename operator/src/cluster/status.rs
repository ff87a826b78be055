//! The words of a cluster's conditions and events.

use dragonfly_api::{Binding, DragonflyClusterStatus, Migration, SlotMap, condition, keys};
use dragonfly_planner::cluster::{
    Cancellation, Cause, Doubt, Observed, Plan, Step, Verdict, Wait, slots_to_move,
};
use k8s_openapi::jiff::Timestamp;
use kube::runtime::events::Event;

use super::objects::Applied;
use super::state::{ClusterState, ShardState};
use crate::instance::state::runs::Runs;
use crate::instance::status::backups;
use crate::k8s::condition::{Finding, finding, list, no, stamp, yes};
use crate::k8s::events::{normal, warning};

pub struct Facts<'a> {
    pub state: &'a ClusterState,
    pub seen: &'a Observed,
    pub plan: &'a Plan,
    pub applied: Option<&'a Applied>,
    pub runs: Runs,
    /// A step that has just failed, and why.
    pub failure: Option<(Step, String)>,
}

impl Facts<'_> {
    fn name(&self, shard: usize) -> String {
        self.state.resource.shard_key(shard).name
    }

    fn route(&self, Migration { slots, source, target, .. }: &Migration) -> String {
        format!(
            "{} {} from {} to {}",
            slots.len(),
            if slots.len() == 1 { "slot" } else { "slots" },
            self.name(source.shard),
            self.name(target.shard)
        )
    }

    fn applied(&self) -> Option<&Applied> {
        self.applied.filter(|applied| applied.generation == self.state.resource.metadata.generation)
    }

    /// The first of the shards for which the condition is not true, in that shard's own words.
    fn shortfall(&self, shards: impl IntoIterator<Item = usize>, type_: &str) -> Option<Finding> {
        let shard = |at: usize| self.state.shards.get(at);
        let at =
            shards.into_iter().find(|at| shard(*at).is_none_or(|shard| !shard.holds(type_)))?;
        let found =
            shard(at).and_then(ShardState::resource).and_then(|it| it.status.condition(type_));
        Some(match found.filter(|found| found.status != "True") {
            Some(found) => no(&found.reason, format!("Shard {}: {}", self.name(at), found.message)),
            None => {
                no("ShardPending", format!("Shard {} is being created or changed.", self.name(at)))
            }
        })
    }
}

pub fn describe(facts: &Facts) -> DragonflyClusterStatus {
    let (resource, map) = (&facts.state.resource, facts.seen.latest_map());
    let (before, generation, now) =
        (&resource.status, resource.metadata.generation, Timestamp::now());
    let with_slots = || {
        (0..map.map_or(0, |map| map.slots.len()))
            .filter(|at| map.is_some_and(|map| !map.slots_of(*at).is_empty()))
    };
    let (applied, balanced, up_to_date) = (spec_applied(facts), balanced(facts), up_to_date(facts));
    let is_doubted = matches!(facts.plan.verdict, Verdict::Unknown(_));
    let refused = Some(applied.clone()).filter(|it| it.holds == Some(false));
    let available = match facts.shortfall(with_slots(), condition::AVAILABLE) {
        None if map.is_some() => yes("AllSlotsServed", "Each shard that has slots serves them."),
        Some(shortfall) if !is_doubted => shortfall,
        _ => refused.clone().unwrap_or(balanced.clone()),
    };
    let unmet = [&applied, &available, &up_to_date, &balanced]
        .into_iter()
        .find(|it| it.holds != Some(true));
    let ready = (unmet.map(|it| no(&it.reason, &it.message)))
        .or_else(|| facts.shortfall(facts.plan.needed.iter().copied(), condition::READY))
        .or_else(|| lacking_map(facts))
        .unwrap_or_else(|| {
            yes(
                "AllShardsReady",
                "Each shard is Ready and has its slots, and every pod has the map.",
            )
        });
    let own = resource.as_instance();
    let latest = facts.runs.latest(&own);
    let findings = [
        (condition::READY, Some(ready)),
        (condition::AVAILABLE, Some(available)),
        (condition::SPEC_APPLIED, Some(applied)),
        (condition::UP_TO_DATE, Some(up_to_date)),
        (condition::BALANCED, Some(balanced)),
        (condition::BACKUPS, backups::condition(&own, &facts.runs, &latest, now)),
    ];
    let stamp = |(type_, finding): (&str, Option<Finding>)| {
        Some(stamp(type_, finding?, before.condition(type_), generation, now))
    };
    let signed = |count: usize| count.try_into().unwrap_or(i32::MAX);
    let serves =
        |at: &usize| facts.state.shards.get(*at).is_some_and(|it| it.holds(condition::AVAILABLE));
    DragonflyClusterStatus {
        observed_generation: generation,
        shards: signed(facts.seen.shards.iter().filter(|shard| shard.exists).count()),
        serving_shards: signed(with_slots().filter(serves).count()),
        slots_to_move: signed(map.map_or(0, |map| slots_to_move(map, facts.seen.wanted))),
        copied_percent: map.and_then(|map| copied_percent(facts.seen, map.migration.as_ref()?)),
        conditions: findings.into_iter().filter_map(stamp).collect(),
        backups: (latest != Default::default()).then_some(latest),
        binding: facts
            .applied
            .map_or(before.binding.clone(), |it| it.binding.clone().map(|name| Binding { name })),
        slot_map: before.slot_map.clone(),
    }
}

/// In steps of ten, since each is a write.
fn copied_percent(seen: &Observed, migration: &Migration) -> Option<i32> {
    let keys = |at: usize| Some(seen.shards.get(at)?.leader()?.job.as_ref()?.keys);
    let tenths = (keys(migration.target.shard)? * 10).checked_div(keys(migration.source.shard)?)?;
    (tenths.min(10) * 10).try_into().ok()
}

fn lacking_map(facts: &Facts) -> Option<Finding> {
    let map = facts.seen.latest_map()?;
    let has_map = |at: &usize| {
        let pods =
            facts.state.shards.get(*at).and_then(|it| it.instance.as_ref()).map(|it| it.pods.len());
        let servers = facts.seen.shards.get(*at).into_iter().flat_map(|shard| &shard.servers);
        pods == Some(servers.filter(|server| server.map.as_ref() == Some(&map.slots)).count())
    };
    let at = facts.plan.needed.iter().find(|at| !has_map(at))?;
    Some(no(
        "MapPending",
        format!("A pod of {} is not yet known to have the slot map.", facts.name(*at)),
    ))
}

fn spec_applied(facts: &Facts) -> Finding {
    let Some(applied) = facts.applied() else {
        return finding(None, "Pending", "The spec has yet to be applied.");
    };
    if let Some(first) = applied.problems.first() {
        return no(first.reason, list(&applied.problems, "; "));
    }
    let refuses = |(_, shard): &(usize, &ShardState)| {
        let found = shard.resource().and_then(|it| it.status.condition(condition::SPEC_APPLIED));
        found.is_some_and(|found| found.status == "False")
    };
    let refusing = facts.state.shards.iter().enumerate().filter(refuses).map(|(at, _)| at);
    (facts.shortfall(refusing, condition::SPEC_APPLIED))
        .unwrap_or_else(|| yes("Applied", "The shards and the Service are as the spec asks."))
}

fn up_to_date(facts: &Facts) -> Finding {
    match facts.applied().map(|applied| &applied.outdated[..]) {
        None => finding(None, "Pending", "The spec has yet to be applied."),
        Some([]) => yes("PodsCurrent", "Each shard has the template."),
        Some(shards) => no(
            "RollingOut",
            format!(
                "One shard at a time replaces its pods, once the others are Ready. These are left: {}.",
                list(shards, ", ")
            ),
        ),
    }
}

fn balanced(facts: &Facts) -> Finding {
    let migration = facts.seen.latest_map().and_then(|map| map.migration.as_ref());
    match &facts.plan.verdict {
        Verdict::Balanced => yes("Balanced", "Each shard has its share of the slots."),
        Verdict::Moving => {
            let moving = migration
                .map_or("slots".into(), |it| format!("{} ({:?})", facts.route(it), it.phase));
            no(
                "Resharding",
                format!(
                    "Moving {moving}.{}",
                    migration.and_then(|it| trouble(facts, it)).unwrap_or_default()
                ),
            )
        }
        Verdict::Waiting(wait) => waiting(facts, wait),
        Verdict::Unknown(Doubt::Unasked(shards)) => {
            // One that waits for the map says no more than that.
            let absent = shards
                .iter()
                .copied()
                .filter(|at| facts.seen.shards.get(*at).is_none_or(|it| it.leader().is_none()));
            let cause = facts
                .shortfall(absent, condition::AVAILABLE)
                .map(|it| it.message)
                .unwrap_or_default();
            no("WaitingForShards", format!("No slot map is sent until each shard's master has said which keys it has. {cause}").trim_end())
        }
        Verdict::Unknown(Doubt::Contested(slots)) => no(
            "SlotsContested",
            format!(
                "No slot map is sent, since more than one shard has {} slots, from slot {} on, and nothing tells whose keys are current. Put the right map in the annotation {} of a shard, and restart any master that has another.",
                slots.len(),
                slots.ranges().next().map_or(0, |range| range.start),
                keys::SLOT_MAP
            ),
        ),
        Verdict::Unknown(Doubt::Version(version)) => no(
            "UnsupportedFormat",
            format!(
                "No slot map is sent, since the recorded one has format {version}. Upgrade the operator."
            ),
        ),
    }
}

fn trouble(facts: &Facts, migration: &Migration) -> Option<String> {
    let source = facts.seen.shards.get(migration.source.shard).and_then(|shard| shard.leader());
    match (&facts.failure, source.and_then(|it| it.job.as_ref()?.error.as_ref())) {
        (Some((Step::Secure, error)), _) => {
            Some(format!(" The target's replicas and snapshots must have the copy first: {error}."))
        }
        (Some((Step::Copy(_), error)), _) => {
            Some(format!(" The map's copies cannot be written: {error}."))
        }
        (_, Some(error)) => {
            Some(format!(" The source says: {error} It must reach port 9999 of the target's pod."))
        }
        (Some((_, error)), _) => Some(format!(" A server says: {error}.")),
        _ => None,
    }
}

fn waiting(facts: &Facts, wait: &Wait) -> Finding {
    match *wait {
        Wait::Paused => no(
            "ReshardingPaused",
            "No slots move until spec.pauseResharding and spec.template.paused are unset.",
        ),
        Wait::Busy => {
            no("Resharding", "Slots move once no rollout, backup or restore is under way.")
        }
        Wait::Shard(at) => {
            let cause =
                facts.shortfall([at], condition::READY).map(|it| it.message).unwrap_or_default();
            no("Resharding", format!("Waiting for {}. {cause}", facts.name(at)).trim_end())
        }
        Wait::Retry(why) => no(
            "MigrationFailed",
            format!(
                "The last migration was cancelled, and is soon tried again: {}.",
                cancellation(why)
            ),
        ),
        Wait::NoRoom { source, target, needed } => no(
            "NoRoom",
            format!(
                "No slots move, since those of {} do not fit {}. It would need a maxmemory of about {}Mi. Raise the memory in spec.template, or spec.shards.",
                facts.name(source),
                facts.name(target),
                // Rounded, or each write to the shards would change the status.
                (needed >> 20).next_multiple_of(((needed >> 20).next_power_of_two() / 16).max(1))
            ),
        ),
        Wait::Removal(at) => no(
            "RemovingShard",
            format!(
                "{} is empty, and goes once its clients have had time to leave.",
                facts.name(at)
            ),
        ),
        Wait::NotEmpty(at) => no(
            "ShardNotEmpty",
            format!(
                "{} has no slots, but it has keys that no client can reach. Delete its Dragonfly if they are not needed.",
                facts.name(at)
            ),
        ),
    }
}

fn cancellation(why: Cancellation) -> &'static str {
    match why {
        Cancellation::MasterChanged => "one of the two shards changes its master",
        Cancellation::NotWanted => "it is paused, or the target is to be removed",
        Cancellation::OutOfMemory => "the target ran out of memory; raise that in spec.template",
        Cancellation::LinkFailed => "the link between the two masters broke",
        Cancellation::NotFinalized => "its last step did not end in time",
        Cancellation::TargetLostData => "the target has lost its data",
    }
}

/// For `map`, which has just been recorded.
pub fn event(facts: &Facts, cause: Cause, map: &SlotMap) -> Event {
    let migration =
        map.migration.as_ref().or(facts.seen.latest_map().and_then(|it| it.migration.as_ref()));
    let route = migration.map(|it| facts.route(it)).unwrap_or_default();
    match cause {
        Cause::Rebuilt => normal(
            "MapChecked",
            format!(
                "The slot map of {} shards agrees with what the servers hold.",
                map.slots.len()
            ),
        ),
        Cause::Begun => normal("MovingSlots", format!("Moving {route}.")),
        Cause::Moved => normal("SlotsMoved", format!("Moved {route}.")),
        Cause::Cancelled(why) => {
            let event = if why == Cancellation::NotWanted { normal } else { warning };
            event(
                "MigrationCancelled",
                format!("Not moving {route}: {}. They stay where they were.", cancellation(why)),
            )
        }
    }
}
