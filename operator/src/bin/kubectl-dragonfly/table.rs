//! Tables, and the sizes and ages in them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

pub fn titled<const N: usize>(
    titles: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) -> String {
    let titles = (rows.len() > 0).then(|| titles.map(String::from));
    table(titles.into_iter().chain(rows).collect())
}

pub fn table<const N: usize>(rows: Vec<[String; N]>) -> String {
    let widths: [_; N] = std::array::from_fn(|at| {
        rows.iter().filter_map(|row| Some(row.get(at)?.len())).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn or_dash(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or("-".into(), ToString::to_string)
}

pub fn size(bytes: u64) -> String {
    match bytes as f64 / f64::from(1 << 20) {
        mebibytes if mebibytes < 10.0 => format!("{mebibytes:.1}Mi"),
        mebibytes if mebibytes < 1024.0 => format!("{mebibytes:.0}Mi"),
        mebibytes => format!("{:.1}Gi", mebibytes / 1024.0),
    }
}

pub fn age(time: &Time) -> String {
    match Timestamp::now().duration_since(time.0).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
