//! Dragonfly's flags: `DFLY_` variables, then arguments.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

pub struct Flags(BTreeMap<String, String>);

impl Flags {
    pub fn read() -> Result<Self> {
        let from_env = std::env::vars()
            .filter_map(|(name, value)| Some((name.strip_prefix("DFLY_")?.to_owned(), value)));
        let mut flags: BTreeMap<_, _> = from_env.collect();
        if let Some(name) = flags.keys().find(|name| name.contains(char::is_uppercase)) {
            bail!("unknown environment variable DFLY_{name}");
        }
        let mut args = std::env::args().skip(1).peekable();
        while let Some(arg) = args.next() {
            let flag = arg.trim_start_matches('-');
            match flag.split_once('=') {
                Some((name, value)) => flags.insert(name.into(), value.into()),
                None => flags.insert(
                    flag.into(),
                    args.next_if(|next| !next.starts_with('-')).unwrap_or("true".into()),
                ),
            };
        }
        Ok(Self(flags))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name) == Some("true")
    }

    pub fn port(&self) -> &str {
        self.get("port").unwrap_or("6379")
    }
}
