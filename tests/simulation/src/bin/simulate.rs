//! `simulate [--pass|--cluster] HISTORIES [FIRST_SEED]`

use std::process::ExitCode;
use std::time::Instant;

use dragonfly_simulation::Subject;

fn main() -> ExitCode {
    let mut words = std::env::args().skip(1).peekable();
    let flags = [
        ("--cluster", Subject::Cluster),
        #[cfg(feature = "pass")]
        ("--pass", Subject::Pass),
    ];
    let named = flags.into_iter().find(|(flag, _)| words.next_if(|word| word == flag).is_some());
    let subject = named.map_or(Subject::Planner, |(_, subject)| subject);
    let numbers: Result<Vec<u64>, _> = words.map(|number| number.parse()).collect();
    let (count, first) = match numbers.as_deref() {
        Ok([count]) => (*count, 0),
        Ok([count, first]) => (*count, *first),
        _ => {
            eprintln!("usage: simulate [--pass|--cluster] HISTORIES [FIRST_SEED]");
            return ExitCode::from(2);
        }
    };
    let started = Instant::now();
    match dragonfly_simulation::play_all(subject, first..first.saturating_add(count)) {
        Ok(()) => println!("{count} histories kept the guarantees, in {:.0?}", started.elapsed()),
        Err(story) => {
            println!("{story}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
