//! What the simulation does not model: memory, formats, and maps that only a person could settle.

use std::time::Duration;

use dragonfly_api::{Migration, MigrationPhase, SlotMap, Slots};

use super::*;

const MB: u64 = 1 << 20;

fn slots(text: &str) -> Slots {
    text.parse().unwrap()
}

fn usage(bytes: &[(u16, u64)]) -> Option<std::sync::Arc<[SlotUsage]>> {
    Some(bytes.iter().map(|&(slot, bytes)| SlotUsage { slot, keys: 1, bytes }).collect())
}

/// Settled shards of one pod, which have this map.
fn cluster(ranges: &[&str]) -> Observed {
    let mut all: Vec<_> = ranges.iter().map(|text| slots(text)).collect();
    all.pop_if(|last| last.is_empty());
    let map =
        SlotMap { version: 1, epoch: 5, spread_over: all.len(), slots: all, ..SlotMap::default() };
    let shard = |at: usize| Shard {
        exists: true,
        is_settled: true,
        epoch: 1,
        leader: Some(at.to_string()),
        process: Some(format!("process {at}")),
        servers: vec![Server {
            uid: at.to_string(),
            replid: format!("process {at}"),
            is_master: true,
            is_sharded: true,
            slots: Some(map.slots_of(at)),
            map: Some(map.slots.clone()),
            max_memory: 1000 * MB,
            ..Server::default()
        }],
        copies: vec![Some(map.clone().into())],
        usage: usage(&[]),
        has_successor: false,
    };
    let shards = (0..ranges.len()).map(shard).collect();
    Observed { wanted: ranges.len(), shards, map: Some(map), ..Observed::default() }
}

fn plan_after(seconds: u64, seen: &Observed) -> Plan {
    let mut memory = Memory::default();
    memory.advance(Duration::ZERO, seen);
    memory.advance(Duration::from_secs(seconds), seen);
    decide(seen, &memory)
}

fn recorded(seen: &Observed) -> SlotMap {
    match &plan_after(0, seen).steps[..] {
        [Step::Record(map, _)] => map.clone(),
        steps => panic!("{steps:?}"),
    }
}

fn route(seen: &Observed) -> (String, usize, usize) {
    let Migration { slots, source, target, phase } = recorded(seen).migration.unwrap();
    assert_eq!(phase, MigrationPhase::Copying);
    (slots.to_string(), source.shard, target.shard)
}

/// As after a cold start, with this in each shard's snapshot.
fn restarted(mut seen: Observed, keys: [&[u16]; 2]) -> Observed {
    for (shard, keys) in seen.shards.iter_mut().zip(keys) {
        (shard.servers[0].slots, shard.servers[0].map) = (None, None);
        shard.servers[0].keys = keys.len() as u64;
        shard.usage = usage(&keys.iter().map(|slot| (*slot, 1)).collect::<Vec<_>>());
    }
    seen
}

fn without_map(mut seen: Observed) -> Observed {
    seen.shards.iter_mut().for_each(|shard| shard.copies = vec![None]);
    Observed { map: None, ..seen }
}

const HALVES: [&str; 2] = ["0-8191", "8192-16383"];

#[test]
fn a_balanced_cluster_is_left_alone() {
    let plan = plan_after(60, &cluster(&HALVES));
    assert_eq!((plan.steps, plan.verdict, plan.cleared.len()), (vec![], Verdict::Balanced, 2));
}

#[test]
fn a_move_that_does_not_fit_is_not_begun() {
    let mut seen = cluster(&["0-16383", ""]);
    seen.shards[0].usage = usage(&[(5, 900 * MB), (9000, 700 * MB)]);
    assert_eq!(route(&seen), ("8192-16383".into(), 0, 1));
    seen.shards[1].servers[0].used_memory = 200 * MB;
    let plan = plan_after(0, &seen);
    assert!(matches!(plan.verdict, Verdict::Waiting(Wait::NoRoom { source: 0, target: 1, .. })));
    assert_eq!(plan.steps, []);
}

#[test]
fn much_data_moves_in_parts() {
    let mut seen = cluster(&["0-16383", ""]);
    seen.shards[0].usage = usage(&Vec::from_iter((0..16_384).map(|slot| (slot, MB))));
    seen.shards[1].servers[0].max_memory = 16_000 * MB;
    assert_eq!(route(&seen).0, "14336-16383");
}

#[test]
fn a_rebalance_goes_by_memory_and_passes_over_a_slot_that_is_too_large() {
    let mut seen = Observed { rebalance: Some("now".into()), ..cluster(&HALVES) };
    seen.shards[0].usage = usage(&[(1, 10 * MB), (2, 10 * MB), (3, 300 * MB)]);
    assert_eq!(route(&seen), ("1-2,4-8191".into(), 0, 1));
    seen.shards[1].usage = usage(&[(9000, 315 * MB)]);
    assert_eq!((recorded(&seen).migration, recorded(&seen).rebalanced), (None, seen.rebalance));
}

