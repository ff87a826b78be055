//! The histories that CI plays. `./dev simulate` plays more.

use dragonfly_simulation::{Subject, play_all};

#[test]
fn the_planner_keeps_the_guarantees() {
    play_all(Subject::Planner, 0..20_000).unwrap_or_else(|story| panic!("\n{story}"));
}

#[test]
fn the_real_pass_keeps_the_guarantees() {
    play_all(Subject::Pass, 0..100).unwrap_or_else(|story| panic!("\n{story}"));
}

#[test]
fn the_cluster_planner_keeps_every_slot_once() {
    play_all(Subject::Cluster, 0..3_000).unwrap_or_else(|story| panic!("\n{story}"));
}
