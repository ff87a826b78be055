//! Runs the applications of `tests/clients`, feeds them, and tallies what they report.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dragonfly_suite::cluster::run;
use dragonfly_suite::{build_path, eventually, repository};
use redis::{AsyncConnectionConfig, Client, Pipeline};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

pub const SETTINGS: [&str; 2] = ["defaults", "tuned"];
const LIBRARIES: [&str; 5] = ["redis-py", "ioredis", "go-redis", "Lettuce", "redis-rs"];
const LIBRARY_ROLES: &[&str] = &["commands", "blocking", "subscriber"];
const CLUSTER_LIBRARIES: [&str; 3] = ["redis-py-cluster", "ioredis-cluster", "go-redis-cluster"];
const QUEUES: [&str; 2] = ["BullMQ", "Celery"];
const QUEUE_ROLES: &[&str] = &["producer", "worker"];
/// No blocked client or subscriber can be back before it is.
pub const FEEDER: Stream = Stream { client: "feeder", role: "", settings: "" };
const FEEDER_PATIENCE: Duration = Duration::from_millis(200);
/// The applications keep the same pace.
const PAUSE: Duration = Duration::from_millis(100);
const STALLED: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stream {
    pub client: &'static str,
    pub role: &'static str,
    pub settings: &'static str,
}

#[derive(Clone, Copy, Default)]
pub struct Outage {
    pub errors: usize,
    /// Those of the errors that the server sent.
    pub replies: usize,
    gap: Duration,
    last_success: Option<Instant>,
    is_hung: bool,
}

impl Outage {
    /// The longest time between two successes: infinite if the second never came.
    pub fn seconds(&self) -> f64 {
        if self.is_hung { f64::INFINITY } else { self.gap.as_secs_f64() }
    }

    fn is_stalled(&self) -> bool {
        self.last_success.is_none_or(|last| last.elapsed() > STALLED)
    }

    fn count(&mut self, outcome: &str) {
        if outcome == "ok" {
            let last = self.last_success.replace(Instant::now());
            self.gap = self.gap.max(last.map(|last| last.elapsed()).unwrap_or_default());
        } else {
            self.errors += 1;
            self.replies += usize::from(outcome == "reply");
        }
    }
}

type Outages = Arc<Mutex<BTreeMap<Stream, Outage>>>;

/// They end when this is dropped.
#[derive(Default)]
pub struct Applications {
    outages: Outages,
    processes: Vec<Child>,
    tasks: JoinSet<Result<()>>,
}

impl Applications {
    /// In the network namespace of the process `pod`. Returns once every one of them works.
    pub async fn start(pod: &str, host: &str, is_cluster: bool) -> Result<Self> {
        // The pod's node has a kube-proxy and a firewall of its own, and some clients try only once.
        eventually("the pod reaches the Service", async || {
            run("nsenter", &["--net", "--target", pod, "nc.openbsd", "-zw1", host, "6379"], "")
                .await
        })
        .await?;
        let (mut all, mut food) = (Self::default(), redis::pipe());
        for settings in SETTINGS {
            if is_cluster {
                for client in CLUSTER_LIBRARIES {
                    all.spawn(pod, host, client, settings, &["commands"])?;
                }
                continue;
            }
            for client in LIBRARIES {
                all.spawn(pod, host, client, settings, LIBRARY_ROLES)?;
                food.rpush(key(client, settings), "item");
            }
            for client in QUEUES {
                all.spawn(pod, host, client, settings, QUEUE_ROLES)?;
            }
        }
        if !is_cluster {
            food.publish("news", "item");
            all.tasks.spawn(feed(Client::open((host, 6379))?, food, all.outages.clone()));
        }
        eventually("every client works (their logs are in target/clients)", async || {
            let stalled = all.stalled();
            ensure!(stalled.is_empty(), "these do not: {stalled:?}");
            Ok(())
        })
        .await?;
        Ok(all)
    }

    fn spawn(
        &mut self,
        pod: &str,
        host: &str,
        client: &'static str,
        settings: &'static str,
        roles: &'static [&str],
    ) -> Result<()> {
        let (key, outages) = (key(client, settings), self.outages.clone());
        let path = build_path(&format!("clients/{key}.log"));
        let mut log = File::options()
            .create(true)
            .append(true)
            .open(path)
            .context("the clients are not built: run ./dev clients")?;
        writeln!(log, "--- A run against {host}")?;
        let mut process = Command::new("nsenter")
            .args(["--net", "--target", pod, &repository("tests/clients/clients")])
            .args(["run", client, host, settings, &key])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log.try_clone()?)
            .process_group(0)
            .spawn()?;
        let mut lines = BufReader::new(process.stdout.take().context("no output pipe")?).lines();
        self.processes.push(process);
        let stream = move |role| Stream { client, role, settings };
        outages.lock().unwrap().extend(roles.iter().map(|role| (stream(role), Outage::default())));
        self.tasks.spawn(async move {
            while let Some(line) = lines.next_line().await? {
                let mut words = line.split(' ');
                let (role, outcome) = (words.next(), words.next().unwrap_or_default());
                if let Some(role) = roles.iter().find(|known| Some(**known) == role) {
                    outages.lock().unwrap().entry(stream(role)).or_default().count(outcome);
                }
                if outcome != "ok" {
                    writeln!(log, "{line}")?;
                }
            }
            Ok(())
        });
        Ok(())
    }

    pub fn stalled(&self) -> Vec<Stream> {
        let outages = self.outages.lock().unwrap();
        outages.iter().filter(|(_, outage)| outage.is_stalled()).map(|(key, _)| *key).collect()
    }

    /// Only what happens from now on counts.
    pub fn forget(&self) {
        for outage in self.outages.lock().unwrap().values_mut() {
            *outage = Outage { last_success: outage.last_success, ..Outage::default() };
        }
    }

    pub fn finish(self) -> BTreeMap<Stream, Outage> {
        let mut outages = self.outages.lock().unwrap().clone();
        outages.values_mut().for_each(|outage| outage.is_hung = outage.is_stalled());
        outages
    }
}

impl Drop for Applications {
    fn drop(&mut self) {
        // By group, since Celery forks.
        let groups = self.processes.iter().filter_map(Child::id).map(|id| format!("-{id}"));
        std::process::Command::new("kill").args(["-s", "KILL", "--"]).args(groups).status().ok();
    }
}

fn key(client: &str, settings: &str) -> String {
    format!("{client}-{settings}")
}

/// It gives a connection up at once, so that a consumer's gap is the consumer's own.
async fn feed(server: Client, food: Pipeline, outages: Outages) -> Result<()> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(FEEDER_PATIENCE))
        .set_response_timeout(Some(FEEDER_PATIENCE));
    let count = |outcome| outages.lock().unwrap().entry(FEEDER).or_default().count(outcome);
    loop {
        if let Ok(mut link) = server.get_multiplexed_async_connection_with_config(&config).await {
            while food.exec_async(&mut link).await.is_ok() {
                count("ok");
                sleep(PAUSE).await;
            }
        }
        sleep(PAUSE / 10).await;
    }
}
