//! A deterministic simulation: the operator's real `decide`, run against a model of Dragonfly and
//! Kubernetes under seeded faults, with the guarantees checked after every step.

mod checks;
pub mod dragonfly;
mod faults;
mod harm;
mod kubernetes;
mod operator;
mod planned;
mod world;

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use world::World;

/// Milliseconds since the history began.
pub type Time = u64;

const FAULTY_STEPS: usize = 250;
/// Enough for the longest bounded wait, and the repairs after it.
const TIME_TO_CONVERGE: Time = 400_000;
const SILENCE: Time = 45_000;

/// A broken guarantee.
pub struct Violation(pub String);

/// Plays one history. If it fails, it is played again to tell its story.
pub fn play(seed: u64) -> Result<(), String> {
    let Err(Violation(broken)) = run(&mut World::new(seed, false)) else { return Ok(()) };
    let mut world = World::new(seed, true);
    run(&mut world).ok();
    Err(format!(
        "{}\nseed {seed}: {broken}\nreplay it with: ./dev simulate 1 {seed}",
        world.story()
    ))
}

/// Plays the histories on all cores. Gives a failure's story, if there is one.
pub fn play_all(seeds: Range<u64>) -> Result<(), String> {
    let (next, failure) = (AtomicU64::new(seeds.start), Mutex::new(Ok(())));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                let mut mine = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                    .take_while(|seed| *seed < seeds.end);
                if let Err(story) = mine.try_for_each(play) {
                    next.store(seeds.end, Ordering::Relaxed);
                    *failure.lock().unwrap() = Err(story);
                }
            });
        }
    });
    failure.into_inner().unwrap()
}

fn run(world: &mut World) -> Result<(), Violation> {
    // Most histories begin with an instance that serves; the rest are disturbed as it starts.
    if world.dice.u8(..5) > 0 {
        settle(world)?;
    }
    let calm = world.dice.u32(4..40);
    for _ in 0..FAULTY_STEPS {
        if world.dice.u32(..calm) == 0 {
            world.disturb();
        }
        let longest = [5, 5, 100, 100, 400, 900][world.dice.usize(..6)];
        let lapse = world.dice.u64(1..=longest);
        world.step(lapse)?;
    }
    world.end_faults();
    settle(world)?;
    let (until, acts) = (world.now + SILENCE, world.acts);
    while world.now < until {
        world.step(3000)?;
    }
    world.require(world.acts == acts, || {
        "Quiet and true: the operator acted on a settled instance".into()
    })?;
    world.check_converged()
}

fn settle(world: &mut World) -> Result<(), Violation> {
    let (began, mut calm_steps) = (world.now, 0);
    while calm_steps < 8 {
        let (converged, acts) = (world.check_converged(), world.acts);
        if world.now > began + TIME_TO_CONVERGE {
            return converged
                .and(Err(Violation("Quiet and true: the operator never stops acting".into())));
        }
        world.check_healing(began)?;
        world.help_if_asked();
        world.step(if world.now < began + 15_000 { 200 } else { 700 })?;
        calm_steps = if converged.is_ok() && world.acts == acts { calm_steps + 1 } else { 0 };
    }
    Ok(())
}
