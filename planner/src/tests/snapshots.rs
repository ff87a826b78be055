//! Cold starts by the snapshots' times, who may save, and standbys.

use super::*;

/// Each pod has loaded 10 keys that were saved at this time, and pod 0 was the last master.
fn loaded(times: [u64; 3]) -> Case {
    let mut case = Case::cold([10; 3]);
    for (ordinal, time) in times.into_iter().enumerate() {
        (case.server(ordinal).saved_at, case.server(ordinal).may_save) = (Some(time), Some(false));
    }
    case.seen.record =
        Record { epoch: 3, master: Some(id(0)), lineage: vec!["gone".into()], ..Record::default() };
    case
}

fn held_aside(plan: &Plan) -> &[String] {
    let Verdict::Master { held_aside, .. } = &plan.verdict else { panic!("{:?}", plan.verdict) };
    held_aside
}

/// Pod 2 misses the cold start, which pod 0 wins, and then turns up with a snapshot of this time.
fn late(time: u64) -> Case {
    let mut case = loaded([100, 100, time]);
    let report = std::mem::replace(&mut case.pod(2).report, Report::Down);
    case.plan();
    case.after(secs(120));
    case.commit();
    case.server(0).open = true;
    case.pod(2).report = report;
    case
}

#[test]
fn the_newest_snapshot_wins_unless_the_last_masters_is_about_as_new() {
    assert_eq!(master(&loaded([100, 90, 106]).plan()), "df-2");
    assert_eq!(master(&loaded([100, 90, 105]).plan()), "df-0");
    let mut case = loaded([100, 90, 900]);
    case.server(1).saved_at = None;
    assert_eq!(master(&case.plan()), "df-0");
}

#[test]
fn a_late_snapshot_is_overwritten_only_if_it_is_no_newer() {
    assert_eq!(held_aside(&late(100).plan()), [""; 0]);
    assert_eq!(held_aside(&late(200).plan()), ["df-2"]);
}

#[test]
fn held_aside_data_outlasts_a_second_cold_start_and_a_scale_down() {
    let mut case = late(200);
    *case.server(0) = Server { saved_at: Some(900), ..started("again", 20) };
    case.commit();
    case.server(0).open = true;
    assert_eq!(held_aside(&case.plan()), ["df-2"]);
    (case.seen.wanted, case.pod(2).report) = (1, Report::Down);
    assert!(!outline(&case.plan().repairs).contains("Resize"));

    let epoch = case.seen.record.epoch;
    case.seen.elect = Some(format!("df-0@{epoch}"));
    case.commit();
    assert!(outline(&case.plan().repairs).contains("Resize") && case.seen.record.epoch > epoch);
}

#[test]
fn a_replica_that_fell_behind_does_not_overwrite_the_last_masters_snapshot() {
    let mut case = Case::settled();
    case.seen.claims = (0..3).map(|ordinal| (ordinal, Record::default())).collect();
    case.server(0).role = Role::Master { online: Vec::new() };
    case.commit();
    *case.server(0) = started("restarted", 99);
    case.commit();
    *case.server(1) = Server { open: true, ..started("b", 10) };
    assert_eq!(held_aside(&case.plan()), ["df-0"]);
}

#[test]
fn nor_does_one_that_never_followed_the_last_master() {
    let mut case = Case::settled();
    case.seen.claims = (0..3).map(|ordinal| (ordinal, Record::default())).collect();
    case.seen.record.lineage.insert(0, "newer".into());
    *case.server(0) = started("restarted", 99);
    case.commit();
    *case.server(1) = Server { open: true, ..started("b", 10) };
    assert_eq!(held_aside(&case.plan()), ["df-0"]);
}

#[test]
fn with_no_record_an_empty_replica_does_not_vouch_for_a_restarted_master() {
    let mut case = Case::cold([0; 3]);
    *case.server(0) = Server { keys: 0, ..replica(1, "new-1", 1) };
    case.pod(2).report = Report::Down;
    assert_eq!(waits(case.plan()), Wait::Absent(vec!["df-2".into()]));
}

#[test]
fn a_fragment_is_held_even_with_no_master_and_a_whole_copy_is_not() {
    let mut case = Case::settled();
    case.pod(0).report = Report::Busy(secs(1));
    (case.server(1).may_save, case.server(2).may_save, case.server(2).offset) =
        (Some(true), Some(true), None);
    assert_eq!(case.plan().repairs, [Step::AllowSaving(id(2), false)]);
}

#[test]
fn a_standby_does_not_give_up_its_last_copy() {
    let mut case = Case::cold([0; 3]);
    (case.seen.source, case.seen.record.standby) = (Some("old:6379".into()), true);
    let cut_off = Role::Replica { of: None, linked: false };
    *case.server(2) =
        Server { source: case.seen.source.clone(), role: cut_off, ..replica(9, "old", 5) };
    case.seen.members.iter_mut().for_each(|member| member.outdated = true);
    case.seen.members.drain(..2);
    for wanted in [1, 3] {
        case.seen.wanted = wanted;
        assert_eq!(outline(&case.plan().repairs), "");
    }
}

#[test]
fn an_empty_master_does_not_overwrite_a_claim_that_was_scaled_away() {
    let mut case = loaded([100; 3]);
    case.seen.claims = (0..2).map(|ordinal| (ordinal, Record::default())).collect();
    let scaled_away = case.seen.members.drain(1..).next().unwrap();
    (case.seen.wanted, case.seen.size) = (1, 1);
    *case.server(0) = started("restarted", 0);
    case.commit();
    (case.server(0).open, case.server(0).keys) = (true, 1);
    case.commit();
    case.seen.members.push(scaled_away);
    (case.seen.wanted, case.seen.size) = (2, 2);
    assert_eq!(held_aside(&case.plan()), ["df-1"]);
}

#[test]
fn a_successor_that_served_is_waited_for_before_an_empty_master_is_reopened() {
    let lost_successor = |keys| {
        let mut case = Case::watched();
        (0..3).for_each(|ordinal| case.server(ordinal).keys = keys);
        case.seen.switchover = Some("df-1".into());
        case.commit();
        (case.server(0).open, case.pod(1).report) = (false, Report::Down);
        case
    };
    assert_eq!(master(&lost_successor(10).plan()), "df-0");

    let mut case = lost_successor(0);
    assert_eq!(waits(case.plan()), Wait::Absent(vec!["df-1".into()]));
    case.pod(1).report = Report::Answered(started("restarted", 5));
    assert_eq!(master(&case.plan()), "df-1");

    let mut case = lost_successor(0);
    case.plan();
    assert_eq!(master(&case.after(secs(120))), "df-0");
}

#[test]
fn the_wait_for_absent_pods_begins_anew_when_a_successor_has_served() {
    let mut case = Case::watched();
    case.pod(0).report = Report::Down;
    case.commit();
    case.now += secs(100);
    (case.pod(1).report, case.pod(2).report) = (Report::Down, Report::Answered(started("new", 0)));
    waits(case.plan());
    waits(case.after(secs(119)));
    assert_eq!(master(&case.after(secs(1))), "df-2");
}
