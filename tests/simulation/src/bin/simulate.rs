//! `simulate HISTORIES [FIRST_SEED]`

use std::process::ExitCode;
use std::time::Instant;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> =
        std::env::args().skip(1).map(|number| number.parse()).collect();
    let (count, first) = match numbers.as_deref() {
        Ok([count]) => (*count, 0),
        Ok([count, first]) => (*count, *first),
        _ => {
            eprintln!("usage: simulate HISTORIES [FIRST_SEED]");
            return ExitCode::from(2);
        }
    };
    let started = Instant::now();
    match dragonfly_simulation::play_all(first..first.saturating_add(count)) {
        Ok(()) => println!("{count} histories kept the guarantees, in {:.0?}", started.elapsed()),
        Err(story) => {
            println!("{story}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
