//! The status's list of the last changes of master, which outlasts their events.

use dragonfly_api::{MasterChange, Record};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

use dragonfly_planner::Cause;

const KEPT: usize = 5;

/// Takes in the record that is about to replace `before`.
pub fn note(
    changes: &mut Vec<MasterChange>,
    cause: Cause,
    before: &Record,
    after: &Record,
    now: Timestamp,
) {
    let to = after.successor.as_ref().or(after.master.as_ref());
    let is_unfinished = |change: &MasterChange| {
        before.successor.as_ref().is_some_and(|successor| successor.name == change.to)
    };
    // A change that was begun is listed, unless it turns out not to have happened.
    if cause != Cause::Promoted && changes.first().is_some_and(is_unfinished) {
        changes.remove(0);
    }
    let Some((cause, to)) = cause.change().zip(to) else { return };
    let from = before.master.as_ref().map(|pod| pod.name.clone());
    changes.insert(
        0,
        MasterChange { time: Time(now), from, to: to.name.clone(), cause: cause.into() },
    );
    changes.truncate(KEPT);
}

#[cfg(test)]
mod tests {
    use dragonfly_api::PodId;

    use super::*;

    fn record(master: &str, successor: Option<&str>) -> Record {
        let pod = |name: &str| PodId { name: name.into(), uid: name.into() };
        Record { master: Some(pod(master)), successor: successor.map(pod), ..Record::default() }
    }

    #[test]
    fn only_the_last_changes_that_happened_are_listed() {
        let (mut changes, intent) = (Vec::new(), record("a", Some("b")));
        for _ in 0..=KEPT {
            note(
                &mut changes,
                Cause::MasterDied,
                &record("a", None),
                &intent,
                Timestamp::UNIX_EPOCH,
            );
            note(&mut changes, Cause::Promoted, &intent, &record("b", None), Timestamp::UNIX_EPOCH);
        }
        assert_eq!(changes.len(), KEPT);

        changes.truncate(1);
        note(
            &mut changes,
            Cause::Switchover,
            &record("b", None),
            &record("b", Some("c")),
            Timestamp::UNIX_EPOCH,
        );
        assert_eq!((&*changes[0].to, &*changes[0].cause), ("c", "switchover"));
        note(
            &mut changes,
            Cause::CalledOff,
            &record("b", Some("c")),
            &record("b", None),
            Timestamp::UNIX_EPOCH,
        );
        let [only] = &changes[..] else { panic!("{changes:?}") };
        assert_eq!((only.from.as_deref(), &*only.to, &*only.cause), (Some("a"), "b", "died"));
    }
}
