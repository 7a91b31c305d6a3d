//! The log, on standard error.

use std::{
    collections::BTreeMap,
    fmt::{Debug, Write},
    io,
    sync::Mutex,
    time::{Duration, Instant},
};

use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{Layer, Registry, fmt, layer::Context, prelude::*};

/// How often a warning is repeated while it stays true.
const REMINDER: Duration = Duration::from_secs(300);
/// The most warnings that are remembered.
const MAX_REMEMBERED: usize = 256;

/// How a line is written.
#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum Format {
    /// For people.
    #[default]
    Text,
    /// One object a line.
    Json,
}

/// Starts to log what passes `filter`.
pub fn start(format: Format, filter: impl Layer<Registry> + Send + Sync) {
    let (logger, lines) = (tracing_subscriber::registry().with(filter).with(Once::default()), fmt::layer());
    let lines = lines.with_ansi(false).with_writer(io::stderr);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    logger.with(lines).init();
}

/// Drops a warning that only repeats itself, as each turn of a retry loop would. Any news lets it through again.
#[derive(Default)]
struct Once(Mutex<BTreeMap<String, Instant>>);

impl<S: Subscriber> Layer<S> for Once {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let level = *event.metadata().level();
        if level > Level::INFO {
            return true;
        }
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| write!(text, "{field}={value:?} ").unwrap_or_default());
        let mut said = self.0.lock().expect("a panic ends the process");
        if level == Level::INFO || said.len() >= MAX_REMEMBERED {
            said.clear();
        }
        let repeats = said.get(&text).is_some_and(|at| at.elapsed() < REMINDER);
        if !repeats && level != Level::INFO {
            said.insert(text, Instant::now());
        }
        !repeats
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    };

    use super::*;

    struct Count(Arc<AtomicUsize>);

    impl<S: Subscriber> Layer<S> for Count {
        fn on_event(&self, _: &Event<'_>, _: Context<'_, S>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    #[test]
    fn a_warning_is_logged_once_until_there_is_news() {
        let count = Arc::new(AtomicUsize::new(0));
        let _logger = tracing_subscriber::registry().with(Once::default()).with(Count(count.clone())).set_default();
        let lines_of = |errors: &[&str]| {
            count.store(0, Ordering::Relaxed);
            errors.iter().for_each(|error| tracing::warn!(error, "cannot watch"));
            count.load(Ordering::Relaxed)
        };
        assert_eq!(lines_of(&["refused", "refused", "timed out", "refused"]), 2);
        tracing::debug!("no news");
        assert_eq!(lines_of(&["refused"]), 0);
        tracing::info!("watching again");
        assert_eq!(lines_of(&["refused", "refused"]), 1);
    }
}
