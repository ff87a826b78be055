//! Tells a dead process, a dead node and a busy server apart, long before Kubernetes does.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{CLIENT_NAME, Endpoint, Error};

pub const MASTER_BEAT: Duration = Duration::from_millis(200);
pub const REPLICA_BEAT: Duration = Duration::from_secs(2);
/// How long a reply or a TCP handshake may take before it counts as missing.
const PATIENCE: Duration = Duration::from_millis(500);
const REDIAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Contact {
    /// Or not yet known to be anything else.
    Answering,
    Refused,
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
    guard: Option<usize>,
}

/// Watches one address until it is dropped, and wakes the instance when the contact changes.
pub struct Heartbeat {
    contact: watch::Receiver<Contact>,
    pace: watch::Sender<Pace>,
    task: JoinHandle<()>,
}

impl Heartbeat {
    pub fn start(endpoint: Endpoint, wake: Arc<Notify>) -> Self {
        let (report, contact) = watch::channel(Contact::Answering);
        let (pace, paced) = watch::channel(Pace { beat: REPLICA_BEAT, guard: None });
        let beat = Beat {
            endpoint,
            report,
            pace: paced,
            wake,
            unanswered_since: None,
            silent_since: None,
        };
        Self { contact, pace, task: tokio::spawn(beat.run()) }
    }

    pub fn contact(&self) -> watch::Receiver<Contact> {
        self.contact.clone()
    }

    /// Beats now, ahead of time.
    pub fn hurry(&self) {
        self.pace.send_modify(|_| ());
    }

    pub fn set_pace(&self, beat: Duration, guard: Option<usize>) {
        self.pace.send_if_modified(|current| {
            let pace = Pace { beat, guard: guard.or(current.guard) };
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
fn on_the_tick(due: Instant) -> Instant {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    let past = due.duration_since(*FIRST).as_nanos() % MASTER_BEAT.as_nanos();
    due - Duration::from_nanos(past.try_into().unwrap_or_default())
}

struct Beat {
    endpoint: Endpoint,
    report: watch::Sender<Contact>,
    pace: watch::Receiver<Pace>,
    wake: Arc<Notify>,
    unanswered_since: Option<Instant>,
    silent_since: Option<Instant>,
}

impl Beat {
    async fn run(mut self) {
        loop {
            let started = Instant::now();
            if let Some(stream) = self.dial(started).await {
                self.listen(stream).await;
                // The process may have restarted too fast for a refusal to be seen.
                self.wake.notify_one();
            }
            // No wait after a connection that lasted: the next dial tells whether the process died.
            sleep_until(started + REDIAL).await;
        }
    }

    fn publish(&mut self, contact: Contact) {
        if matches!(contact, Contact::Answering | Contact::Refused) {
            (self.unanswered_since, self.silent_since) = (None, None);
        }
        if self.report.send_if_modified(|last| std::mem::replace(last, contact) != contact) {
            tracing::debug!(address = %self.endpoint.address, ?contact);
            self.wake.notify_one();
        }
    }

    /// Opens a connection, or publishes why not. If the pod turns out to be silent, it has been
    /// so since `since` at the latest.
    async fn dial(&mut self, since: Instant) -> Option<TcpStream> {
        let started = Instant::now();
        match timeout(PATIENCE, self.endpoint.connect()).await {
            Ok(Ok(stream)) => {
                self.silent_since = None;
                return Some(stream);
            }
            Ok(Err(Error::Refused)) => self.publish(Contact::Refused),
            Ok(Err(_)) | Err(_) => {
                sleep_until(started + REDIAL).await;
                let silent_for = self.silent_since.get_or_insert(since).elapsed();
                self.publish(Contact::Silent(silent_for));
            }
        }
        None
    }

    /// Beats on one connection for as long as it is of use.
    async fn listen(&mut self, stream: TcpStream) -> Option<()> {
        let (endpoint, began) = (self.endpoint.clone(), Instant::now());
        self.unanswered_since.get_or_insert(began);
        let Ok(stream) = self.await_reply(Box::pin(endpoint.log_in(stream)), began).await? else {
            // It runs, even if it will not talk to us. The passes say why.
            self.publish(Contact::Answering);
            sleep(PATIENCE).await;
            return None;
        };
        let mut stream = BufReader::with_capacity(128, stream);
        let (mut named, mut reply) = (None, Vec::new());
        loop {
            let pace = *self.pace.borrow_and_update();
            let request = match pace.guard {
                _ if named.replace(pace.guard) == Some(pace.guard) => "PING\r\n".into(),
                Some(replicas) => format!("CLIENT SETNAME {CLIENT_NAME}:guard={replicas}\r\n"),
                None => format!("CLIENT SETNAME {CLIENT_NAME}\r\n"),
            };
            let sent = Instant::now();
            self.unanswered_since.get_or_insert(sent);
            stream.write_all(request.as_bytes()).await.ok()?;
            reply.clear();
            // Any line will do, `-LOADING` too.
            self.await_reply(stream.read_until(b'\n', &mut reply), sent)
                .await?
                .ok()
                .filter(|bytes| *bytes > 0)?;
            self.publish(Contact::Answering);
            tokio::select! {
                () = sleep_until(on_the_tick(Instant::now() + pace.beat)) => {}
                _ = self.pace.changed() => {}
                // Nothing was asked, so this is the connection's end.
                _ = stream.fill_buf() => return None,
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
                let was_silent = self.silent_since.is_some();
                match self.dial(since).await {
                    // After a partition the old connection may take many seconds to notice.
                    Some(_) if was_silent => return,
                    Some(_) => {
                        let busy_for = self.unanswered_since.get_or_insert(sent).elapsed();
                        self.publish(Contact::Busy(busy_for));
                        since = Instant::now();
                        sleep(PATIENCE).await;
                    }
                    None if *self.report.borrow() == Contact::Refused => return,
                    None => {}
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

    #[tokio::test]
    async fn follows_a_process_that_hangs_recovers_and_dies() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let mut endpoint =
            Endpoint::new(address.ip(), Default::default(), watch::Sender::default().subscribe());
        endpoint.address = address;
        let heartbeat = Heartbeat::start(endpoint, Arc::default());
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
