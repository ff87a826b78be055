//! Which pod becomes the master: at a cold start, after a death, and in the middle of a handover.

use super::*;

#[test]
fn a_settled_instance_needs_nothing() {
    let mut case = Case::settled();
    assert!(case.plan().is_idle() && case.after(secs(3600)).is_idle());
}

#[test]
fn a_copy_from_a_masters_first_time_does_not_pass_for_one_from_its_second() {
    // Pod 0 handed over to pod 1 and has just taken over again. Pod 2 was cut off all along.
    let mut case = Case::settled();
    case.seen.record = Record {
        epoch: 3,
        master: Some(id(1)),
        successor: Some(id(0)),
        lineage: vec!["b".into(), "a".into()],
        behind: vec![id(2).uid],
        ..Record::default()
    };
    *case.server(1) = Server { offset: Some(90), ..started("b", 20) };
    case.pod(2).report = Report::Silent(secs(60));
    case.commit();
    assert_eq!(case.seen.record.lineage, ["a", "b", "a"]);

    (case.pod(0).report, case.pod(2).report) =
        (Report::Down, Report::Answered(replica(0, "a", 50)));
    assert_eq!(master(&case.plan()), "df-1");
}

#[test]
fn a_cold_start_records_before_it_opens_and_routes() {
    let plan = Case::cold([0; 3]).plan();
    assert_eq!(outline(&plan.steps), "Record Open0 Mark0 Route0");
    assert_eq!(outline(&plan.repairs), "Follow1 Mark1 Follow2 Mark2");
}

#[test]
fn a_cold_start_prefers_data_to_a_stale_record_and_label() {
    let mut case = Case::cold([0, 0, 5]);
    case.pod(0).marks.role = Some(Label::Master);
    case.seen.record = Record {
        epoch: 7,
        master: Some(PodId { uid: "gone".into(), ..id(0) }),
        ..Record::default()
    };
    assert_eq!(master(&case.plan()), "df-2");
    // Among pods with data, the last master's snapshot is the newest, even if smaller.
    case.server(0).keys = 1;
    assert_eq!(master(&case.plan()), "df-0");
}

#[test]
fn a_cold_start_waits_for_a_load_however_long_it_takes() {
    let mut case = Case::cold([0; 3]);
    case.server(2).loading = true;
    case.plan();
    assert_eq!(waits(case.after(secs(3600))), Wait::Loading(vec!["df-2".into()]));
}

#[test]
fn the_time_that_a_restore_takes_is_not_held_against_its_pod() {
    let mut case = Case::cold([0; 3]);
    (case.pod(2).report, case.pod(2).restoring) = (Report::Down, true);
    case.plan();
    assert_eq!(waits(case.after(secs(3600))), Wait::Restoring(vec!["df-2".into()]));
    case.pod(2).restoring = false;
    assert_eq!(waits(case.plan()), Wait::Absent(vec!["df-2".into()]));
}

#[test]
fn the_wait_for_an_absent_pod_starts_anew_after_each_master() {
    let mut case = Case::cold([0; 3]);
    case.pod(2).report = Report::Down;
    case.plan();
    case.seen.record = Record {
        epoch: 1,
        master: Some(id(2)),
        lineage: vec!["brief".into()],
        ..Record::default()
    };
    assert_eq!(waits(case.after(secs(120))), Wait::Absent(vec!["df-2".into()]));
}

#[test]
fn a_pod_that_never_starts_is_given_up_but_its_data_is_not() {
    let mut case = Case::cold([0; 3]);
    case.pod(2).report = Report::Down;
    assert_eq!(waits(case.plan()), Wait::Absent(vec!["df-2".into()]));
    assert_eq!(master(&case.after(secs(120))), "df-0");
    case.commit();
    case.server(0).open = true;
    case.pod(2).report = Report::Answered(started("late", 9));
    assert_eq!(master(&case.plan()), "df-2");

    // Once the empty master has taken writes, neither copy is overwritten until a person says so.
    case.server(0).keys = 1;
    let plan = case.plan();
    assert!(
        matches!(&plan.verdict, Verdict::Master { pod, held_aside, .. } if *pod == id(0) && *held_aside == ["df-2"])
    );
    assert!(!outline(&plan.repairs).contains("Follow2"));
    case.seen.elect = Some("df-2@1".into());
    assert_eq!(outline(&case.plan().steps), "Record Fence0 Open2 Mark2 Route2");
    case.seen.elect = Some("df-0@1".into());
    assert!(!outline(&case.plan().repairs).contains("Fence0"));
    case.commit();
    assert_eq!(case.seen.record.passed_over, [""; 0]);
}

