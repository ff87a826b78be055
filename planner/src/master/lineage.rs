//! The ids of the last masters, newest first, by which copies of the data are dated.
//!
//! A process keeps its id when it is master a second time, and a replica that has been cut off
//! since the first shows that id too. So the id is listed twice for as long as any pod is behind.

use dragonfly_api::{PodId, Record};

use crate::Answering;

/// Enough former masters to rank any replica that was never re-pointed.
const LENGTH: usize = 4;

/// The lineage once `winner` is master, and the pods that may have the data of its first time.
pub(crate) fn extended(record: &Record, winner: &PodId, id: &str) -> (Vec<String>, Vec<String>) {
    let (mut lineage, mut behind) = (record.lineage.clone(), record.behind.clone());
    lineage.insert(0, id.into());
    lineage.dedup();
    let was_master = lineage.iter().skip(1).any(|replid| replid == id);
    behind.retain(|uid| was_master && *uid != winner.uid);
    (shortened(lineage, &behind), behind)
}

pub(crate) fn shortened(lineage: Vec<String>, behind: &[String]) -> Vec<String> {
    let is_needed = |(place, replid): &(usize, &String)| {
        !behind.is_empty() || !lineage.iter().take(*place).any(|later| later == *replid)
    };
    let needed = lineage.iter().enumerate().filter(is_needed);
    needed.map(|(_, replid)| replid.clone()).take(LENGTH).collect()
}

/// How many masters ago the pod's data was current.
pub(crate) fn lineage_age(lineage: &[&str], behind: &[String], live: Answering) -> Option<usize> {
    let is_its = |replid: &&str| *replid == live.server.replid;
    match behind.contains(&live.id.uid) {
        true => lineage.iter().rposition(is_its),
        false => lineage.iter().position(is_its),
    }
}
