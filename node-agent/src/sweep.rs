//! Finds the connections to pods that have left, and ends them if the pod is silent.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tracing::{info, warn};

use crate::kernel::conntrack::{Connection, Conntrack};
use crate::kernel::namespace::Namespace;
use crate::kernel::sockets::Sockets;
use crate::probe::Probes;
use crate::routes::Routes;

const PAUSE: Duration = Duration::from_millis(200);
/// Until kube-proxy has moved, a client that reconnects hangs again. So sweeps go on for this long
/// after a pod has left, and after each connection that they end.
const LINGER: Duration = Duration::from_secs(10);

/// Returns when nothing can wake it any more.
pub fn run(woken: &Receiver<()>, routes: impl Fn() -> Routes, netns_dir: &Path) {
    while woken.recv().is_ok() {
        let (mut sweeper, mut last_cause) = (Sweeper::default(), Instant::now());
        while last_cause.elapsed() < LINGER {
            let outcome = sweeper.sweep(&routes(), netns_dir);
            let has_ended_some = sweeper.or_warn(outcome);
            std::thread::sleep(PAUSE);
            match woken.try_recv() {
                Err(TryRecvError::Disconnected) => return,
                Err(TryRecvError::Empty) if !has_ended_some => {}
                _ => last_cause = Instant::now(),
            }
        }
    }
}

#[derive(Default)]
struct Sweeper {
    probes: Probes,
    warnings: HashSet<String>,
}

impl Sweeper {
    /// Says whether it ended any connection.
    fn sweep(&mut self, routes: &Routes, netns_dir: &Path) -> Result<bool> {
        self.probes.forget_old();
        let service = |it: &Connection| routes.left_by(it.dialled, it.pod.ip());
        let mut conntrack = Conntrack::open().context("cannot open connection tracking")?;
        let (mut strays, mut sees_nat) = (Vec::new(), false);
        conntrack
            .each_translated(|connection| {
                sees_nat = true;
                strays.extend(service(&connection).map(|_| connection));
            })
            .context("cannot read connection tracking")?;
        // With kube-proxy there is at least our own, to the API server.
        ensure!(
            sees_nat,
            "connection tracking shows no connection through any Service; if eBPF routes them \
             on this node, none can be ended"
        );
        if strays.is_empty() {
            return Ok(false);
        }

        let pods = Namespace::of_pods(netns_dir)
            .with_context(|| format!("cannot list the namespaces in {}", netns_dir.display()));
        let mut dead = Vec::new();
        for namespace in self.or_warn(pods).into_iter().chain([Namespace::Node]) {
            let outcome = self.free_clients(&namespace, &mut strays, &mut dead);
            self.or_warn(outcome.with_context(|| format!("cannot free clients in {namespace:?}")));
        }
        // These clients are elsewhere. With no entry, their next packet draws a reset.
        for connection in strays {
            if self.probes.is_silent(None, connection.pod).context("cannot probe")? {
                dead.push(connection);
            }
        }

        let mut counts = BTreeMap::<_, usize>::new();
        for connection in &dead {
            self.or_warn(conntrack.delete(connection).context("cannot delete a tracking entry"));
            *counts.entry((service(connection), connection.pod)).or_default() += 1;
        }
        for ((service, pod), count) in counts {
            info!(service, %pod, count, "ended connections to a pod that has left and is silent");
        }
        Ok(!dead.is_empty())
    }

    /// Takes this namespace's connections out of `strays`. Those to a silent pod lose their socket,
    /// and go to `dead`.
    fn free_clients(
        &mut self,
        namespace: &Namespace,
        strays: &mut Vec<Connection>,
        dead: &mut Vec<Connection>,
    ) -> Result<()> {
        let Some(mut sockets) = Sockets::open(namespace, strays.iter().map(|it| it.client.ip()))?
        else {
            return Ok(());
        };
        let mut own = Vec::new();
        strays.retain(|connection| {
            let socket = sockets.find(connection.client, connection.dialled);
            let socket = self.or_warn(socket.context("cannot look up a socket"));
            socket.map(|socket| own.push((connection.clone(), socket))).is_none()
        });
        for (connection, socket) in own {
            if self.probes.is_silent(Some(namespace), connection.pod)? {
                self.or_warn(sockets.destroy(socket).context("cannot destroy a socket"));
                dead.push(connection);
            }
        }
        Ok(())
    }

    /// What fails must not hold up the rest, nor fill the log.
    fn or_warn<T: Default>(&mut self, outcome: Result<T>) -> T {
        outcome.unwrap_or_else(|error| {
            if self.warnings.insert(format!("{error:#}")) {
                warn!("{error:#}");
            }
            T::default()
        })
    }
}