#[test]
fn pods_with_no_storage_are_not_waited_for() {
    let mut case = Case::cold([0; 3]);
    case.seen.members.iter_mut().for_each(|member| member.storage = Storage::None);
    case.pod(0).report = Report::Down;
    assert_eq!(master(&case.plan()), "df-1");
}

#[test]
fn a_dead_master_is_replaced_at_once_by_the_furthest_replica() {
    for fate in [Report::Down, Report::Answered(started("restarted", 99))] {
        let mut case = Case::settled();
        case.pod(0).report = fate;
        case.server(2).offset = Some(51);
        assert_eq!(outline(&case.plan().steps), "Record Promote2 Mark2 Route2");
    }
}

#[test]
fn a_fragment_is_promoted_only_by_a_person() {
    let mut case = Case::settled();
    case.pod(0).report = Report::Answered(started("restarted", 0));
    (case.server(1).offset, case.server(1).keys) = (None, 1000);
    assert_eq!(master(&case.plan()), "df-2");
    case.server(2).offset = None;
    assert_eq!(waits(case.plan()), Wait::OnlyFragments(vec!["df-1".into(), "df-2".into()]));
    case.seen.elect = Some("df-1@0".into());
    waits(case.plan());
    case.seen.elect = Some("df-1@1".into());
    assert_eq!(master(&case.plan()), "df-1");
}

#[test]
fn an_emptied_data_set_beats_an_old_snapshot() {
    let mut case = Case::settled();
    case.pod(0).report = Report::Answered(started("restarted", 500));
    (case.server(1).keys, case.server(2).keys) = (0, 0);
    assert_eq!(master(&case.plan()), "df-1");
}

#[test]
fn a_master_that_does_not_answer_gets_its_time() {
    for (early, late) in [
        (Report::Silent(secs(1)), Report::Silent(secs(2))),
        (Report::Busy(secs(14)), Report::Busy(secs(15))),
    ] {
        let mut case = Case::watched();
        case.pod(0).report = early;
        assert_eq!(waits(case.plan()), Wait::Unanswered("df-0".into()));
        case.pod(0).report = late;
        assert_eq!(master(&case.plan()), "df-1");
        case.commit();
        *case.server(1) = Server { open: true, ..started("b", 10) };
        assert!(outline(&case.plan().steps).starts_with("Evict0 Record"));
    }
}

#[test]
fn a_master_that_still_feeds_a_replica_is_not_dead() {
    let mut case = Case::settled();
    case.plan();
    case.pod(0).report = Report::Silent(secs(60));
    case.server(2).offset = Some(51);
    waits(case.after(secs(1)));
    assert_eq!(master(&case.after(secs(1))), "df-2");
}

#[test]
fn replicas_known_to_be_behind_do_not_replace_a_master_that_may_return() {
    let mut case = Case::settled();
    case.server(0).role = Role::Master { online: Vec::new() };
    case.commit();
    case.pod(0).report = Report::Silent(secs(60));
    assert_eq!(waits(case.after(secs(60))), Wait::OnlyOlderCopies("df-0".into()));
    case.pod(0).report = Report::Down;
    assert_eq!(master(&case.plan()), "df-1");
}

