//! A model of Dragonfly and Kubernetes under seeded faults, with the guarantees checked after every
//! step. Either of two operators runs in it: see [`Subject`].

#![cfg_attr(not(feature = "pass"), allow(dead_code))]

mod checks;
pub mod cluster;
pub mod dragonfly;
mod faults;
mod harm;
mod kubernetes;
mod operator;
mod planned;
#[cfg(feature = "pass")]
mod real;
mod world;

use std::ops::{DerefMut, Range};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::FutureExt;
use world::World;

/// Milliseconds since the history began.
pub type Time = u64;

const FAULTY_STEPS: usize = 250;
/// Enough for the longest bounded wait, and the repairs after it.
const TIME_TO_CONVERGE: Time = 400_000;
const SILENCE: Time = 45_000;

/// A broken guarantee.
pub struct Violation(pub String);

#[derive(Clone, Copy)]
pub enum Subject {
    /// The operator's own pass, from the bytes on its connections to its writes.
    #[cfg(feature = "pass")]
    Pass,
    /// Only the planner, in an imitation of the pass that is far faster, to reach rare histories.
    Planner,
    /// The planner of a sharded cluster, in a model of its own.
    Cluster,
}

/// Has time go by in a world, and its operators run.
trait Driver {
    /// How long an instance serves before its first fault. Only real connections show an age.
    const AGE: Time = 0;

    fn world(&mut self) -> impl DerefMut<Target = World>;
    async fn step(&mut self, lapse: Time) -> Result<(), Violation>;
}

impl Driver for World {
    fn world(&mut self) -> impl DerefMut<Target = World> {
        self
    }

    async fn step(&mut self, lapse: Time) -> Result<(), Violation> {
        self.now += lapse;
        self.run_cluster()?;
        self.run_operators(lapse)
    }
}

/// Plays one history, and gives its story if it fails.
pub fn play(subject: Subject, seed: u64) -> Result<(), String> {
    let tell = |world: &World, Violation(broken), flag| {
        format!(
            "{}\nseed {seed}: {broken}\nreplay it with: ./dev simulate {flag}1 {seed}",
            world.story()
        )
    };
    match subject {
        Subject::Cluster => cluster::play(seed),
        Subject::Planner => {
            // Telling takes time, so only a history that has failed is played with it.
            let play = |world: &mut World| run(world).now_or_never().unwrap();
            play(&mut World::new(seed, false)).map_err(|first| {
                let mut world = World::new(seed, true);
                let broken = play(&mut world).err().unwrap_or(first);
                tell(&world, broken, "")
            })
        }
        #[cfg(feature = "pass")]
        Subject::Pass => {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
                let mut driver = real::RealPass::new(World::new(seed, true));
                run(&mut driver).await.map_err(|broken| tell(&driver.world(), broken, "--pass "))
            })
        }
    }
}

/// Plays the histories on all cores. Gives a failure's story, if there is one.
pub fn play_all(subject: Subject, seeds: Range<u64>) -> Result<(), String> {
    let (next, failure) = (AtomicU64::new(seeds.start), Mutex::new(Ok(())));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                let mut mine = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                    .take_while(|seed| *seed < seeds.end);
                if let Err(story) = mine.try_for_each(|seed| play(subject, seed)) {
                    next.store(seeds.end, Ordering::Relaxed);
                    *failure.lock().unwrap() = Err(story);
                }
            });
        }
    });
    failure.into_inner().unwrap()
}

async fn run<D: Driver>(driver: &mut D) -> Result<(), Violation> {
    // Most histories begin with an instance that serves; the rest are disturbed as it starts.
    if driver.world().dice.u8(..5) > 0 {
        settle(driver).await?;
        for _ in 0..D::AGE / 3000 {
            driver.step(3000).await?;
        }
    }
    let calm = driver.world().dice.u32(4..40);
    for _ in 0..FAULTY_STEPS {
        let lapse = {
            let mut world = driver.world();
            if world.dice.u32(..calm) == 0 {
                world.disturb();
            }
            let longest = [5, 5, 100, 100, 400, 900][world.dice.usize(..6)];
            world.dice.u64(1..=longest)
        };
        driver.step(lapse).await?;
    }
    driver.world().end_faults();
    settle(driver).await?;
    let acts = driver.world().acts;
    for _ in 0..SILENCE / 3000 {
        driver.step(3000).await?;
    }
    let world = driver.world();
    world.require(world.acts == acts, || {
        "Quiet and true: the operator acted on a settled instance".into()
    })?;
    world.check_converged()
}

async fn settle(driver: &mut impl Driver) -> Result<(), Violation> {
    let (began, mut calm_steps) = (driver.world().now, 0);
    while calm_steps < 8 {
        let (converged, acts, now) = {
            let mut world = driver.world();
            let converged = world.check_converged();
            world.check_healing(began)?;
            world.help_if_asked();
            (converged, world.acts, world.now)
        };
        if now > began + TIME_TO_CONVERGE {
            return converged
                .and(Err(Violation("Quiet and true: the operator never stops acting".into())));
        }
        driver.step(if now < began + 15_000 { 200 } else { 700 }).await?;
        calm_steps =
            if converged.is_ok() && driver.world().acts == acts { calm_steps + 1 } else { 0 };
    }
    Ok(())
}
