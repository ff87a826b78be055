//! The protocol keeps every property, and loses one with each guard that is removed.
//! `--nocapture` shows the state counts and a shortest counterexample for each.

use dragonfly_model::{Guard, KEEPS_WRITES, LOSSLESS_HANDOVER, ONE_WRITER, STAYS_ROUTED, Takeover};
use stateright::{Checker, HasDiscoveries, Model};

fn holds(pods: u8, combined: bool) {
    let checker = Takeover { pods, combined, without: &[] }.checker().spawn_bfs().join();
    println!("{pods} pods: {} states", checker.unique_state_count());
    checker.assert_properties();
}

fn breaks(without: &'static [Guard], property: &'static str) {
    let checker = Takeover { pods: 2, combined: true, without }.checker();
    let checker = checker.finish_when(HasDiscoveries::AnyOf([property].into())).spawn_bfs().join();
    let actions = checker.assert_any_discovery(property).into_actions();
    println!("without {without:?}, after {} states: {actions:?}", checker.unique_state_count());
}

#[test]
fn two_pods_survive_a_fault_and_a_switchover() {
    holds(2, true);
}

#[test]
fn three_pods_survive_a_fault_or_a_switchover() {
    holds(3, false);
}

#[test]
#[ignore = "takes minutes"]
fn three_pods_survive_a_fault_and_a_switchover() {
    holds(3, true);
}

#[test]
fn without_any_term_the_old_leader_makes_a_second_master() {
    breaks(&[Guard::ResourceTerm, Guard::ServiceTerm, Guard::PodTerm], ONE_WRITER);
}

#[test]
fn without_the_term_on_the_resource_a_late_intent_loses_a_write() {
    breaks(&[Guard::ResourceTerm], KEEPS_WRITES);
}

#[test]
fn calling_off_a_handover_after_the_fence_loses_a_write() {
    breaks(&[Guard::AwaitSuccessor], LOSSLESS_HANDOVER);
}

#[test]
fn without_closing_connections_a_handover_loses_a_write() {
    breaks(&[Guard::CloseConnections], LOSSLESS_HANDOVER);
}

#[test]
fn with_a_connection_newer_than_the_read_the_old_leader_reopens_a_fenced_master() {
    breaks(&[Guard::SessionsFirst], ONE_WRITER);
}

#[test]
fn without_pod_versions_the_routed_master_is_deleted() {
    breaks(&[Guard::PodVersions], STAYS_ROUTED);
}

#[test]
fn without_the_term_on_the_service_the_old_leader_routes_to_a_second_master() {
    breaks(&[Guard::ServiceTerm], ONE_WRITER);
}

#[test]
fn without_the_term_on_the_pod_the_routed_master_is_unlabelled() {
    breaks(&[Guard::PodTerm], STAYS_ROUTED);
}

#[test]
fn heeding_only_the_resources_term_the_old_leader_undoes_what_it_reads_later() {
    breaks(&[Guard::TermOnEveryRead], STAYS_ROUTED);
}

#[test]
fn with_a_begun_follow_hidden_the_new_master_is_flushed() {
    breaks(&[Guard::PendingFollow], KEEPS_WRITES);
}