#[test]
fn a_promoted_successor_is_finished_but_a_restarted_one_is_not() {
    let mut case = Case::settled();
    case.seen.record = Record { epoch: 2, successor: Some(id(1)), ..case.seen.record.clone() };
    *case.server(1) = Server { open: true, ..started("b", 10) };
    assert_eq!(outline(&case.plan().steps), "Record Fence0 Mark1 Route1");
    case.server(1).open = false;
    assert_eq!(master(&case.plan()), "df-0");
    // A late REPLICAOF gives it a replica, and so an offset.
    case.server(1).offset = Some(1);
    assert_eq!(master(&case.plan()), "df-0");
    case.server(1).was_promoted = true;
    assert_eq!(master(&case.plan()), "df-1");
}

#[test]
fn a_sibling_that_copied_a_restarted_successor_shows_no_promotion() {
    let recorded = |successor, keys| {
        let mut case = Case::watched();
        case.seen.switchover = Some("df-1".into());
        case.commit();
        (case.server(0).open, case.pod(1).report) = (false, successor);
        *case.server(2) = Server { keys, ..replica(1, "b", 1) };
        case.commit();
        case.seen.record.lineage
    };
    assert_eq!(recorded(Report::Down, 10), ["b", "a"]);
    assert_eq!(recorded(Report::Answered(started("c", 0)), 10), ["b", "a"]);
    assert_eq!(recorded(Report::Answered(started("b", 5)), 5), ["a"]);
    assert_eq!(recorded(Report::Down, 0), ["a"]);
}

#[test]
fn a_follower_does_not_bring_back_a_thawed_master() {
    let mut case = Case::settled();
    case.seen.record = Record::default();
    case.seen.routes = vec![Route { pin: Some("df-1".into()), record: Record::default() }];
    *case.server(1) = Server { open: true, ..started("b", 10) };
    assert_eq!(outline(&case.plan().steps), "Record Fence0 Mark1 Route1");
}

#[test]
fn a_service_with_no_pin_is_pinned_before_a_second_pod_is_labelled() {
    let mut case = Case::settled();
    case.seen.routes = vec![Route::default()];
    case.pod(0).report = Report::Down;
    assert_eq!(outline(&case.plan().steps), "Record Promote1 Route1 Mark1");
}

#[test]
fn the_last_spare_copy_is_flushed_last() {
    let mut case = Case::settled();
    case.pod(0).report = Report::Down;
    case.commit();
    *case.server(1) = Server { open: true, ..started("b", 10) };
    case.commit();
    assert!(!outline(&case.plan().repairs).contains("Follow"));
    case.pod(0).report = Report::Answered(started("restarted", 0));
    assert_eq!(outline(&case.plan().repairs), "Follow0 Mark0 Mark2");
    *case.server(0) = replica(1, "b", 50);
    case.server(1).role = Role::Master { online: vec![ip(0)] };
    assert!(outline(&case.plan().repairs).contains("Follow2"));
}

#[test]
fn a_terminating_master_is_fenced_and_caught_up_with() {
    let mut case = Case::settled();
    case.plan();
    case.pod(0).terminating = true;
    case.pod(1).terminating = true;
    assert_eq!(
        outline(&case.after(secs(2)).steps),
        "Record Mark2 Pause2 Route2 MoveClients0 Fence0 CatchUp0 Promote2 Resume0"
    );
    case.server(0).can_pause = false;
    assert_eq!(outline(&case.plan().steps), "Record Fence0 CatchUp0 Promote2 Mark2 Route2");
}

#[test]
fn a_master_with_no_door_that_came_back_empty_is_not_kept() {
    let mut case = Case::settled();
    case.seen.members.iter_mut().for_each(|member| member.has_door = false);
    case.pod(0).report = Report::Answered(Server { open: true, ..started("restarted", 0) });
    assert_eq!(outline(&case.plan().steps), "Record Fence0 Promote1 Mark1 Route1");
}

#[test]
fn a_replica_that_differs_or_hangs_is_healed() {
    let mut case = Case::settled();
    case.server(1).lasting_keys = 0;
    case.pod(2).report = Report::Busy(secs(29));
    assert_eq!(outline(&case.plan().repairs), "Mark2");
    case.pod(2).marks.synced = false;
    case.pod(2).report = Report::Busy(secs(39));
    assert_eq!(outline(&case.after(secs(10)).repairs), "Follow1 Evict2");
}
