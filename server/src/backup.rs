//! Saves under a name of the operator's, and loads a file into a running server.

use dragonfly_planner::Server;
use redis::Value;

use crate::info::Info;
use crate::session::SAVE_DEADLINE;
use crate::{Error, Session};

pub struct Saved {
    /// When the save began, in Unix time. The files have the data of that moment.
    pub time: i64,
    pub keys: u64,
}

impl Session {
    /// It holds up this connection until it ends. A hold on saves does not apply to it.
    pub async fn save_as(&self, name: &str) -> Result<Saved, Error> {
        self.save_in_turn(&["SAVE", "DF", name]).await?;
        let text: String = self.ask(&["INFO", "persistence"]).await?;
        let info = Info::parse(&text);
        let is_ours = info.get("last_saved_file").is_some_and(|file| file.contains(name));
        let time = info.number("last_success_save").filter(|_| is_ours);
        Ok(Saved {
            time: time.ok_or(Error::Unreadable("last_saved_file"))?,
            keys: info.saved_keys(),
        })
    }

    /// **It flushes first**, also where it fails or is refused. It holds up this connection.
    pub async fn load(&self, file: &str) -> Result<Server, Error> {
        self.ask_within::<Value>(SAVE_DEADLINE, &["DFLY", "LOAD", file]).await?;
        let server = self.read().await?.server;
        // During another load it replies OK, and does nothing.
        if server.loading { Err(Error::Rejected("two loads at once")) } else { Ok(server) }
    }

    pub async fn flush(&self) -> Result<(), Error> {
        self.run(&["FLUSHALL"]).await
    }
}
