//! The histories that CI plays. `./dev simulate` plays a million.

#[test]
fn twenty_thousand_histories_keep_the_guarantees() {
    if let Err(story) = dragonfly_simulation::play_all(0..20_000) {
        panic!("\n{story}");
    }
}
