//! Rollouts, scaling and switchovers.

use super::*;

fn outdated(ordinals: &[usize]) -> Case {
    let mut case = Case::settled();
    ordinals.iter().for_each(|ordinal| case.pod(*ordinal).outdated = true);
    case.plan();
    case
}

#[test]
fn a_loading_or_restoring_pod_is_not_replaced_and_holds_back_the_others() {
    let mut case = outdated(&[0, 1, 2]);
    (case.server(2).loading, case.server(2).open, case.pod(2).ready) = (true, false, false);
    case.plan();
    assert!(!outline(&case.after(secs(3600)).repairs).contains("Replace"));
    (case.pod(2).report, case.pod(2).restoring) = (Report::Down, true);
    assert!(!outline(&case.plan().repairs).contains("Replace"));
    case.pod(2).restoring = false;
    assert!(outline(&case.plan().repairs).ends_with("Replace2"));
}

#[test]
fn a_pod_that_is_being_scaled_away_does_not_hold_up_the_master() {
    let mut case = outdated(&[0, 2]);
    (case.seen.wanted, case.seen.size) = (2, 2);
    assert_eq!(master(&case.after(secs(2))), "df-1");
}

#[test]
fn a_switchover_that_finds_no_successor_is_given_up() {
    let mut case = Case::settled();
    (case.seen.switchover, case.pod(1).ready) = (Some("df-1".into()), false);
    assert!(case.plan().is_idle() && case.after(secs(59)).is_idle());
    case.after(secs(1));
    case.commit();
    assert_eq!(case.seen.record.switchover.as_ref().map(|last| last.done), Some(false));
    case.pod(1).ready = true;
    assert!(case.after(secs(60)).is_idle());
}

#[test]
fn each_handover_that_is_called_off_doubles_the_wait_for_the_next() {
    let mut case = outdated(&[0]);
    for wait in [2, 4, 8] {
        assert_eq!(
            (master(&case.after(secs(wait - 1))), master(&case.after(secs(1)))),
            ("df-0", "df-1")
        );
        case.commit();
        case.commit();
        case.plan();
    }
}