#[test]
fn nothing_moves_during_a_pause_a_rollout_or_a_handover() {
    let growing = || cluster(&["0-16383", ""]);
    let mut changing = growing();
    changing.shards[1].has_successor = true;
    for (seen, wait) in [
        (Observed { is_paused: true, ..growing() }, Wait::Paused),
        (Observed { is_busy: true, ..growing() }, Wait::Busy),
        (changing, Wait::Shard(1)),
    ] {
        let plan = plan_after(0, &seen);
        assert_eq!((plan.steps, plan.verdict), (vec![], Verdict::Waiting(wait)));
    }
}

#[test]
fn the_last_step_waits_until_both_shards_have_a_copy_of_its_record() {
    let mut seen = cluster(&["0-16383", ""]);
    let mut map = recorded(&seen);
    map.migration.iter_mut().for_each(|it| it.phase = MigrationPhase::Finalizing);
    for (at, shard) in seen.shards.iter_mut().enumerate() {
        let (is_incoming, peer, slots) = (at == 1, 1 - at, slots(HALVES[1]));
        let job = Job { is_incoming, peer, slots, state: JobState::Copying, error: None, keys: 1 };
        (shard.servers[0].job, shard.servers[0].is_held) = (Some(job), is_incoming);
    }
    (seen.map, seen.shards[0].copies) = (Some(map.clone()), vec![Some(map.clone().into())]);
    assert_eq!(plan_after(0, &seen).steps, [Step::Copy(1)]);
    seen.shards[1].copies = vec![Some(map.into())];
    let plan = plan_after(0, &seen);
    assert_eq!((plan.steps, plan.cleared), (vec![Step::Hold(false)], vec![]));
}

#[test]
fn leftover_keys_are_flushed_though_their_server_misses_some_observations() {
    let mut seen = cluster(&["0-16383", ""]);
    seen.map = Some(recorded(&seen));
    seen.shards[1].servers[0].moving_keys = Some(7);
    let (mut slow, mut memory) = (seen.clone(), Memory::default());
    slow.shards[1].servers.clear();
    for (seconds, seen) in [(0, &seen), (1, &slow), (2, &seen)] {
        memory.advance(Duration::from_secs(seconds), seen);
    }
    assert!(decide(&seen, &memory).steps.contains(&Step::Flush(1)));
}

#[test]
fn a_shard_goes_only_when_it_is_empty_and_its_clients_have_had_time() {
    let mut seen = Observed { wanted: 1, ..cluster(&["0-16383", ""]) };
    assert_eq!(plan_after(5, &seen).verdict, Verdict::Waiting(Wait::Removal(1)));
    assert_eq!(plan_after(20, &seen).steps, [Step::Remove(1)]);
    seen.shards[1].servers[0].keys = 1;
    let plan = plan_after(20, &seen);
    assert_eq!((plan.steps, plan.verdict), (vec![], Verdict::Waiting(Wait::NotEmpty(1))));
}

#[test]
fn a_map_of_a_later_format_is_neither_sent_nor_replaced() {
    let mut seen = cluster(&HALVES);
    seen.shards[1].copies = vec![Some(SlotMap { version: 2, ..SlotMap::default() }.into())];
    let plan = plan_after(0, &seen);
    assert_eq!((plan.steps, plan.verdict), (vec![], Verdict::Unknown(Doubt::Version(2))));
}

#[test]
fn a_map_that_the_masters_contradict_gives_way_to_theirs() {
    let (mut seen, old) = (without_map(cluster(&HALVES)), cluster(&["0-16383"]).map);
    seen.map = old;
    assert_eq!(recorded(&seen).slots, HALVES.map(slots));
    seen.shards[1].servers.clear();
    let plan = plan_after(0, &seen);
    assert_eq!((plan.steps, plan.verdict), (vec![], Verdict::Unknown(Doubt::Unasked(vec![1]))));
}

#[test]
fn a_cancellation_that_the_target_has_not_heard_of_outlasts_the_map_and_a_handover() {
    let mut seen = without_map(cluster(&HALVES));
    let (slots, state) = (slots(HALVES[1]), JobState::Finished);
    let job = Job { is_incoming: true, peer: 1, slots, state, error: None, keys: 1 };
    (seen.shards[0].servers[0].job, seen.shards[1].has_successor) = (Some(job), true);
    assert_eq!(recorded(&seen).migration.unwrap().phase, MigrationPhase::Cancelling);
}

#[test]
fn after_a_cold_start_keys_count_for_more_than_an_old_map() {
    let seen = restarted(cluster(&["0-16383", ""]), [&[5], &[9000, 9500]]);
    assert_eq!(recorded(&seen).slots, ["0-8999", "9000-16383"].map(slots));
}

#[test]
fn keys_on_two_shards_are_settled_by_the_map_or_by_nobody() {
    let seen = restarted(cluster(&HALVES), [&[5, 9000], &[9000]]);
    assert_eq!(plan_after(0, &seen).steps, [0, 1].map(|at| Step::Push(at, at.to_string())));
    let plan = plan_after(0, &without_map(seen));
    assert_eq!(plan.verdict, Verdict::Unknown(Doubt::Contested(slots("9000"))));
    assert_eq!((plan.steps, plan.cleared), (vec![], vec![]));
}
