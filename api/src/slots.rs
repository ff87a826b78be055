//! Sets of hash slots.

use std::borrow::Cow;
use std::fmt;
use std::ops::{BitAnd, BitOr, Range, Sub};
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

/// How many hash slots there are.
pub const SLOT_COUNT: u16 = 16_384;

/// A set of slots, written as `0-99,512`.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Slots {
    /// Ascending: the first slot that is in the set, the next that is not, and so on.
    edges: Vec<u16>,
}

impl Slots {
    /// Every slot.
    pub fn all() -> Self {
        (0..SLOT_COUNT).into()
    }

    /// Whether it has no slot.
    pub fn is_empty(&self) -> bool {
        self.edges.is_empty()
    }

    /// How many slots it has.
    pub fn len(&self) -> usize {
        self.ranges().map(|range| range.len()).sum()
    }

    /// Whether it has this slot.
    #[inline]
    pub fn contains(&self, slot: u16) -> bool {
        self.edges.partition_point(|edge| *edge <= slot) % 2 == 1
    }

    /// In ascending order.
    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = Range<u16>> {
        self.edges.as_chunks().0.iter().map(|&[start, end]| start..end)
    }

    /// Its highest slots, `count` at most.
    pub fn last(&self, mut count: usize) -> Self {
        let take = |range: Range<u16>| {
            let taken = u16::try_from(count.min(range.len())).unwrap_or_default();
            count -= usize::from(taken);
            Self::from(range.end - taken..range.end)
        };
        self.ranges().rev().map(take).fold(Self::default(), |all, part| &all | &part)
    }

    #[inline]
    fn combine(&self, other: &Self, keeps: fn(bool, bool) -> bool) -> Self {
        let mut edges = [&self.edges[..], &other.edges].concat();
        edges.sort_unstable();
        let mut is_inside = false;
        edges.retain(|edge| {
            let is_kept = keeps(self.contains(*edge), other.contains(*edge));
            std::mem::replace(&mut is_inside, is_kept) != is_kept
        });
        Self { edges }
    }
}

impl From<Range<u16>> for Slots {
    fn from(Range { start, end }: Range<u16>) -> Self {
        let end = end.min(SLOT_COUNT);
        Self { edges: if start < end { vec![start, end] } else { Vec::new() } }
    }
}

impl FromIterator<u16> for Slots {
    fn from_iter<T: IntoIterator<Item = u16>>(slots: T) -> Self {
        let mut slots: Vec<_> = slots.into_iter().filter(|slot| *slot < SLOT_COUNT).collect();
        slots.sort_unstable();
        let runs = slots.chunk_by(|slot, next| *next <= slot + 1);
        let edges = runs.filter_map(|run| Some([*run.first()?, run.last()? + 1]));
        Self { edges: edges.flatten().collect() }
    }
}

impl BitOr for &Slots {
    type Output = Slots;

    #[inline]
    fn bitor(self, other: Self) -> Slots {
        self.combine(other, |own, other| own || other)
    }
}

impl BitAnd for &Slots {
    type Output = Slots;

    #[inline]
    fn bitand(self, other: Self) -> Slots {
        self.combine(other, |own, other| own && other)
    }
}

impl Sub for &Slots {
    type Output = Slots;

    #[inline]
    fn sub(self, other: Self) -> Slots {
        self.combine(other, |own, other| own && !other)
    }
}

impl fmt::Display for Slots {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |range: Range<u16>| match range.len() {
            1 => range.start.to_string(),
            _ => format!("{}-{}", range.start, range.end - 1),
        };
        out.write_str(&self.ranges().map(show).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Slots {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "[{self}]")
    }
}

impl FromStr for Slots {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let slot = |text: &str| text.trim().parse().ok().filter(|slot| *slot < SLOT_COUNT);
        text.split_terminator(',').try_fold(Self::default(), |all, part| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let ends = slot(first).zip(slot(last)).filter(|(first, last)| first <= last);
            let (first, last) = ends.ok_or("slots are from 0 to 16383, such as 0-99,512")?;
            Ok(&all | &Self::from(first..last + 1))
        })
    }
}

impl From<Slots> for String {
    fn from(slots: Slots) -> Self {
        slots.to_string()
    }
}

impl TryFrom<String> for Slots {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl JsonSchema for Slots {
    fn schema_name() -> Cow<'static, str> {
        "Slots".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slots(text: &str) -> Slots {
        text.parse().unwrap()
    }

    #[test]
    fn equal_sets_are_equal_however_they_were_made() {
        let (a, b) = (slots("0-9,20-29,16383"), slots("10-24,5"));
        let made = [&a | &b, &a & &b, &a - &b, a.last(12), Slots::from_iter([7, 3, 4, 4])];
        let texts = ["0-29,16383", "5,20-24", "0-4,6-9,25-29,16383", "9,20-29,16383", "3-4,7"];
        assert_eq!(made.clone().map(String::from), texts);
        assert_eq!(made, texts.map(slots));
        assert_eq!((Slots::all().len(), &a - &a), (16_384, slots("")));
    }

    #[test]
    fn what_is_no_slot_is_refused() {
        for text in ["16384", "9-3", "a", "1,,2", "-1"] {
            assert!(text.parse::<Slots>().is_err(), "{text}");
        }
    }
}
