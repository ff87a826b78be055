//! Runs the operator's own `Reconciler`, with its connections and heartbeats, in the simulated
//! cluster. Time is tokio's, paused, so that it jumps to the next timer.

mod environment;
mod network;
mod objects;
mod protocol;

use std::collections::BTreeMap;
use std::ops::DerefMut;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use dragonfly_operator::instance::reconcile::Reconciler;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::kubernetes::Api;
use crate::world::{API, World};
use crate::{Driver, Time, Violation};

struct Cluster {
    world: Mutex<World>,
    began: Instant,
    /// Changes whenever the world has taken a step.
    stepped: watch::Sender<()>,
    servers: Mutex<protocol::Servers>,
    objects: objects::Objects,
    /// The first that was found between two steps.
    violation: Mutex<Option<Violation>>,
}

impl Cluster {
    fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock().unwrap();
        world.now = self.began.elapsed().as_millis() as Time;
        world
    }

    /// Makes a change, and checks the guarantees after it.
    fn change<T: Default>(&self, change: impl FnOnce(&mut World) -> Result<T, Violation>) -> T {
        let mut world = self.world();
        change(&mut world).and_then(|done| world.check_step().map(|()| done)).unwrap_or_else(
            |broken| {
                self.violation.lock().unwrap().get_or_insert(broken);
                T::default()
            },
        )
    }

    async fn until<T>(&self, mut look: impl FnMut(&World) -> Option<T>) -> T {
        let mut stepped = self.stepped.subscribe();
        loop {
            if let Some(found) = look(&self.world()) {
                return found;
            }
            stepped.changed().await.ok();
        }
    }
}

/// One operator process, until it stops leading.
#[derive(Clone)]
struct Leader {
    cluster: Arc<Cluster>,
    index: usize,
    node: usize,
    turns: Arc<Semaphore>,
    /// When the last pass began, and how many did at that instant.
    passes: Arc<Mutex<(Time, u32)>>,
    /// By address, the process that last gave a report, and at which step of the world.
    readings: Arc<Mutex<BTreeMap<u8, (u32, u64)>>>,
}

impl Leader {
    /// A process that is frozen is taken for one that is cut off.
    fn reaches(&self, world: &World, node: usize) -> bool {
        world.linked(self.node, node) && !world.operators[self.index].frozen
    }
}

struct Running {
    life: u64,
    led: bool,
    wake: Arc<Notify>,
    /// Its cache when it was last woken.
    cache: Api,
    _task: JoinSet<()>,
}

pub struct RealPass {
    cluster: Arc<Cluster>,
    running: [Option<Running>; 2],
}

impl RealPass {
    pub fn new(mut world: World) -> Self {
        world.takes_lease_early = true;
        let cluster = Cluster {
            world: world.into(),
            began: Instant::now(),
            stepped: watch::Sender::new(()),
            servers: Mutex::default(),
            objects: Default::default(),
            violation: Mutex::default(),
        };
        Self { cluster: Arc::new(cluster), running: [None, None] }
    }
}

impl Driver for RealPass {
    const AGE: Time = 60_000;

    fn world(&mut self) -> impl DerefMut<Target = World> {
        self.cluster.world()
    }

    async fn step(&mut self, lapse: Time) -> Result<(), Violation> {
        // What a fault has just closed is noticed at once.
        self.cluster.stepped.send_replace(());
        self.keep_leaders();
        sleep(Duration::from_millis(lapse)).await;
        self.cluster.violation.lock().unwrap().take().map_or(Ok(()), Err)?;
        let mut world = self.cluster.world();
        world.run_cluster()?;
        world.check_step()
    }
}

impl RealPass {
    /// Does what the operator's `Controller` does: the Lease, the watches, and the task.
    fn keep_leaders(&mut self) {
        let mut world = self.cluster.world();
        for (index, running) in self.running.iter_mut().enumerate() {
            let leads = world.keep_lease(index);
            let operator = &world.operators[index];
            let (life, node) = (operator.life, operator.node);
            running.take_if(|running| running.life != life || operator.stopped);
            if life == 0 || operator.stopped || operator.frozen {
                continue;
            }
            world.deliver_watch_events(index);
            if leads && world.linked(node, API) && world.operators[index].cache.service.is_none() {
                world.remake_service();
            }
            let running = running.get_or_insert_with(|| {
                let (cluster, turns) = (self.cluster.clone(), Arc::new(Semaphore::new(1)));
                let leader = Leader {
                    cluster,
                    index,
                    node,
                    turns,
                    passes: Arc::default(),
                    readings: Arc::default(),
                };
                let wake = Arc::new(Notify::new());
                let reconciler = Reconciler::new(Arc::new(leader), objects::UID, wake.clone());
                let _task = JoinSet::from_iter([reconciler.run()]);
                Running { life, led: false, wake, cache: Api::default(), _task }
            });
            let cache = Api { lease: None, ..world.operators[index].cache.clone() };
            let has_changed = std::mem::replace(&mut running.cache, cache) != running.cache;
            if std::mem::replace(&mut running.led, leads) != leads || has_changed {
                running.wake.notify_one();
            }
        }
    }
}
