//! The benchmark's table and chart.

use std::time::Duration;

pub struct Run {
    /// The longest time between two acknowledged writes.
    pub gap: Duration,
    /// Acknowledged writes that the next master does not have.
    pub lost: usize,
}

pub struct Row {
    pub name: &'static str,
    pub runs: Vec<Run>,
    pub is_ours: bool,
}

pub fn median_and_worst(mut all: Vec<f64>) -> (f64, f64) {
    all.sort_by(f64::total_cmp);
    ((all[(all.len() - 1) / 2] + all[all.len() / 2]) / 2.0, all[all.len() - 1])
}

impl Row {
    fn gaps(&self) -> (f64, f64) {
        median_and_worst(self.runs.iter().map(|run| run.gap.as_secs_f64()).collect())
    }
}

pub fn table(rows: &[Row]) -> String {
    let mut table = String::from(
        "| Case | Runs | Without writes, median | Worst | Writes lost, median | Worst |\n|---|--:|--:|--:|--:|--:|\n",
    );
    for row in rows {
        let ((gap, worst_gap), (lost, worst_lost)) =
            (row.gaps(), median_and_worst(row.runs.iter().map(|run| run.lost as f64).collect()));
        table += &format!(
            "| {} | {} | {gap:.3} s | {worst_gap:.3} s | {lost} | {worst_lost} |\n",
            row.name,
            row.runs.len()
        );
    }
    table
}

/// On a logarithmic axis from 10 ms to 100 s: a dot for the median, and a line on to the worst.
pub fn chart(rows: &[Row]) -> String {
    let x = |seconds: f64| 310.0 + 110.0 * (seconds.clamp(0.01, 100.0).log10() + 2.0);
    let bottom = 50 + 30 * rows.len();
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='800' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='12' y='24' font-weight='bold'>Time without writes: median (dot) and worst (line). This operator is blue.</text>\n",
        bottom + 30
    );
    for tick in [0.01, 0.1, 1.0, 10.0, 100.0] {
        let at = x(tick);
        svg += &format!(
            "<path d='M{at:.0} 40V{bottom}' stroke='#ddd'/><text x='{at:.0}' y='{}' text-anchor='middle'>{tick} s</text>\n",
            bottom + 18
        );
    }
    for (row, y) in rows.iter().zip((60..).step_by(30)) {
        let ((median, worst), colour) =
            (row.gaps(), if row.is_ours { "#1565c0" } else { "#757575" });
        let (from, to, baseline) = (x(median), x(worst), y + 4);
        svg += &format!(
            "<text x='12' y='{baseline}'>{}</text><path d='M{from:.0} {y}H{to:.0}' stroke='{colour}' stroke-width='3'/>\
             <circle cx='{from:.0}' cy='{y}' r='6' fill='{colour}'/><text x='{:.0}' y='{baseline}' text-anchor='end'>{median:.2} s</text>\n",
            row.name,
            from - 10.0
        );
    }
    svg + "</svg>\n"
}
