//! A model of one Dragonfly process in cluster mode, with the traps that were recorded from v1.40.1.

use dragonfly_api::Slots;

pub const KEYS: usize = 12;
/// Each key's value, or 0 if it does not exist.
pub type Data = [u32; KEYS];

pub fn slot(key: usize) -> u16 {
    key as u16 * 1365 + 7
}

pub fn keys_in(slots: &Slots) -> impl Iterator<Item = usize> {
    (0..KEYS).filter(|key| slots.contains(slot(*key)))
}

/// A config's `migrations` entry, as one of its two masters has it.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub is_incoming: bool,
    pub peer: usize,
    pub slots: Slots,
    /// The pod of the target.
    pub address: usize,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub entry: Entry,
    /// The source's: the next key to send, while it is connected.
    pub cursor: Option<usize>,
    /// The target's: the process that last connected.
    pub sender: Option<u32>,
    pub is_finished: bool,
    /// The target has finished, and the source has not heard.
    pub is_unanswered: bool,
    pub is_fatal: bool,
    /// The source could not connect, or the target has refused the last step. It is never cleared.
    pub has_error: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub id: u32,
    pub data: Data,
    /// The process that it replicates.
    pub follows: Option<u32>,
    pub is_open: bool,
    pub config: Option<Vec<Slots>>,
    pub job: Option<Job>,
    /// `migration_finalization_timeout_ms` is 0.
    pub is_held: bool,
}

impl Node {
    pub fn claim(&self, shard: usize) -> Option<Slots> {
        Some(self.config.as_ref()?.get(shard).cloned().unwrap_or_default())
    }

    /// The shard that it serves the key for, or redirects to. Ownership moves by itself at the end
    /// of a migration.
    pub fn owner(&self, shard: usize, key: usize) -> Option<usize> {
        let job =
            self.job.as_ref().filter(|it| it.is_finished && it.entry.slots.contains(slot(key)));
        match job {
            Some(Job { entry, .. }) => Some(if entry.is_incoming { shard } else { entry.peer }),
            None => self.config.as_ref()?.iter().position(|slots| slots.contains(slot(key))),
        }
    }

    /// `DFLYCLUSTER CONFIG`.
    pub fn configure(&mut self, shard: usize, map: &[Slots], entry: Option<Entry>) {
        let owned = |node: &Self, key| node.owner(shard, key).is_none_or(|owner| owner == shard);
        let before: [bool; KEYS] = std::array::from_fn(|key| owned(self, key));
        let ended = self.job.take_if(|job| Some(&job.entry) != entry.as_ref());
        self.config = Some(map.to_vec());
        for key in (0..KEYS).filter(|_| self.follows.is_none()) {
            let was_moving = ended.as_ref().filter(|job| job.entry.slots.contains(slot(key)));
            // A target that had not finished drops its copy, even if the slots are now its own.
            let is_dropped = was_moving.is_some_and(|job| job.entry.is_incoming && !before[key]);
            if is_dropped || ((before[key] || was_moving.is_some()) && !owned(self, key)) {
                self.data[key] = 0;
            }
        }
        let new = entry.map(|entry| Job {
            entry,
            cursor: None,
            sender: None,
            is_finished: false,
            is_unanswered: false,
            is_fatal: false,
            has_error: false,
        });
        self.job = self.job.take().or(new);
    }

    /// One step of this source's migration to the process at the entry's address.
    pub fn migrate(&mut self, shard: usize, target: Option<&mut Self>, loses_answer: bool) {
        let Some(job) = self.job.as_mut().filter(|job| !job.is_finished && !job.is_fatal) else {
            return;
        };
        let Some(target) = target else {
            (job.cursor, job.has_error) = (None, true);
            return;
        };
        let is_its = |theirs: &&mut Job| {
            theirs.entry.is_incoming
                && theirs.entry.peer == shard
                && theirs.entry.slots == job.entry.slots
        };
        let Some(theirs) = target.job.as_mut().filter(is_its) else {
            job.has_error |= job.cursor.take().is_some();
            return;
        };
        match job.cursor.filter(|_| theirs.sender == Some(self.id)) {
            _ if theirs.is_fatal => job.is_fatal = true,
            None => {
                // Only a second attempt flushes, so the first keeps what the target had there.
                if theirs.sender.replace(self.id).is_some() {
                    keys_in(&job.entry.slots).for_each(|key| target.data[key] = 0);
                }
                job.has_error |= job.cursor.is_some();
                (job.cursor, theirs.is_finished) = (Some(0), false);
            }
            Some(cursor) => match keys_in(&job.entry.slots).find(|key| *key >= cursor) {
                Some(key) => {
                    job.cursor = Some(key + 1);
                    if self.data[key] != 0 {
                        target.data[key] = self.data[key];
                    }
                }
                None if target.is_held => theirs.has_error = true,
                None => {
                    (theirs.is_finished, theirs.is_unanswered) = (true, loses_answer);
                    job.is_finished = !loses_answer;
                }
            },
        }
    }
}
