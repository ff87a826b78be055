//! The histories that CI plays. `./dev simulate` plays more.

use dragonfly_simulation::{Subject, play_all};

#[test]
fn the_planner_keeps_the_guarantees() {
    play_all(Subject::Planner, 0..20_000).unwrap_or_else(|story| panic!("\n{story}"));
}

/// Each fails without one guard. A change to the model's use of the dice gives them other stories.
#[test]
fn the_planner_keeps_them_in_rare_histories() {
    for seed in [46_419, 123_789, 248_316, 417_104, 596_454, 987_136] {
        play_all(Subject::Planner, seed..seed + 1).unwrap_or_else(|story| panic!("\n{story}"));
    }
}

#[test]
fn the_real_pass_keeps_the_guarantees() {
    play_all(Subject::Pass, 0..100).unwrap_or_else(|story| panic!("\n{story}"));
}

#[test]
fn the_cluster_planner_keeps_every_slot_once() {
    play_all(Subject::Cluster, 0..3_000).unwrap_or_else(|story| panic!("\n{story}"));
}
