//! The cron dialect of Dragonfly, which refuses to start on any other: five fields, and Sunday
//! is 0 alone. Names such as `@daily` are spelled out for it. Backups have the same.

use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::civil::Date;
use k8s_openapi::jiff::tz::Offset;

/// The longest time between two of the same date: 29 February, in days.
const LONGEST_GAP: usize = 8 * 366;

struct Field {
    /// A regular expression for one value, for the CRD.
    value: &'static str,
    first: u32,
    last: u32,
    names: &'static [&'static str],
}

const FIELDS: [Field; 5] = [
    Field { value: "[0-5]?[0-9]", first: 0, last: 59, names: &[] },
    Field { value: "[01]?[0-9]|2[0-3]", first: 0, last: 23, names: &[] },
    Field { value: "0?[1-9]|[12][0-9]|3[01]", first: 1, last: 31, names: &[] },
    Field {
        value: "0?[1-9]|1[0-2]",
        first: 1,
        last: 12,
        names: &[
            "JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC",
        ],
    },
    Field {
        value: "0?[0-6]",
        first: 0,
        last: 6,
        names: &["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"],
    },
];

const NAMES: [(&str, &str); 7] = [
    ("@hourly", "0 * * * *"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@weekly", "0 0 * * 0"),
    ("@monthly", "0 0 1 * *"),
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
];

pub(crate) fn expand(cron: &str) -> &str {
    let named = NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(cron.trim_matches(' ')));
    named.map_or(cron, |(_, fields)| fields)
}

pub(crate) const CURE: &str = "must be @hourly, @daily, @weekly, @monthly, or five cron fields such as */5 * * * * (minute 0-59, hour \
                               0-23, day 1-31, month 1-12, weekday 0-6; ranges ascend)";

/// All that a regular expression can tell, which is everything but the order of a range's ends.
pub(crate) fn pattern() -> String {
    let fields = FIELDS.iter().map(|field| {
        let value = [&[field.value], field.names].concat().join("|");
        let any = if field.first == 0 && field.names.is_empty() { "[*]" } else { "[*?]" };
        let item = format!("({any}|({value})(-({value}))?)(/0*[1-9][0-9]*)?");
        format!("{item}(,{item})*")
    });
    let names = NAMES.map(|(name, _)| name).join("|");
    format!("(?i)^( *({names}|{}) *)?$", fields.collect::<Vec<_>>().join(" +"))
}

/// What the server accepts.
pub(crate) fn is_valid(cron: &str) -> bool {
    parse(cron).is_some()
}

/// Each field's values, as bits.
fn parse(cron: &str) -> Option<[u64; 5]> {
    let parts: Vec<_> = cron.split(' ').filter(|part| !part.is_empty()).collect();
    let values =
        <[&str; 5]>::try_from(parts).ok()?.into_iter().zip(&FIELDS).map(|(part, field)| {
            part.split(',').try_fold(0, |all, item| Some(all | field.values(item)?))
        });
    values.collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// The last time up to `now` that a schedule names, in UTC. None if it is invalid or names no date.
/// Where it limits both the day and the weekday, either is enough, as for a CronJob.
pub fn last_due(cron: &str, now: Timestamp) -> Option<Timestamp> {
    let [minutes, hours, days, months, weekdays] = parse(expand(cron))?;
    let has = |values: u64, value: i8| values >> value & 1 == 1;
    let is_either = days.count_ones() < 31 && weekdays.count_ones() < 7;
    let is_due = |date: &Date| {
        let day = has(days, date.day());
        let weekday = has(weekdays, date.weekday().to_sunday_zero_offset());
        has(months, date.month()) && if is_either { day || weekday } else { day && weekday }
    };
    let now = Offset::UTC.to_datetime(now);
    let dates = std::iter::successors(Some(now.date()), |date| date.yesterday().ok());
    let last = dates.take(LONGEST_GAP).filter(is_due).find_map(|date| {
        let times = (0..24).filter(|hour| has(hours, *hour)).flat_map(|hour| {
            (0..60).filter(|minute| has(minutes, *minute)).map(move |minute| (hour, minute))
        });
        times.map(|(hour, minute)| date.at(hour, minute, 0, 0)).rfind(|time| *time <= now)
    });
    Offset::UTC.to_timestamp(last?).ok()
}

impl Field {
    fn values(&self, item: &str) -> Option<u64> {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let any = range == "*" || (range == "?" && (self.first == 1 || !self.names.is_empty()));
        let (from, to) = match range.split_once('-') {
            _ if any => (self.first, self.last),
            Some((from, to)) => (self.number(from)?, self.number(to)?),
            None if range != item => (self.number(range)?, self.last),
            None => (self.number(range)?, self.number(range)?),
        };
        let step = step.parse::<u8>().ok().filter(|step| *step > 0 && from <= to)?;
        Some((from..=to).step_by(step.into()).map(|value| 1 << value).sum())
    }

    fn number(&self, text: &str) -> Option<u32> {
        let named =
            (self.first..).zip(self.names).find(|(_, name)| name.eq_ignore_ascii_case(text));
        let number = named.map(|(number, _)| number).or_else(|| text.parse().ok())?;
        (self.first..=self.last).contains(&number).then_some(number)
    }
}

#[cfg(test)]
mod tests {
    use super::is_valid;

    #[test]
    fn accepts_the_servers_dialect() {
        for cron in ["*/5 * * * *", "0 0,12 1-15/2 jan-JUN Mon", " 59  23 31 12 6 ", "0 3 ? * SUN"]
        {
            assert!(is_valid(cron), "{cron}");
        }
    }

    #[test]
    fn finds_the_last_time_that_was_due() {
        // A Wednesday.
        let now = "2026-12-30T03:07:30Z".parse().unwrap();
        for (cron, last) in [
            ("* * * * *", "2026-12-30T03:07"),
            ("2/20 * * * *", "2026-12-30T03:02"),
            ("30 3 * * *", "2026-12-29T03:30"),
            ("@weekly", "2026-12-27T00:00"),
            ("0 0 15 * MON", "2026-12-28T00:00"),
            ("0 0 15 * ?", "2026-12-15T00:00"),
            ("0 12 29 2 *", "2024-02-29T12:00"),
        ] {
            assert_eq!(super::last_due(cron, now), format!("{last}Z").parse().ok(), "{cron}");
        }
        assert_eq!(super::last_due("0 0 30 2 *", now), None);
    }

    #[test]
    fn each_name_stands_for_what_the_server_accepts() {
        assert!(super::NAMES.iter().all(|(name, _)| is_valid(super::expand(name))));
        assert_eq!(super::expand(" @Hourly"), "0 * * * *");
    }

    #[test]
    fn refuses_what_would_stop_the_server() {
        for cron in [
            "@daily",
            "* * * *",
            "0 * * * * *",
            "60 * * * *",
            "* * 0 * *",
            "* * * * 7",
            "*/0 * * * *",
            "5-1 * * * *",
            "1, * * * *",
            "? * * * *",
            "* * * * *\n",
        ] {
            assert!(!is_valid(cron), "{cron}");
        }
    }
}
