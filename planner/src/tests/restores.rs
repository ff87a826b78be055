//! A restore serves all of its backup, or nothing.

use super::*;

fn order(case: &Case, is_bootstrap: bool) -> Option<Order> {
    let (uid, pod, epoch) = ("restore".into(), id(2).name, case.seen.record.epoch);
    Some(Order { uid, pod, epoch, is_bootstrap, file: "file".into(), keys: 7..=7 })
}

/// Pod 2 has been taken out, and is a master with this many keys.
fn loading(mut case: Case, keys: u64, load: Load) -> Case {
    case.seen.restore.order = order(&case, case.seen.restore.has_bootstrap);
    assert_eq!(outline(&case.plan().steps), "Record");
    case.commit();
    case.commit();
    assert!(outline(&case.plan().repairs).ends_with("Load2"));
    (*case.server(2), case.seen.restore.load) = (started("c", keys), load);
    case
}

fn new_instance() -> Case {
    let mut case = Case::cold([0; 3]);
    case.seen.restore.has_bootstrap = true;
    case
}

fn error(case: &Case) -> Option<&str> {
    case.seen.record.restore.as_ref()?.error.as_deref()
}

#[test]
fn the_old_data_is_shut_away_before_the_record_names_the_new() {
    let mut case = loading(Case::settled(), 7, Load::Done("c".into()));
    case.server(0).may_save = Some(true);
    assert_eq!(outline(&case.plan().steps), "Fence0 AllowSaving0 Fence1 Record Open2 Mark2 Route2");
    case.commit();
    (case.server(0).open, case.server(1).open) = (false, false);
    assert_eq!(master(&case.plan()), "df-2");
    // It crashes before any pod has synced, and loads the snapshot that it saved.
    *case.server(2) = started("d", 7);
    assert_eq!(master(&case.plan()), "df-2");
}

#[test]
fn a_pod_that_is_loading_is_neither_resynced_nor_elected() {
    let mut case = loading(Case::settled(), 3, Load::Pending);
    assert!(!outline(&case.after(secs(3600)).repairs).contains("Follow"));
    (case.pod(0).report, case.pod(1).report) = (Report::Down, Report::Down);
    case.plan();
    assert_eq!(case.after(secs(3600)).verdict, Verdict::Waiting(Wait::Pods));
}

#[test]
fn a_load_counts_only_for_the_process_that_made_it_and_a_master_that_can_be_fenced() {
    let mut case = loading(Case::settled(), 7, Load::Done("earlier".into()));
    assert!(case.plan().steps.is_empty() && outline(&case.plan().repairs).ends_with("Load2"));
    (case.seen.restore.load, case.pod(0).report) = (Load::Done("c".into()), Report::Busy(secs(1)));
    assert!(case.plan().steps.is_empty());
}

#[test]
fn a_failed_load_is_flushed_and_not_begun_again() {
    let mut case = loading(Case::settled(), 3, Load::Failed("too few".into()));
    assert_eq!(outline(&case.plan().steps), "Discard2 Record");
    case.commit();
    case.commit();
    case.server(2).keys = 0;
    let plan = case.plan();
    assert_eq!((error(&case), master(&plan)), (Some("too few"), "df-0"));
    assert!(plan.steps.is_empty() && outline(&plan.repairs).contains("Follow2"));
}

#[test]
fn a_restore_ends_when_its_order_or_its_pod_is_gone() {
    let mut case = loading(Case::settled(), 7, Load::Done("c".into()));
    case.seen.restore.order = None;
    assert_eq!(outline(&case.plan().steps), "Discard2 Record");

    let mut case = loading(Case::settled(), 3, Load::Pending);
    case.pod(2).report = Report::Silent(secs(1));
    assert!(case.plan().steps.is_empty() && case.after(secs(299)).steps.is_empty());
    case.after(secs(1));
    case.commit();
    assert_eq!(error(&case), Some("the pod does not answer"));
}

#[test]
fn no_order_flushes_the_master_or_outlasts_its_epoch() {
    let mut case = Case::settled();
    let valid = order(&case, false).unwrap();
    for order in [
        Order { pod: id(0).name, ..valid.clone() },
        Order { epoch: 0, ..valid.clone() },
        Order { is_bootstrap: true, ..valid },
    ] {
        case.seen.restore.order = Some(order);
        assert!(case.plan().is_idle());
    }
}

#[test]
fn a_new_instance_serves_nothing_but_its_whole_backup() {
    let mut case = new_instance();
    case.plan();
    assert_eq!(waits(case.after(secs(3600))), Wait::Bootstrap);
    let mut case = loading(case, 3, Load::Failed("too few".into()));
    case.commit();
    assert_eq!(waits(case.plan()), Wait::Bootstrap);
    assert_eq!(master(&loading(new_instance(), 7, Load::Done("c".into())).plan()), "df-2");
}

#[test]
fn a_bootstrap_is_ignored_once_there_is_data_or_has_been_a_master() {
    let mut case = new_instance();
    case.server(1).keys = 5;
    assert_eq!(master(&case.plan()), "df-1");
    let mut case = new_instance();
    case.seen.record.master = Some(id(0));
    assert_eq!(master(&case.plan()), "df-0");
}
