//! Holds a server's saves, and reads how the last ones went.
//!
//! The hold is an extension on `dbfilename` that the server refuses. Unlike an empty name, it keeps
//! the user's, and the pod's script can add when the loaded snapshot was begun, and whether it
//! lacks a file.

use crate::info::Info;

pub(crate) const HOLD: &str = ".held-by-operator";
const DAMAGED: &str = "-damaged";
/// Enough for any cause, and no more than a condition can take.
const LONGEST_ERROR: usize = 200;

#[derive(Debug, PartialEq)]
pub(crate) struct FileName<'a> {
    pub own: &'a str,
    pub is_held: bool,
    pub loaded: Option<u64>,
    pub is_damaged: bool,
}

impl<'a> FileName<'a> {
    /// None if snapshots are switched off.
    pub(crate) fn parse(setting: &'a str) -> Option<Self> {
        let (own, hold) =
            setting.rsplit_once(HOLD).map_or((setting, None), |(own, rest)| (own, Some(rest)));
        let loaded = hold.and_then(|rest| rest.split('-').nth(1)?.parse::<u32>().ok());
        (!own.is_empty()).then_some(Self {
            own,
            is_held: hold.is_some(),
            loaded: loaded.map(u64::from),
            is_damaged: hold.is_some_and(|rest| rest.ends_with(DAMAGED)),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Saves {
    /// When this process last began a save that worked, in Unix time, and the file.
    pub last: Option<(i64, String)>,
    /// Why a later one failed.
    pub error: Option<String>,
    /// For how many seconds a save has been under way.
    pub running_for: Option<u64>,
}

impl Saves {
    pub(crate) fn read(info: &Info) -> Self {
        let time = |field| info.get(field).and_then(|time| time.parse::<i64>().ok());
        let text = |field| info.get(field).filter(|text| !text.is_empty());
        let last = time("last_success_save").zip(text("last_saved_file").map(String::from));
        let is_later = time("last_failed_save") > Some(last.as_ref().map_or(0, |(time, _)| *time));
        let error = text("last_error").filter(|error| is_later && !error.contains(HOLD));
        let running_for = time("current_save_duration_sec").filter(|_| text("saving") == Some("1"));
        Self {
            last,
            running_for: running_for.map(i64::unsigned_abs),
            error: error.map(|error| error.chars().take(LONGEST_ERROR).collect()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_name_keeps_the_users_and_the_time() {
        let read = |text| FileName::parse(text).map(|name| (name.own, name.is_held, name.loaded));
        assert_eq!(read("dump-{timestamp}"), Some(("dump-{timestamp}", false, None)));
        assert_eq!(read("a.rdb.held-by-operator-17"), Some(("a.rdb", true, Some(17))));
        assert_eq!(read("dump.held-by-operator-"), Some(("dump", true, None)));
        assert_eq!(read(""), None);
        let damaged = FileName::parse("dump.held-by-operator-17-damaged").unwrap();
        assert_eq!((damaged.loaded, damaged.is_damaged), (Some(17), true));
        assert!(!FileName::parse("dump-damaged").unwrap().is_damaged);
    }

    #[test]
    fn only_a_real_failure_since_the_last_success_counts() {
        let error = |failed, error| {
            let text = format!(
                "last_success_save:5\nlast_saved_file:f\nlast_failed_save:{failed}\nlast_error:{error}"
            );
            Saves::read(&Info::parse(&text)).error
        };
        assert_eq!(error(6, "full").as_deref(), Some("full"));
        assert_eq!([error(4, "full"), error(6, "Got \".held-by-operator\"")], [None, None]);
    }
}
