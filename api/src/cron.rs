//! The cron dialect of Dragonfly, which refuses to start on any other: five fields, and Sunday
//! is 0 alone. Names such as `@daily` are spelled out for it.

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
    let parts: Vec<_> = cron.split(' ').filter(|part| !part.is_empty()).collect();
    parts.len() == FIELDS.len()
        && parts
            .iter()
            .zip(&FIELDS)
            .all(|(part, field)| part.split(',').all(|item| field.takes(item)))
}

impl Field {
    fn takes(&self, item: &str) -> bool {
        let (range, step) = item.split_once('/').unwrap_or((item, "1"));
        let (from, to) = range.split_once('-').unwrap_or((range, range));
        let ascends = self.number(from).zip(self.number(to)).is_some_and(|(from, to)| from <= to);
        let any = range == "*" || (range == "?" && (self.first == 1 || !self.names.is_empty()));
        step.parse::<u8>().is_ok_and(|step| step > 0) && (any || ascends)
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
