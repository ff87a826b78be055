//! A client for Dragonfly.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue};

/// It never reconnects, so it shows whether a connection survived.
#[derive(Clone)]
pub struct Connection(MultiplexedConnection);

impl Connection {
    pub async fn open(host: &str, port: u16) -> Result<Self> {
        // Connecting includes a first reply, which on a busy machine can outlast the default second.
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(Duration::from_secs(5)))
            .set_response_timeout(Some(Duration::from_secs(30)));
        let client = redis::Client::open((host, port))?;
        Ok(Self(client.get_multiplexed_async_connection_with_config(&config).await?))
    }

    pub async fn call<T: FromRedisValue>(&self, words: &[&str]) -> Result<T> {
        Ok(redis::Cmd::new().arg(words).query_async(&mut self.0.clone()).await?)
    }

    /// `line` is split at spaces.
    pub async fn ask<T: FromRedisValue>(&self, line: &str) -> Result<T> {
        self.call(&line.split(' ').collect::<Vec<_>>()).await
    }

    pub async fn run(&self, line: &str) -> Result<()> {
        self.ask::<redis::Value>(line).await.map(drop)
    }

    pub async fn info(&self, section: &str) -> Result<BTreeMap<String, String>> {
        let text: String = self.call(&["INFO", section]).await?;
        Ok(text
            .lines()
            .filter_map(|line| line.split_once(':'))
            .map(|(name, value)| (name.into(), value.into()))
            .collect())
    }

    pub async fn setting(&self, name: &str) -> Result<String> {
        Ok(self.call::<(String, String)>(&["CONFIG", "GET", name]).await?.1)
    }

    /// Closes the connections that come from `ip`.
    pub async fn disconnect(&self, ip: &str) -> Result<()> {
        self.close_clients(&format!(" addr={ip}:")).await
    }

    /// Closes those whose line in `CLIENT LIST` has this text.
    pub async fn close_clients(&self, text: &str) -> Result<()> {
        let list: String = self.ask("CLIENT LIST").await?;
        for id in list
            .lines()
            .filter(|line| line.contains(text))
            .filter_map(|line| line.split([' ', '=']).nth(1))
        {
            self.run(&format!("CLIENT KILL ID {id}")).await?;
        }
        Ok(())
    }

    /// Sets `key:N` to N.
    pub async fn write_keys(&self, numbers: Range<u64>) -> Result<()> {
        let pairs: Vec<_> = numbers.map(|number| (format!("key:{number}"), number)).collect();
        Ok(redis::cmd("MSET").arg(pairs).query_async(&mut self.0.clone()).await?)
    }

    /// Writes values of `size` bytes, up to `megabytes` or until the memory is full.
    pub async fn fill(&self, megabytes: usize, size: usize) -> Result<()> {
        let (stem, at_once) = (fastrand::u32(..), (250_000 / size).max(1));
        let mut value = vec![0; size];
        for batch in 0..megabytes * 1_000_000 / size / at_once {
            let mut command = redis::cmd("MSET");
            for number in 0..at_once {
                fastrand::fill(&mut value);
                command.arg(format!("fill:{stem}:{batch}:{number}")).arg(&value[..]);
            }
            match command.exec_async(&mut self.0.clone()).await {
                Err(error) if error.to_string().contains("memory") => break,
                outcome => outcome?,
            }
        }
        Ok(())
    }

    pub async fn maxmemory(&self) -> Result<u64> {
        Ok(self.info("memory").await?.remove("maxmemory").unwrap_or_default().parse()?)
    }

    /// Those of the numbered keys that are missing or wrong.
    pub async fn absent(&self, numbers: &[u64]) -> Result<Vec<u64>> {
        let mut absent = Vec::new();
        for numbers in numbers.chunks(1000) {
            let keys: Vec<_> = numbers.iter().map(|number| format!("key:{number}")).collect();
            let values: Vec<Option<u64>> =
                redis::cmd("MGET").arg(keys).query_async(&mut self.0.clone()).await?;
            let wrong =
                numbers.iter().zip(values).filter(|(number, value)| *value != Some(**number));
            absent.extend(wrong.map(|(number, _)| number));
        }
        Ok(absent)
    }

    /// The numbers of all `key:N`.
    pub async fn numbered_keys(&self) -> Result<BTreeSet<u64>> {
        let (mut cursor, mut numbers) = (0, BTreeSet::new());
        loop {
            let (next, keys): (u64, Vec<String>) =
                self.ask(&format!("SCAN {cursor} MATCH key:* COUNT 4000")).await?;
            numbers.extend(
                keys.iter().filter_map(|key| key.strip_prefix("key:")?.parse::<u64>().ok()),
            );
            cursor = next;
            if cursor == 0 {
                return Ok(numbers);
            }
        }
    }

    pub async fn missing(&self, numbers: &[u64]) -> Result<usize> {
        Ok(self.absent(numbers).await?.len())
    }

    pub async fn check_keys(&self, numbers: impl Iterator<Item = u64>) -> Result<()> {
        let numbers: Vec<_> = numbers.collect();
        let missing = self.missing(&numbers).await?;
        ensure!(missing == 0, "{missing} of {} keys are missing", numbers.len());
        Ok(())
    }
}
