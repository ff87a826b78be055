//! Which replicas sync when, which serve reads meanwhile, and how they compare.

use super::*;

/// Pod 0 serves, and the others have restarted empty.
fn emptied() -> Case {
    let mut case = Case::watched();
    case.server(0).role = Role::Master { online: Vec::new() };
    for pod in [1, 2] {
        case.pod(pod).report = Report::Answered(started("new", 0));
    }
    case
}

/// The pods that the next plan points at the master.
fn follows(case: &mut Case, time: Duration) -> String {
    let mut repairs = case.after(time).repairs;
    repairs.retain(|step| matches!(step, Step::Follow { .. }));
    repairs.iter().for_each(|step| case.timers.note(step));
    outline(&repairs)
}

#[test]
fn one_full_sync_runs_at_a_time_unless_it_stalls_or_begins_again() {
    let mut case = emptied();
    assert_eq!(follows(&mut case, secs(0)), "Follow1");
    *case.server(1) = Server { loading: true, offset: None, open: false, ..replica(0, "a", 0) };
    for _ in 0..100 {
        case.server(1).keys += 1;
        assert_eq!(follows(&mut case, secs(9)), "");
    }
    let mut stalled = Case { seen: case.seen.clone(), timers: case.timers.clone(), now: case.now };
    assert_eq!(follows(&mut stalled, secs(10)), "Follow2");
    case.server(1).keys = 0;
    assert_eq!(follows(&mut case, secs(1)), "Follow2");
}

#[test]
fn a_pod_that_cannot_follow_holds_up_no_other() {
    let mut case = emptied();
    assert_eq!(
        [0, 1, 1].map(|time| follows(&mut case, secs(time))),
        ["Follow1", "Follow2", "Follow1"]
    );
    case.server(1).pending_follow = Some(secs(5));
    assert_eq!(follows(&mut case, secs(5)), "Follow2");
}

#[test]
fn the_master_joins_the_read_service_as_its_last_replica_is_replaced() {
    let joins = |replicas_ready: [bool; 2], has_read_service| {
        let mut case = Case::watched();
        (case.pod(1).ready, case.pod(2).ready) = replicas_ready.into();
        case.seen.has_read_service = has_read_service;
        outline(&case.plan().repairs) == "Mark0"
    };
    assert!(
        joins([false, false], true) && !joins([true, false], true) && !joins([false, false], false)
    );

    let mut case = Case::watched();
    case.seen.members.pop();
    (case.seen.wanted, case.seen.size, case.seen.has_read_service) = (2, 2, true);
    case.pod(1).outdated = true;
    assert_eq!(outline(&case.plan().repairs), "Mark0 Replace1");
}

#[test]
fn a_replica_that_waits_for_its_sync_loses_its_readers_once_and_stays_open() {
    let mut case = emptied();
    case.seen.has_read_service = true;
    *case.server(1) = Server { loading: true, offset: None, open: false, ..replica(0, "a", 0) };
    *case.server(2) = Server { has_clients: true, ..replica(9, "older", 5) };
    case.pod(2).marks.synced = false;
    let mut touches = |time| {
        let mut repairs = case.after(secs(time)).repairs;
        repairs.retain(|step| matches!(step, Step::Disconnect(_) | Step::Fence(_)));
        repairs.iter().for_each(|step| case.timers.note(step));
        outline(&repairs)
    };
    assert_eq!([0, 2, 1].map(&mut touches), ["", "Disconnect2", ""]);
}

#[test]
fn replicas_are_compared_thread_by_thread() {
    let elect = |threads: [[u64; 2]; 2]| {
        let mut case = Case::watched();
        case.pod(0).report = Report::Down;
        for (pod, threads) in [1, 2].into_iter().zip(threads) {
            (case.server(pod).offset, case.server(pod).thread_offsets) =
                (Some(threads.iter().sum()), threads.into());
        }
        let Verdict::Promoting(winner) = case.plan().verdict else { panic!("nobody is promoted") };
        let missed = writes_missed(&case.seen, case.seen.member(&winner).unwrap());
        (winner, Vec::from_iter(missed.iter().map(|(pod, records)| (pod.ordinal, *records))))
    };
    assert_eq!(elect([[4, 3], [4, 13]]), (id(2), vec![]));
    assert_eq!(elect([[4, 3], [2, 13]]), (id(2), vec![(1, 2)]));
}

#[test]
fn an_unproven_copy_is_resynced_and_loses_to_a_proven_one() {
    let mut case = Case::watched();
    (case.server(1).unproven, case.server(2).offset) = (true, Some(40));
    assert_eq!(follows(&mut case, secs(0)), "Follow1");
    case.pod(0).report = Report::Down;
    assert_eq!(master(&case.plan()), "df-2");
}

#[test]
fn the_self_fence_counts_an_unproven_copy_that_is_kept_aside() {
    let mut case = Case::settled();
    case.seen.self_fence = true;
    (case.server(1).unproven, case.pod(2).report) = (true, Report::Down);
    let plan = case.plan();
    assert_eq!((outline(&plan.repairs).contains("Follow"), plan.guard), (false, 1));
}
