//! Tells a dead process, a dead node and a busy server apart, long before Kubernetes does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{CLIENT_NAME, CLIENT_PORT, Endpoint, Error, Stream};

pub const MASTER_BEAT: Duration = Duration::from_millis(200);
pub const REPLICA_BEAT: Duration = Duration::from_secs(2);
/// How long a reply or a TCP handshake may take before it counts as missing.
const PATIENCE: Duration = Duration::from_millis(500);
const REDIAL: Duration = Duration::from_millis(100);
/// A connection that ends this soon after a request may have been reset by a firewall, which acts
/// only on packets.
const PROVOKED: Duration = Duration::from_millis(50);
/// Unlike `PING`, it needs every thread that holds data.
const BEAT: &str = "DBSIZE\r\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contact {
    /// Or not yet known to be anything else.
    Answering,
    /// The process closed our connection, and has refused every one since.
    Refused,
    /// The admin port turns us away, with no such sign that the process has ended. Or it is silent
    /// while the client port answers.
    Blocked(Duration),
    /// Each duration ends at an attempt that failed, so a pause of the operator's own cannot
    /// condemn a pod without one more try.
    Silent(Duration),
    Busy(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Pace {
    beat: Duration,
    /// The number of replicas that the pod's self-fence must hear, once that is known. It is told
    /// by the connection's name, so the pod can see both the number and whether we still speak.
    required_replicas: Option<usize>,
    /// Counts the requests for a new connection.
    renewals: u32,
}

/// Watches one address until it is dropped, and wakes the instance when the contact changes.
pub struct Heartbeat {
    contact: watch::Receiver<Contact>,
    pace: watch::Sender<Pace>,
    was_reached: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Heartbeat {
    pub fn start(endpoint: Endpoint, wake: Arc<Notify>) -> Self {
        let (report, contact) = watch::channel(Contact::Answering);
        let (pace, paced) =
            watch::channel(Pace { beat: REPLICA_BEAT, required_replicas: None, renewals: 0 });
        let was_reached = Arc::<AtomicBool>::default();
        let beat = Beat {
            endpoint,
            report,
            pace: paced,
            wake,
            unanswered_since: None,
            silent_since: None,
            blocked_since: None,
            closed: None,
            was_reached: was_reached.clone(),
        };
        Self { contact, pace, was_reached, task: tokio::spawn(beat.run()) }
    }

    pub fn was_reached(&self) -> bool {
        self.was_reached.load(Ordering::Relaxed)
    }

    pub fn forget_replies(&self) {
        self.was_reached.store(false, Ordering::Relaxed);
    }

    pub fn contact(&self) -> watch::Receiver<Contact> {
        self.contact.clone()
    }

    /// Beats now, ahead of time.
    pub fn hurry(&self) {
        self.pace.send_modify(|_| ());
    }

    /// The self-fence goes by the newest connection, which may be that of the leader before.
    pub fn renew(&self) {
        self.pace.send_modify(|pace| pace.renewals = pace.renewals.wrapping_add(1));
    }

    pub fn set_pace(&self, beat: Duration, required_replicas: Option<usize>) {
        self.pace.send_if_modified(|current| {
            let pace = Pace {
                beat,
                required_replicas: required_replicas.or(current.required_replicas),
                ..*current
            };
            std::mem::replace(current, pace) != pace
        });
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Brings a beat forward to the others', since waking the process costs more than a beat does.
fn on_the_tick(due: Instant, first: Instant) -> Instant {
    let past = due.duration_since(first).as_nanos() % MASTER_BEAT.as_nanos();
    due - Duration::from_nanos(past.try_into().unwrap_or_default())
}

struct Beat {
    endpoint: Endpoint,
    report: watch::Sender<Contact>,
    pace: watch::Receiver<Pace>,
    wake: Arc<Notify>,
    unanswered_since: Option<Instant>,
    silent_since: Option<Instant>,
    blocked_since: Option<Instant>,
    /// When the process closed a connection on which it had answered.
    closed: Option<Instant>,
    was_reached: Arc<AtomicBool>,
}

/// How a connection came to an end.
enum End {
    /// By the other side, and not in answer to a request.
    Closed,
    /// By the other side, as soon as it was asked something.
    Reset,
    Abandoned,
}

impl Beat {
    async fn run(mut self) {
        loop {
            let started = Instant::now();
            if let Some(stream) = self.dial(started).await {
                let mut has_answered = false;
                match self.listen(stream, &mut has_answered).await {
                    End::Closed if has_answered => self.closed = Some(Instant::now()),
                    // As a mesh's proxy does. A process that is ending may have left its port open.
                    End::Closed | End::Reset if !has_answered && !self.has_just_closed() => {
                        self.publish_blocked()
                    }
                    _ => {}
                }
                // The process may have restarted too fast for a refusal to be seen.
                self.wake.notify_one();
            }
            // No wait after a connection that lasted: the next dial tells whether the process died.
            let is_ending = self.has_just_closed() && *self.report.borrow() == Contact::Answering;
            sleep_until(started + if is_ending { REDIAL / 20 } else { REDIAL }).await;
        }
    }

    fn has_just_closed(&self) -> bool {
        self.closed.is_some_and(|closed| closed.elapsed() < PATIENCE)
    }

    fn publish(&mut self, contact: Contact) {
        if matches!(contact, Contact::Answering | Contact::Refused | Contact::Blocked(_)) {
            (self.unanswered_since, self.silent_since) = (None, None);
        }
        if !matches!(contact, Contact::Blocked(_)) {
            self.blocked_since = None;
        }
        if contact == Contact::Answering {
            self.closed = None;
            self.was_reached.store(true, Ordering::Relaxed);
        }
        if self.report.send_if_modified(|last| std::mem::replace(last, contact) != contact) {
            tracing::debug!(address = %self.endpoint.address, ?contact);
            self.wake.notify_one();
        }
    }

    /// In steps, since a refusal can last for days and each change costs a pass.
    fn publish_blocked(&mut self) {
        let lasted = self.blocked_since.get_or_insert_with(Instant::now).elapsed();
        self.publish(Contact::Blocked(Duration::from_secs(lasted.as_secs())));
    }

    /// Opens a connection, or publishes why not. If the pod turns out to be silent, it has been
    /// so since `since` at the latest.
    async fn dial(&mut self, since: Instant) -> Option<Box<dyn Stream>> {
        let (started, mut serves_clients) = (Instant::now(), false);
        let try_client_port = async {
            sleep(REDIAL).await;
            serves_clients = self.endpoint.replies(CLIENT_PORT).await;
            std::future::pending().await
        };
        let dialled = tokio::select! {
            biased;
            dialled = timeout(PATIENCE, self.endpoint.connect()) => dialled,
            never = try_client_port => never,
        };
        let has_ended = self.has_just_closed() || *self.report.borrow() == Contact::Refused;
        match dialled {
            Ok(Ok(stream)) => {
                self.silent_since = None;
                return Some(stream);
            }
            Ok(Err(Error::Refused)) if has_ended => self.publish(Contact::Refused),
            Ok(Err(Error::Refused)) => self.publish_blocked(),
            Err(_) if serves_clients => self.publish_blocked(),
            Ok(Err(_)) | Err(_) => {
                sleep_until(started + REDIAL).await;
                let since = if self.blocked_since.is_some() { started } else { since };
                let silent_for = self.silent_since.get_or_insert(since).elapsed();
                self.publish(Contact::Silent(silent_for));
            }
        }
        None
    }

    /// Beats on one connection for as long as it is of use.
    async fn listen(&mut self, stream: Box<dyn Stream>, has_answered: &mut bool) -> End {
        let (endpoint, began) = (self.endpoint.clone(), Instant::now());
        self.unanswered_since.get_or_insert(began);
        let stream = match self.await_reply(Box::pin(endpoint.log_in(stream)), began).await {
            Some(Ok(stream)) => stream,
            Some(Err(error)) if error.is_hang_up() => return End::Reset,
            Some(Err(_)) => {
                // It runs, even if it will not talk to us. The passes say why.
                self.publish(Contact::Answering);
                sleep(PATIENCE).await;
                return End::Abandoned;
            }
            None => return End::Abandoned,
        };
        let mut stream = BufReader::with_capacity(128, stream);
        let (mut named, mut reply, renewals) = (None, Vec::new(), self.pace.borrow().renewals);
        loop {
            let pace = *self.pace.borrow_and_update();
            if pace.renewals != renewals {
                return End::Abandoned;
            }
            let request = match pace.required_replicas {
                _ if named.replace(pace.required_replicas) == Some(pace.required_replicas) => {
                    BEAT.into()
                }
                Some(replicas) => format!("CLIENT SETNAME {CLIENT_NAME}:guard={replicas}\r\n"),
                None => format!("CLIENT SETNAME {CLIENT_NAME}:heartbeat\r\n"),
            };
            let sent = Instant::now();
            self.unanswered_since.get_or_insert(sent);
            reply.clear();
            // Any line will do, `-LOADING` too.
            let exchange = async {
                stream.write_all(request.as_bytes()).await?;
                stream.read_until(b'\n', &mut reply).await
            };
            match self.await_reply(exchange, sent).await {
                Some(Ok(1..)) => *has_answered = true,
                Some(Err(_)) if sent.elapsed() < PROVOKED => return End::Reset,
                Some(Ok(0)) => return End::Closed,
                // After a longer wait, the reset may answer a packet that was sent again.
                Some(Err(_)) if self.blocked_since.is_none() => return End::Closed,
                Some(Err(_)) | None => return End::Abandoned,
            }
            self.publish(Contact::Answering);
            let next = on_the_tick(Instant::now() + pace.beat, endpoint.network.first_beat());
            tokio::select! {
                biased;
                // Nothing was asked, so this is the connection's end.
                _ = stream.fill_buf() => return End::Closed,
                _ = self.pace.changed() => {}
                () = sleep_until(next) => {}
            }
        }
    }

    /// While there is no reply, new connections show whether the node is still there: its kernel
    /// accepts them even for a frozen process.
    async fn await_reply<T>(&mut self, reply: impl Future<Output = T>, sent: Instant) -> Option<T> {
        let diagnose = async {
            let mut since = sent;
            sleep_until(sent + PATIENCE).await;
            if *self.report.borrow() == Contact::Answering {
                self.publish(Contact::Busy(Duration::ZERO));
            }
            loop {
                let (was_silent, started) = (self.silent_since.is_some(), Instant::now());
                let was_blocked = self.blocked_since.is_some_and(|blocked| blocked > sent);
                match self.dial(since).await {
                    // After a partition the old connection may take many seconds to notice.
                    Some(_) if was_silent || was_blocked => return,
                    Some(_) => {
                        let busy_for = self.unanswered_since.get_or_insert(sent).elapsed();
                        self.publish(Contact::Busy(busy_for));
                        since = Instant::now();
                        sleep(PATIENCE).await;
                    }
                    None if *self.report.borrow() == Contact::Refused => return,
                    // A policy that refuses new connections may leave this one working.
                    None => sleep_until(started + REDIAL).await,
                }
            }
        };
        tokio::select! {
            biased;
            reply = reply => Some(reply),
            () = diagnose => {
                // The time of silence says nothing about the process.
                self.unanswered_since = None;
                None
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    async fn await_contact(heartbeat: &Heartbeat, wanted: impl Fn(&Contact) -> bool) {
        let mut contact = heartbeat.contact();
        timeout(Duration::from_secs(20), contact.wait_for(wanted)).await.unwrap().unwrap();
    }

    async fn watched_listener() -> (TcpListener, Heartbeat) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let mut endpoint =
            Endpoint::new(address.ip(), Default::default(), watch::Sender::default().subscribe());
        endpoint.address = address;
        (listener, Heartbeat::start(endpoint, Arc::default()))
    }

    #[tokio::test]
    async fn a_refusal_with_no_connection_before_it_is_no_death() {
        let (listener, heartbeat) = watched_listener().await;
        drop(listener);
        await_contact(&heartbeat, |contact| *contact != Contact::Answering).await;
        assert!(matches!(*heartbeat.contact().borrow(), Contact::Blocked(_)));
        assert!(!heartbeat.was_reached());
    }

    #[tokio::test]
    async fn follows_a_process_that_hangs_recovers_and_dies() {
        let (listener, heartbeat) = watched_listener().await;
        await_contact(
            &heartbeat,
            |contact| matches!(contact, Contact::Busy(lasted) if *lasted >= 2 * PATIENCE),
        )
        .await;

        let (mut connection, _) = listener.accept().await.unwrap();
        connection.write_all(b"-LOADING\r\n").await.unwrap();
        await_contact(&heartbeat, |contact| *contact == Contact::Answering).await;

        drop((listener, connection));
        await_contact(&heartbeat, |contact| *contact == Contact::Refused).await;
    }
}
