//! Signs that are false or late, and what must not follow from them.

use super::*;

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn blocked() -> Wait {
    Wait::Blocked("df-0".into())
}

fn drop_link(case: &mut Case, ordinal: usize) {
    case.server(ordinal).role = Role::Replica { of: ip(0), linked: false };
}

#[test]
fn a_master_that_was_never_reached_needs_a_second_witness() {
    for report in [Report::Blocked, Report::Silent, Report::Busy] {
        let unreached = || {
            let mut case = Case::watched();
            (case.pod(0).report, case.pod(0).was_reached) = (report(secs(3600)), false);
            assert_eq!(waits(case.after(secs(3600))), blocked());
            case
        };
        let mut case = unreached();
        case.pod(0).ready = false;
        assert_eq!(master(&case.plan()), "df-1");

        let mut case = unreached();
        drop_link(&mut case, 1);
        assert_eq!(waits(case.plan()), blocked());
        drop_link(&mut case, 2);
        assert_eq!(master(&case.plan()), "df-1");
    }
}

#[test]
fn a_refusal_alone_condemns_no_master_that_was_reached_either() {
    let mut case = Case::watched();
    case.pod(0).report = Report::Blocked(secs(3600));
    assert_eq!(waits(case.plan()), blocked());
}

#[test]
fn silence_counts_from_when_the_replicas_could_be_asked() {
    let mut case = Case::watched();
    case.seen.members.iter_mut().for_each(|pod| pod.report = Report::Silent(secs(60)));
    case.after(secs(60));
    case.pod(1).report = Report::Answered(replica(0, "a", 90));
    assert_eq!(waits(case.plan()), Wait::Unanswered("df-0".into()));
    assert_eq!(master(&case.after(secs(2))), "df-1");
}

#[test]
fn a_master_that_fed_a_replica_during_its_silence_may_then_be_idle() {
    let mut case = Case::watched();
    case.pod(0).report = Report::Silent(secs(1));
    case.plan();
    (case.pod(0).report, case.server(1).offset) = (Report::Silent(secs(60)), Some(51));
    case.after(millis(100));
    assert_eq!(waits(case.after(secs(60))), blocked());
}

#[test]
fn a_replica_that_a_policy_still_hides_gets_a_moment_to_show_its_copy() {
    let mut case = Case::watched();
    case.pod(0).report = Report::Down;
    (case.pod(2).report, case.pod(2).was_reached) = (Report::Blocked(secs(1)), false);
    assert_eq!(waits(case.plan()), Wait::Absent(vec!["df-2".into()]));
    assert_eq!(master(&case.after(secs(10))), "df-1");
}

#[test]
fn a_fenced_master_that_is_late_to_answer_is_not_deleted() {
    let mut case = Case::watched();
    case.seen.switchover = Some("df-1".into());
    case.commit();
    *case.server(1) = Server { open: true, ..started("b", 10) };
    case.pod(0).report = Report::Busy(Duration::ZERO);
    let plan = case.plan();
    assert!(!outline(&[plan.steps, plan.repairs].concat()).contains("Evict"));
}

#[test]
fn a_crashed_master_that_restarts_shut_is_not_deleted() {
    for has_door in [true, false] {
        let mut case = Case::watched();
        (case.pod(0).report, case.pod(0).has_door) = (Report::Down, has_door);
        case.commit();
        *case.server(1) = Server { open: true, ..started("b", 10) };
        case.pod(0).report = Report::Blocked(Duration::ZERO);
        let plan = case.plan();
        assert_eq!(outline(&[plan.steps, plan.repairs].concat()).contains("Evict"), !has_door);
    }
}

#[test]
fn a_replica_that_only_the_operator_cannot_reach_is_left_as_it_is() {
    for report in [Report::Blocked, Report::Silent] {
        let mut case = Case::watched();
        (case.pod(1).report, case.pod(1).was_reached) = (report(secs(3600)), false);
        assert!(case.after(secs(3600)).is_idle());
    }
    let mut case = Case::watched();
    (case.pod(1).report, case.pod(1).was_reached) = (Report::Busy(secs(3600)), false);
    assert!(!outline(&case.plan().repairs).contains("Evict"));
}

#[test]
fn a_master_behind_a_mesh_lists_itself_as_each_replica() {
    let mut case = Case::settled();
    case.server(0).role = Role::Master { online: vec![ip(0), ip(0)] };
    assert!(case.plan().is_idle() && case.after(secs(60)).is_idle());
}

/// Pod 1 was the master a moment ago, and has synced.
fn demoted() -> Case {
    let mut case = Case::settled();
    (case.pod(1).demoted, case.pod(1).marks.synced) = (Some(secs(1)), false);
    case.server(1).open = false;
    assert!(case.plan().is_idle());
    assert_eq!(outline(&case.after(secs(2)).repairs), "Open1");
    (case.server(1).open, case.server(1).has_clients) = (true, true);
    case.pod(1).marks.synced = true;
    assert!(case.plan().is_idle());
    case
}

