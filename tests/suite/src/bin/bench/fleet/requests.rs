//! The fleet operator's requests, from the API server's audit log. The Lease's are left out.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::time::Duration;

use anyhow::Result;
use dragonfly_suite::cluster::lab_state;
use tokio::time::{Instant, sleep};

/// With no write for this long, an operator has finished.
const QUIET: Duration = Duration::from_secs(3);

pub struct Requests {
    log: BufReader<File>,
    line: String,
    pub reads: usize,
    pub writes: usize,
}

impl Requests {
    pub fn from_now() -> Result<Self> {
        let mut log = File::open(lab_state("control/log/audit.log")?)?;
        log.seek(SeekFrom::End(0))?;
        Ok(Self { log: BufReader::new(log), line: String::new(), reads: 0, writes: 0 })
    }

    pub fn count(&mut self) -> Result<()> {
        while self.log.read_line(&mut self.line)? > 0 && self.line.ends_with('\n') {
            let line = std::mem::take(&mut self.line);
            if line.contains("/leases") || !line.contains("ResponseComplete") {
                continue;
            }
            let verb = line.split_once(r#""verb":""#).and_then(|(_, rest)| rest.split('"').next());
            match verb {
                Some("get" | "list" | "watch") => self.reads += 1,
                _ => self.writes += 1,
            }
        }
        Ok(())
    }

    /// Gives the time of the last write.
    pub async fn await_quiet(&mut self) -> Result<Instant> {
        let (mut last, mut before) = (Instant::now(), 0);
        while last.elapsed() < QUIET {
            self.count()?;
            if std::mem::replace(&mut before, self.writes) != self.writes {
                last = Instant::now();
            }
            sleep(Duration::from_millis(50)).await;
        }
        Ok(last)
    }
}
