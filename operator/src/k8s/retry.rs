//! Growing delays. The `backoff` crate is unmaintained, so no other module may use it.

use std::time::Duration;

use backoff::backoff::Backoff;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};

pub struct Retry(ExponentialBackoff);

impl Retry {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let mut builder = ExponentialBackoffBuilder::new();
        builder.with_initial_interval(first).with_max_interval(longest).with_multiplier(2.0);
        // By default it would give up after 15 minutes.
        Self(builder.with_randomization_factor(0.2).with_max_elapsed_time(None).build())
    }

    pub fn next_delay(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }
}