fn disconnects(case: &mut Case, after: Duration) -> bool {
    let repairs = case.after(after).repairs;
    repairs.iter().for_each(|step| case.timers.note(step));
    outline(&repairs) == "Disconnect1"
}

#[test]
fn clients_of_a_demoted_pod_are_closed_at_each_sign_and_once_afterwards() {
    let mut case = demoted();
    case.server(1).refused_writes = 1;
    assert!(disconnects(&mut case, secs(1)) && !disconnects(&mut case, secs(1)));
    case.server(1).has_subscribers = true;
    assert!(disconnects(&mut case, secs(1)));
    case.server(1).has_subscribers = false;
    assert!(!disconnects(&mut case, secs(14)) && disconnects(&mut case, secs(1)));
    assert!(!disconnects(&mut case, secs(3600)));
    case.server(1).refused_writes = 2;
    assert!(disconnects(&mut case, secs(1)));
}

#[test]
fn a_new_operator_knows_a_called_off_successor_by_its_label() {
    let mut case = Case::settled();
    (case.seen.record.epoch, case.pod(1).marks.role) = (3, Some(Label::Master));
    case.server(1).has_clients = true;
    case.plan();
    case.pod(1).marks.role = Some(Label::Replica);
    assert!(disconnects(&mut case, secs(15)));
}

#[test]
fn a_client_that_writes_to_the_read_service_disturbs_the_others_ever_less() {
    let mut case = demoted();
    let mut in_an_hour = || {
        let mut write = || {
            case.server(1).refused_writes += 1;
            disconnects(&mut case, secs(3))
        };
        (0..1200).filter(|_| write()).count()
    };
    assert!(in_an_hour() > 10 && in_an_hour() < 10);
}

#[test]
fn a_damaged_snapshot_loses_to_any_complete_one_and_is_not_served_alone() {
    let mut case = Case::cold([10, 20, 0]);
    case.seen.record = Record { epoch: 1, master: Some(id(1)), ..Record::default() };
    case.server(1).damaged = true;
    assert_eq!(master(&case.plan()), "df-0");
    (case.server(0).keys, case.server(1).keys) = (0, 0);
    assert_eq!(waits(case.plan()), Wait::OnlyDamaged(vec!["df-1".into()]));
    case.seen.elect = Some("df-1@1".into());
    assert_eq!(master(&case.plan()), "df-1");
}

#[test]
fn the_master_saves_before_it_is_stopped() {
    for (wanted, last) in [(0, "Resize"), (1, "Replace0")] {
        let mut case = Case::settled();
        case.seen.members.truncate(1);
        (case.seen.wanted, case.seen.size) = (wanted, 1);
        (case.pod(0).outdated, case.server(0).may_save) = (wanted == 1, Some(true));
        assert_eq!(outline(&case.plan().repairs), "Save0");
        case.seen.save_before_stop = SaveBeforeStop::Pending(id(0));
        assert!(case.after(secs(3600)).is_idle());
        case.seen.save_before_stop = SaveBeforeStop::Done(id(0));
        assert_eq!(outline(&case.plan().repairs), last);
        (case.pod(0).report, case.seen.wanted) = (Report::Busy(secs(1)), 0);
        waits(case.plan());
    }
}

#[test]
fn the_replication_timeout_is_short_unless_a_full_sync_needs_more() {
    let set = |seconds| [Step::ReplicationTimeout(id(0), secs(seconds))];
    let mut case = Case::settled();
    case.server(0).replication_timeout = Some(secs(30));
    assert_eq!(case.plan().repairs, set(2));
    case.server(0).replication_timeout = Some(secs(2));

    case.pod(1).marks.synced = false;
    *case.server(1) = Server { loading: true, offset: None, open: false, ..replica(0, "a", 0) };
    assert!(case.plan().is_idle() && case.after(secs(600)).is_idle());
    case.server(1).keys = 0;
    assert_eq!(case.after(secs(1)).repairs, set(30));
    case.server(0).replication_timeout = Some(secs(30));
    (*case.server(1), case.pod(1).marks.synced) = (replica(0, "a", 50), true);
    assert_eq!(case.plan().repairs, set(2));
}

/// It takes a `REPLICAOF` that hangs until the address is reused: too rare for the simulation.
#[test]
fn a_replica_that_copied_a_stranger_is_not_promoted() {
    let mut case = Case::watched();
    (case.pod(0).report, case.pod(2).report) = (Report::Down, Report::Down);
    *case.server(1) = Server { open: false, ..replica(0, "stranger", 50) };
    case.plan();
    assert_eq!(waits(case.after(secs(3600))), Wait::OnlyFragments(vec!["df-1".into()]));
}

#[test]
fn a_routed_successor_is_fenced_when_its_promotion_is_called_off() {
    let mut case = Case::watched();
    case.seen.switchover = Some("df-1".into());
    case.commit();
    case.server(0).open = false;
    assert_eq!(outline(&case.plan().steps), "Record Fence1 Open0 Route0");
}
