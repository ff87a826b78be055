//! Whether a pod still answers. One that does closes its own connections, as after a handover.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use crate::kernel::namespace::Namespace;

const ATTEMPT: Duration = Duration::from_millis(150);
/// More than one, since a packet may be lost.
const ATTEMPTS_AS_CLIENT: u32 = 3;
/// A NetworkPolicy may hide a live pod from the node, so these must outlast a handover.
const ATTEMPTS_AS_NODE: u32 = 20;
/// Long enough that a client which reconnects before kube-proxy has moved waits for no new probe.
const VERDICT_LASTS: Duration = Duration::from_secs(3);

struct Verdict {
    is_silent: bool,
    reached: Instant,
}

/// A client's namespace, if it is on this node, and the pod.
type Path = (Option<Namespace>, SocketAddr);

#[derive(Default)]
pub struct Probes(HashMap<Path, Arc<OnceLock<Verdict>>>);

impl Probes {
    /// Never waits: it is false until a probe has ended. That dials from the client's own
    /// namespace, so that NetworkPolicies treat it as they treat the client.
    pub fn is_silent(&mut self, client: Option<&Namespace>, pod: SocketAddr) -> io::Result<bool> {
        let path = (client.cloned(), pod);
        if let Some(probe) = self.0.get(&path) {
            return Ok(probe.get().is_some_and(|verdict| verdict.is_silent));
        }
        let probe = Arc::new(OnceLock::new());
        let (outcome, client) = (probe.clone(), client.cloned());
        thread::Builder::new().spawn(move || {
            let dial = || TcpStream::connect_timeout(&pod, ATTEMPT).map(drop);
            let is_silent = match client {
                Some(client) => client.enter().is_ok() && stays_silent(ATTEMPTS_AS_CLIENT, dial),
                None => stays_silent(ATTEMPTS_AS_NODE, dial),
            };
            outcome.get_or_init(|| Verdict { is_silent, reached: Instant::now() });
        })?;
        self.0.insert(path, probe);
        Ok(false)
    }

    pub fn forget_old(&mut self) {
        self.0.retain(|_, probe| probe.get().is_none_or(|it| it.reached.elapsed() < VERDICT_LASTS));
    }
}

/// A refusal is an answer, and an error of our own says nothing of the pod.
fn stays_silent(attempts: u32, mut dial: impl FnMut() -> io::Result<()>) -> bool {
    (0..attempts).all(|_| match dial().map_err(|error| error.kind()) {
        Err(ErrorKind::TimedOut) => true,
        Err(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => {
            // A firewall can say so at once, which must not shorten the wait.
            thread::sleep(ATTEMPT);
            true
        }
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use ErrorKind::{AddrNotAvailable, ConnectionRefused, HostUnreachable, TimedOut};

    use super::*;

    #[test]
    fn a_pod_is_silent_only_if_no_attempt_gets_an_answer() {
        let ending_with = |last: Result<(), ErrorKind>| {
            let mut outcomes = [Err(TimedOut), Err(TimedOut), last].into_iter();
            stays_silent(3, || Ok(outcomes.next().unwrap()?))
        };
        assert!(ending_with(Err(TimedOut)) && ending_with(Err(HostUnreachable)));
        for last in [Ok(()), Err(ConnectionRefused), Err(AddrNotAvailable)] {
            assert!(!ending_with(last), "{last:?}");
        }
    }
}
